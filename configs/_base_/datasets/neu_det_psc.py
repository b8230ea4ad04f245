# The PSC-YOLO paper's input size, batch size and augmentation.
_base_ = 'neu_det.py'

train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='MosaicAffine', mosaic_prob=1.0, plain_epochs=10, zoom=0.5, shift=0.1),
            dict(type='HSVJitter', hue=0.015, saturation=0.7, value=0.4),
        ]
    )
)
