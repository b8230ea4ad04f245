# The schedule of the reduced recipes.
_base_ = 'common.py'

train_cfg = dict(max_epochs=60, val_interval=5)
optim_wrapper = dict(
    optimizer=dict(type='MuonAdamW', lr=0.007, betas=(0.9, 0.999), weight_decay=0.1, fused=True),
    nominal_batch_size=None,
)
auto_scale_lr = dict(base_batch_size=64)
default_hooks = dict(param_scheduler=dict(curve='linear'))
