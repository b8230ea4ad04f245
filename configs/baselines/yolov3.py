# YOLOv3 with its own loss, which is a sum and therefore trained with AdamW.
_base_ = [
    '../_base_/models/anchor_based.py',
    '../_base_/datasets/neu_det_scb.py',
    '../_base_/schedules/adamw_linear_300e.py',
]

__summed = dict(type='CrossEntropyLoss', use_sigmoid=True, reduction='sum')
model = dict(
    backbone=dict(type='mmdet.Darknet', depth=53, norm_eval=False),
    neck=dict(
        type='mmdet.YOLOV3Neck',
        num_scales=3,
        in_channels=[1024, 512, 256],
        out_channels=[512, 256, 128],
    ),
    bbox_head=dict(
        type='FittedYOLOv3Head',
        num_classes=6,
        in_channels=[512, 256, 128],
        loss_cls=__summed,
        loss_conf=__summed,
        loss_xy=dict(__summed, loss_weight=2.0),
        loss_wh=dict(type='MSELoss', loss_weight=2.0, reduction='sum'),
    ),
    train_cfg=dict(assigner=dict(type='GridAssigner', pos_iou_thr=0.5, neg_iou_thr=0.5)),
)
optim_wrapper = dict(optimizer=dict(lr=0.0005))
default_hooks = dict(anchors=dict(type='FitAnchorsHook', keep_above=0.98))
