# S-C-B-YOLO Table 4: SE alone.
_base_ = '../yolov5s_neu.py'

model = dict(backbone=dict(type='SCBDarknet', attention_cfg=dict(type='SE', reduction=2)))
