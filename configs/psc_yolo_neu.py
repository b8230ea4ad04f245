# PSC-YOLO on NEU-DET as its paper describes it.
_base_ = [
    '_base_/models/psc_yolo.py',
    '_base_/datasets/neu_det_psc.py',
    '_base_/schedules/adamw_300e.py',
]
