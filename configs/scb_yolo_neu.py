# S-C-B-YOLO on NEU-DET with its paper's recipe.
_base_ = [
    '_base_/models/scb_yolo.py',
    '_base_/datasets/neu_det_scb.py',
    '_base_/schedules/sgd_300e.py',
]

default_hooks = dict(anchors=dict(type='FitAnchorsHook', keep_above=0.98))
