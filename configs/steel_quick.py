# The steel detector, trained in minutes on a CPU. For a custom dataset, add --load-from steel_neu.
_base_ = [
    '_base_/models/steel.py',
    '_base_/datasets/neu_det_quick.py',
    '_base_/schedules/muon_140e.py',
]

train_cfg = dict(max_epochs=45)
