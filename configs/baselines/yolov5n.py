# YOLOv5n, with YOLOv5s's recipe.
_base_ = '../yolov5s_neu.py'

model = dict(
    backbone=dict(widen_factor=0.25),
    neck=dict(widen_factor=0.25),
    bbox_head=dict(head_module=dict(widen_factor=0.25)),
)
