# PSC-YOLO Table 6: ELA instead of CPCA.
_base_ = '../psc_yolo_neu.py'

model = dict(backbone=dict(plugins=[dict(cfg=dict(type='ELA'), stages=(0, 0, 0, 1))]))
