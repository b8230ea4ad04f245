# Faster R-CNN with ResNet-50 and FPN, from random weights.
_base_ = [
    '../_base_/datasets/neu_det_scb.py',
    '../_base_/schedules/adamw_linear_300e.py',
]

__binary = dict(type='CrossEntropyLoss', use_sigmoid=True)
__proposals = dict(nms=dict(type='nms', iou_threshold=0.7), max_per_img=1000, min_bbox_size=0)
model = dict(
    type='DefectFasterRCNN',
    data_preprocessor=dict(type='ChannelsLastPreprocessor'),
    backbone=dict(type='ResNet', depth=50, norm_eval=False),
    neck=dict(type='FPN', in_channels=[256, 512, 1024, 2048], out_channels=256, num_outs=5),
    rpn_head=dict(
        type='RPNHead',
        in_channels=256,
        anchor_generator=dict(
            type='AnchorGenerator', scales=[8], ratios=[0.5, 1, 2], strides=[4, 8, 16, 32, 64]
        ),
        loss_cls=__binary,
        loss_bbox=dict(type='L1Loss'),
    ),
    roi_head=dict(
        type='StandardRoIHead',
        bbox_roi_extractor=dict(
            type='SingleRoIExtractor',
            roi_layer=dict(type='RoIAlign', output_size=7, sampling_ratio=0, use_torchvision=True),
            out_channels=256,
            featmap_strides=[4, 8, 16, 32],
        ),
        bbox_head=dict(type='Shared2FCBBoxHead', num_classes=6, loss_bbox=dict(type='L1Loss')),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(type='MaxIoUAssigner', pos_iou_thr=0.7, neg_iou_thr=0.3, min_pos_iou=0.3),
            sampler=dict(
                type='RandomSampler', num=256, pos_fraction=0.5, add_gt_as_proposals=False
            ),
            allowed_border=-1,
            pos_weight=-1,
        ),
        rpn_proposal=dict(__proposals, nms_pre=2000),
        rcnn=dict(
            assigner=dict(
                type='MaxIoUAssigner', pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False
            ),
            sampler=dict(type='RandomSampler', num=512, pos_fraction=0.25),
            pos_weight=-1,
        ),
    ),
    test_cfg=dict(rpn=dict(__proposals, nms_pre=1000), rcnn=dict(score_thr=0.001, iou_thr=0.5)),
)
optim_wrapper = dict(optimizer=dict(lr=0.0002))
