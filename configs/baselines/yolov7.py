# YOLOv7, with its own loss and YOLOv5s's recipe.
_base_ = [
    '../_base_/models/yolov7_head.py',
    '../_base_/datasets/neu_det_scb.py',
    '../_base_/schedules/sgd_300e.py',
]

model = dict(
    backbone=dict(type='YOLOv7Backbone', arch='L', act_cfg=dict(type='PackedSiLU')),
    neck=dict(
        type='YOLOv7PAFPN',
        in_channels=[512, 1024, 1024],
        out_channels=[128, 256, 512],
        block_cfg=dict(
            type='ELANBlock', middle_ratio=0.5, block_ratio=0.25, num_blocks=4, num_convs_in_block=1
        ),
        act_cfg=dict(type='PackedSiLU'),
    ),
    bbox_head=dict(
        head_module=dict(in_channels=[256, 512, 1024]),
        loss_cls=dict(loss_weight=0.3),
        loss_obj=dict(loss_weight=0.7),
    ),
)
default_hooks = dict(anchors=dict(type='FitAnchorsHook', keep_above=0.98))
