# PSC-YOLO Table 3: PConv alone.
_base_ = '../yolo11n_neu.py'

model = dict(neck=dict(downsample_cfg=dict(type='PConv')))
