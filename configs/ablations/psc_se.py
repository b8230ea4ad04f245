# PSC-YOLO Table 6: SE instead of CPCA.
_base_ = '../psc_yolo_neu.py'

model = dict(backbone=dict(plugins=[dict(cfg=dict(type='SE'), stages=(0, 0, 0, 1))]))
