# PSC-YOLO with CPCA as in its paper's Eq. 6 to 9.
_base_ = '../psc_yolo_neu.py'

model = dict(backbone=dict(plugins=[dict(cfg=dict(type='LiteralCPCA'), stages=(0, 0, 0, 1))]))
