# PSC-YOLO Table 4: PConv for all seven downsamplers.
_base_ = '../psc_yolo_neu.py'

model = dict(backbone=dict(downsample_cfg=dict(type='PConv')))
