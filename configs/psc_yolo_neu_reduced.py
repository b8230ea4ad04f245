# PSC-YOLO with the reduced recipe that its studies use.
_base_ = [
    '_base_/models/psc_yolo.py',
    '_base_/datasets/neu_det_reduced.py',
    '_base_/schedules/muon_60e.py',
]

model = dict(test_cfg=dict(iou_thr=0.5, voting=True))
