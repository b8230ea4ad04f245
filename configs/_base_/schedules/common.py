# Settings of every schedule. It inherits the runtime, since sibling bases cannot both define
# default_hooks.
_base_ = '../runtime.py'

train_cfg = dict(type='EpochBasedTrainLoop')
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
optim_wrapper = dict(
    type='SummingOptimWrapper',
    constructor='DecayGroupsConstructor',
    clip_grad=dict(max_norm=10.0, foreach=True),
)
auto_scale_lr = dict(enable=False)
default_hooks = dict(param_scheduler=dict(type='YOLOScheduleHook'))
