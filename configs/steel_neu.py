# The steel detector on NEU-DET: the recipe of the pretrained model.
_base_ = [
    '_base_/models/steel.py',
    '_base_/datasets/neu_det_steel.py',
    '_base_/schedules/muon_140e.py',
]
