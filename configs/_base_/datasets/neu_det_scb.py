# The S-C-B-YOLO paper's input size, batch size and augmentation.
_base_ = 'neu_det.py'

from mmdefect.config import retarget

retarget(_base_, batch_size=32)

train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='MosaicAffine', mosaic_prob=1.0, zoom=0.5, shift=0.1),
            dict(type='HSVJitter', hue=0.015, saturation=0.7, value=0.4),
            dict(type='GaussianNoise', prob=0.2, max_std=10.0),
        ]
    )
)
