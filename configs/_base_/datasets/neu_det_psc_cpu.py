# 224 px with light augmentation, for a 100-epoch schedule.
_base_ = 'neu_det.py'

from mmdefect.config import retarget

retarget(_base_, img_scale=224)

train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(
                type='MosaicAffine',
                mosaic_prob=0.5,
                plain_epochs=15,
                zoom=0.3,
                flip_probs=(0.5, 0.5),
            ),
            dict(type='HSVJitter', hue=0.0, saturation=0.0, value=0.4),
        ]
    )
)
