# YOLOv7's head and anchors. Each size adds a backbone, a neck and loss gains.
_base_ = 'anchor_based.py'

model = dict(
    bbox_head=dict(
        type='FittedYOLOv7Head',
        head_module=dict(type='YOLOv7HeadModule', num_classes=6, widen_factor=1.0),
        prior_generator=dict(
            type='mmdet.YOLOAnchorGenerator',
            strides=[8, 16, 32],
            base_sizes=[
                [(12, 16), (19, 36), (40, 28)],
                [(36, 75), (76, 55), (72, 146)],
                [(142, 110), (192, 243), (459, 401)],
            ],
        ),
        loss_cls=dict(type='mmdet.CrossEntropyLoss', use_sigmoid=True),
        loss_obj=dict(type='mmdet.CrossEntropyLoss', use_sigmoid=True),
        simota_candidate_topk=10,
    ),
)
