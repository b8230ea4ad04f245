# YOLOv7-tiny, with its own loss and YOLOv5s's recipe.
_base_ = [
    '../_base_/models/yolov7_head.py',
    '../_base_/datasets/neu_det_scb.py',
    '../_base_/schedules/sgd_300e.py',
]

__leaky = dict(type='LeakyReLU', negative_slope=0.1)
model = dict(
    backbone=dict(type='YOLOv7Backbone', arch='Tiny', act_cfg=__leaky),
    neck=dict(
        type='YOLOv7PAFPN',
        is_tiny_version=True,
        use_repconv_outs=False,
        in_channels=[128, 256, 512],
        out_channels=[64, 128, 256],
        block_cfg=dict(type='TinyDownSampleBlock', middle_ratio=0.25),
        act_cfg=__leaky,
    ),
    bbox_head=dict(
        head_module=dict(in_channels=[128, 256, 512]),
        loss_cls=dict(loss_weight=0.5),
        loss_obj=dict(loss_weight=1.0),
    ),
)
default_hooks = dict(anchors=dict(type='FitAnchorsHook', keep_above=0.98))
