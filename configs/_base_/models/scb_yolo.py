# YOLOv5s with C3TR, SE and BiFPN.
_base_ = 'yolov5s.py'

model = dict(
    backbone=dict(
        type='SCBDarknet', block_cfg=dict(type='C3TR'), attention_cfg=dict(type='SE', reduction=2)
    ),
    neck=dict(type='BiFPN'),
)
