# YOLOv5s on NEU-DET with the S-C-B-YOLO paper's recipe: that paper's baseline.
_base_ = [
    '_base_/models/yolov5s.py',
    '_base_/datasets/neu_det_scb.py',
    '_base_/schedules/sgd_300e.py',
]

default_hooks = dict(anchors=dict(type='FitAnchorsHook', keep_above=0.98))
