_base_ = 'anchor_free.py'

model = dict(
    backbone=dict(type='YOLO11Backbone', scale='n'),
    neck=dict(type='YOLO11Neck', scale='n', out_levels=('P3', 'P4', 'P5')),
    bbox_head=dict(
        head_module=dict(type='YOLO11HeadModule', scale='n', in_channels=(256, 512, 1024))
    ),
)
