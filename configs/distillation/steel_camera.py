# The steel detector with a camera's faults in its augmentation, and no teachers.
_base_ = [
    '../_base_/models/steel.py',
    '../_base_/datasets/neu_det_camera.py',
    '../_base_/schedules/muon_140e.py',
]

train_cfg = dict(max_epochs=300, val_interval=10)
optim_wrapper = dict(optimizer=dict(lr=0.008))
auto_scale_lr = dict(base_batch_size=64)
