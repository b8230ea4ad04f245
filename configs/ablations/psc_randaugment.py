# PSC-YOLO with the RandAugment and random erasing that its paper lists without settings.
_base_ = '../psc_yolo_neu.py'

train_dataloader = dict(
    dataset=dict(
        pipeline=[
            *_base_.train_dataloader.dataset.pipeline,
            dict(type='DefectRandAugment', aug_num=2),
            dict(type='DefectRandomErasing', prob=0.4),
        ]
    )
)
