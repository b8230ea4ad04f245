# S-C-B-YOLO's losses and NMS for the short recipes.
_base_ = 'scb_yolo.py'

model = dict(
    # Larger objectness and class gains than the paper's, which converge slowly in a short run.
    bbox_head=dict(
        loss_obj=dict(type='mmdet.CrossEntropyLoss', use_sigmoid=True, loss_weight=2.0),
        loss_cls=dict(type='mmdet.CrossEntropyLoss', use_sigmoid=True, loss_weight=1.0),
    ),
    test_cfg=dict(iou_thr=0.5, voting=True),
)
