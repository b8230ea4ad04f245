# 224 px, with grey-level augmentation that a GPU can render.
_base_ = 'neu_det.py'

from mmdefect.config import retarget

retarget(_base_, img_scale=224, batch_size=64)

train_dataloader = dict(
    drop_last=True,  # a short batch would run outside the CUDA graphs
    dataset=dict(
        pipeline=[
            dict(
                type='MosaicAffine',
                mosaic_prob=0.25,
                zoom=0.2,
                flip_probs=(0.5, 0.5),
                still_share=0.1,
            ),
            dict(type='HSVJitter', hue=0.0, saturation=0.0, value=0.3),
            dict(type='ContrastJitter'),
        ]
    ),
)
