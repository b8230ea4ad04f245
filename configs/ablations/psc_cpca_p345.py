# PSC-YOLO Table 5: CPCA after each level of the neck instead of the backbone.
_base_ = 'yolo11n_pst_pconv.py'

model = dict(neck=dict(attention_cfg=dict(type='CPCA'), attention_levels=('P3', 'P4', 'P5')))
