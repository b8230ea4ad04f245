# PSC-YOLO with a fourth prediction level, at stride 4, for small defects. It is not in the paper.
_base_ = '../psc_yolo_neu.py'

model = dict(
    backbone=dict(out_indices=(1, 2, 3, 4)),
    neck=dict(out_levels=('P2', 'P3', 'P4', 'P5')),
    bbox_head=dict(
        head_module=dict(in_channels=(128, 256, 512, 1024), featmap_strides=(4, 8, 16, 32))
    ),
)
