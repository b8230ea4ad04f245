# A teacher: the steel detector at twice the width.
_base_ = 'steel_camera.py'

model = dict(
    backbone=dict(channels=(64, 128, 192, 256)),
    neck=dict(in_channels=(128, 192, 256), out_channels=(128, 128, 192)),
    bbox_head=dict(head_module=dict(in_channels=(128, 128, 192))),
)
train_cfg = dict(max_epochs=150)
