# S-C-B-YOLO Table 4: BiFPN alone.
_base_ = '../yolov5s_neu.py'

model = dict(neck=dict(type='BiFPN'))
