# S-C-B-YOLO Table 4: C3TR alone.
_base_ = '../yolov5s_neu.py'

model = dict(backbone=dict(type='SCBDarknet', block_cfg=dict(type='C3TR')))
