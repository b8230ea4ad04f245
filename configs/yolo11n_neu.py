# YOLO11n on NEU-DET with the PSC-YOLO paper's recipe: that paper's baseline.
_base_ = [
    '_base_/models/yolo11n.py',
    '_base_/datasets/neu_det_psc.py',
    '_base_/schedules/adamw_300e.py',
]
