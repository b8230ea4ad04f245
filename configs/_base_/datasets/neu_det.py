# An imported dataset; NEU-DET unless --data or retarget(data_root=...) names another.
# The neu_det_* files add a training pipeline. MMEngine omits names that start with __.
__dataset = dict(type='DefectDataset', data_root='data/neu-det', img_scale=(640, 640))
__evaluation_pipeline = [
    dict(type='LetterboxResize'),
    dict(
        type='mmdet.PackDetInputs',
        meta_keys=('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor', 'pad_param'),
    ),
]

train_dataloader = dict(
    batch_size=16,
    sampler=dict(type='SeededSampler'),
    collate_fn=dict(type='stack_for_training'),
    dataset=dict(__dataset, split='train'),
)
val_dataloader, test_dataloader = [
    dict(
        batch_size=16,
        sampler=dict(type='DefaultSampler', shuffle=False),
        dataset=dict(__dataset, split=split, pipeline=__evaluation_pipeline),
    )
    for split in ('val', 'test')
]
val_evaluator = dict(type='DefectCocoMetric')
test_evaluator = dict(type='DefectCocoMetric')
