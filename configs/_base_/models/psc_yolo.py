# YOLO11n with CPCA, PST and PConv.
_base_ = 'yolo11n.py'

model = dict(
    backbone=dict(plugins=[dict(cfg=dict(type='CPCA'), stages=(False, False, False, True))]),
    neck=dict(fusion_cfg=dict(type='PST', topk=0), downsample_cfg=dict(type='PConv')),
)
