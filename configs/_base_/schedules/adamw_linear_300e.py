# For baselines whose loss has another scale than YOLOv5's. Each sets its own lr.
_base_ = 'common.py'

train_cfg = dict(max_epochs=300, val_interval=1)
optim_wrapper = dict(
    optimizer=dict(type='AdamW', weight_decay=0.05, fused=True),
    nominal_batch_size=None,
)
auto_scale_lr = dict(base_batch_size=32)
default_hooks = dict(param_scheduler=dict(curve='linear', warmup_bias_lr=0.0))
