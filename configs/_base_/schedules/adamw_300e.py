# The PSC-YOLO paper's schedule.
_base_ = 'common.py'

train_cfg = dict(max_epochs=300, val_interval=1)
optim_wrapper = dict(
    optimizer=dict(type='AdamW', lr=0.001, betas=(0.9, 0.999), weight_decay=0.0005, fused=True),
    nominal_batch_size=64,
)
auto_scale_lr = dict(base_batch_size=16)
default_hooks = dict(param_scheduler=dict(curve='cosine'))
