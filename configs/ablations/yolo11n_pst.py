# PSC-YOLO Table 3: PST alone.
_base_ = '../yolo11n_neu.py'

model = dict(neck=dict(fusion_cfg=dict(type='PST', topk=0)))
