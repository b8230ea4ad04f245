# No mosaic, and no transposition: the classes of a custom dataset may differ by orientation.
_base_ = 'neu_det.py'

from mmdefect.config import retarget

retarget(_base_, img_scale=192, batch_size=32)

train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(
                type='MosaicAffine',
                mosaic_prob=0.0,
                zoom=0.15,
                flip_probs=(0.5, 0.5),
                still_share=0.1,
            ),
            dict(type='HSVJitter', hue=0.0, saturation=0.0, value=0.3),
            dict(type='ContrastJitter'),
        ]
    )
)
