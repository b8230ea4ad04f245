# The first row is the baseline. `paper` is the published mAP50 and mAP50-95.
# A row without a config is filled by --predictions NAME=FILE.
title = 'PSC-YOLO, Table 2: other detectors'
# With --recipe, the anchor-based rows take the anchors and loss gains of scb_yolo_neu_reduced.
__loss = dict(type='mmdet.CrossEntropyLoss', use_sigmoid=True)
__anchor_based = {
    'model.bbox_head.loss_obj': dict(__loss, loss_weight=2.0),
    'model.bbox_head.loss_cls': dict(__loss, loss_weight=1.0),
    'default_hooks.anchors.keep_above': 1.0,
}
rows = [
    dict(name='YOLO11n', config='../yolo11n_neu.py', paper=(0.752, 0.458)),
    dict(
        name='YOLOv5n',
        config='../baselines/yolov5n.py',
        paper=(0.761, 0.46),
        recipe_options=__anchor_based,
    ),
    dict(
        name='YOLOv7-tiny',
        config='../baselines/yolov7_tiny.py',
        paper=(0.722, 0.45),
        recipe_options={**__anchor_based, 'train_dataloader.batch_size': 32},
        recipe_epoch_factor=0.5,
    ),
    dict(name='YOLOv8n', config='../baselines/yolov8n.py', paper=(0.739, 0.449)),
    dict(name='YOLOv9t', paper=(0.756, 0.459)),
    dict(name='YOLOv10n', paper=(0.741, 0.425)),
    dict(name='RT-DETR', paper=(0.799, 0.487)),
    dict(name='PSC-YOLO', config='../psc_yolo_neu.py', paper=(0.783, 0.483)),
]
