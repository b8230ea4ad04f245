# YOLOv8n, with YOLO11n's recipe and loss.
_base_ = [
    '../_base_/models/anchor_free.py',
    '../_base_/datasets/neu_det_psc.py',
    '../_base_/schedules/adamw_300e.py',
]

__size = dict(deepen_factor=0.33, widen_factor=0.25, act_cfg=dict(type='PackedSiLU'))
model = dict(
    backbone=dict(__size, type='YOLOv8CSPDarknet'),
    neck=dict(
        __size, type='YOLOv8PAFPN', in_channels=[256, 512, 1024], out_channels=[256, 512, 1024]
    ),
    bbox_head=dict(
        head_module=dict(type='ScaledYOLOv8HeadModule', scale='n', in_channels=(256, 512, 1024))
    ),
)
