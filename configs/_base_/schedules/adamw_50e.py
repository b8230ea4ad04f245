# A CPU schedule for anchor-based models, without gradient accumulation.
_base_ = 'common.py'

train_cfg = dict(max_epochs=50, val_interval=5)
optim_wrapper = dict(
    optimizer=dict(type='AdamW', lr=0.001, weight_decay=0.05, fused=True),
    nominal_batch_size=None,
)
auto_scale_lr = dict(base_batch_size=16)
default_hooks = dict(param_scheduler=dict(curve='cosine', warmup_bias_lr=0.0))
