# S-C-B-YOLO with BiFPN's fusion as in its paper's Eq. 4.
_base_ = '../scb_yolo_neu.py'

model = dict(neck=dict(literal=True))
