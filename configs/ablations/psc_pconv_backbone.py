# PSC-YOLO Table 4: PConv in the backbone instead of the neck.
_base_ = 'yolo11n_pst.py'

model = dict(
    backbone=dict(
        plugins=[dict(cfg=dict(type='CPCA'), stages=(False, False, False, True))],
        downsample_cfg=dict(type='PConv'),
    )
)
