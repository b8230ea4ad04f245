# 192 px, with crops at any offset, backgrounds, and a camera's faults.
_base_ = 'neu_det.py'

from mmdefect.config import retarget

retarget(_base_, img_scale=192, batch_size=64)

train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(
                type='MosaicAffine',
                mosaic_prob=0.4,
                zoom=0.2,
                flip_probs=(0.5, 0.5),
                still_share=0.04,
            ),
            dict(type='RandomTranspose', prob=0.3),
            dict(type='RandomBackground'),
            dict(type='HSVJitter', hue=0.0, saturation=0.0, value=0.3),
            dict(type='ContrastJitter'),
            dict(type='UnevenLight', prob=0.3),
            dict(type='RandomBlur', prob=0.22),
            dict(type='RandomResample', prob=0.1),
            dict(type='RandomStripes', prob=0.12),
            dict(type='GaussianNoise', prob=0.2, max_std=20.0),
            dict(type='RandomCompression', prob=0.12),
        ]
    )
)
