# PSC-YOLO with a recipe short enough for two CPU cores.
_base_ = [
    '_base_/models/psc_yolo.py',
    '_base_/datasets/neu_det_psc_cpu.py',
    '_base_/schedules/adamw_100e.py',
]

model = dict(test_cfg=dict(iou_thr=0.5, voting=True))
