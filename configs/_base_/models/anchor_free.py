# YOLO11's loss and assigner. Each model adds a backbone, a neck and a head module.
model = dict(
    type='DefectDetector',
    data_preprocessor=dict(type='ChannelsLastPreprocessor'),
    bbox_head=dict(
        type='YOLO11Head',
        head_module=dict(
            num_classes=6,  # the commands replace this with the dataset's class count
            featmap_strides=(8, 16, 32),
        ),
        loss_cls=dict(
            type='mmdet.CrossEntropyLoss', use_sigmoid=True, reduction='none', loss_weight=0.5
        ),
        loss_bbox=dict(
            type='IoULoss', bbox_format='xyxy', reduction='sum', loss_weight=7.5, return_iou=False
        ),
        # A total weight of 1.5 over the four box sides.
        loss_dfl=dict(type='mmdet.DistributionFocalLoss', loss_weight=1.5 / 4),
    ),
    train_cfg=dict(assigner=dict(type='SparseTaskAlignedAssigner', topk=10, alpha=0.5, beta=6.0)),
    test_cfg=dict(score_thr=0.001, iou_thr=0.7, max_per_img=300),
)
