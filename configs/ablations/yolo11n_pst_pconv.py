# PSC-YOLO Table 3: PST and PConv.
_base_ = 'yolo11n_pst.py'

model = dict(neck=dict(downsample_cfg=dict(type='PConv')))
