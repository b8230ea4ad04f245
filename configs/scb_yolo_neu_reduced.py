# S-C-B-YOLO with the reduced recipe that its studies use.
_base_ = [
    '_base_/models/scb_yolo_short.py',
    '_base_/datasets/neu_det_reduced.py',
    '_base_/schedules/muon_60e.py',
]

default_hooks = dict(anchors=dict(type='FitAnchorsHook', keep_above=1.0))
