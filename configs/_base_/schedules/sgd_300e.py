# The S-C-B-YOLO paper's schedule.
_base_ = 'common.py'

train_cfg = dict(max_epochs=300, val_interval=1)
optim_wrapper = dict(
    optimizer=dict(
        type='SGD', lr=0.01, momentum=0.9, nesterov=True, weight_decay=0.0005, foreach=True
    ),
    nominal_batch_size=64,
)
auto_scale_lr = dict(base_batch_size=32)
default_hooks = dict(param_scheduler=dict(curve='linear', warmup_bias_lr=0.1))
