# YOLO11n with the recipe of psc_yolo_neu_cpu.
_base_ = [
    '_base_/models/yolo11n.py',
    '_base_/datasets/neu_det_psc_cpu.py',
    '_base_/schedules/adamw_100e.py',
]

model = dict(test_cfg=dict(iou_thr=0.5, voting=True))
