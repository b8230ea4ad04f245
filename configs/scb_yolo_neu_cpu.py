# S-C-B-YOLO with a recipe short enough for two CPU cores.
_base_ = [
    '_base_/models/scb_yolo_short.py',
    '_base_/datasets/neu_det_scb_cpu.py',
    '_base_/schedules/adamw_50e.py',
]

default_hooks = dict(anchors=dict(type='FitAnchorsHook', keep_above=1.0))
