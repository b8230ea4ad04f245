_base_ = 'anchor_free.py'

model = dict(
    backbone=dict(type='SteelBackbone', channels=(32, 64, 96, 128), num_blocks=(1, 2, 3, 2)),
    neck=dict(type='SteelNeck', in_channels=(64, 96, 128), out_channels=(64, 64, 96)),
    bbox_head=dict(head_module=dict(type='SteelHeadModule', in_channels=(64, 64, 96))),
    test_cfg=dict(iou_thr=0.5, voting=True),
)
