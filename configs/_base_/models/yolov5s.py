_base_ = 'anchor_based.py'

model = dict(
    backbone=dict(
        type='YOLOv5CSPDarknet',
        deepen_factor=0.33,
        widen_factor=0.5,
        act_cfg=dict(type='PackedSiLU'),
    ),
    neck=dict(
        type='YOLOv5PAFPN',
        deepen_factor=0.33,
        widen_factor=0.5,
        in_channels=[256, 512, 1024],
        out_channels=[256, 512, 1024],
        num_csp_blocks=3,
        act_cfg=dict(type='PackedSiLU'),
    ),
    # Anchors and loss gains are MMYOLO's defaults, which the head scales to the size and classes.
    bbox_head=dict(
        type='FittedYOLOv5Head',
        head_module=dict(
            type='YOLOv5HeadModule',
            num_classes=6,  # the commands replace this with the dataset's class count
            in_channels=[256, 512, 1024],
            widen_factor=0.5,
        ),
    ),
)
