# The first row is the baseline. `paper` is the published mAP50 and mAP50-95, on its own data.
# With --recipe, the heavy rows train for fewer epochs, in smaller batches.
title = 'S-C-B-YOLO, Table 5: other detectors'
rows = [
    dict(name='S-C-B-YOLO', config='../scb_yolo_neu.py', paper=(0.926, 0.85)),
    dict(
        name='YOLOv3',
        config='../baselines/yolov3.py',
        paper=(0.877, 0.816),
        recipe_options={'train_dataloader.batch_size': 32, 'optim_wrapper.optimizer.lr': 0.003},
        recipe_epoch_factor=0.5,
    ),
    dict(
        name='YOLOv7',
        config='../baselines/yolov7.py',
        paper=(0.904, 0.835),
        recipe_options={
            'train_dataloader.batch_size': 32,
            'model.bbox_head.loss_obj.loss_weight': 2.0,
            'model.bbox_head.loss_cls.loss_weight': 1.0,
        },
        recipe_epoch_factor=0.5,
    ),
    dict(
        name='Faster R-CNN',
        config='../baselines/faster_rcnn.py',
        paper=(0.779, 0.712),
        recipe_options={
            'train_dataloader.batch_size': 16,
            'optim_wrapper.optimizer.lr': 0.001,
            'model.test_cfg.rcnn.voting': True,
        },
        recipe_epoch_factor=0.2,
    ),
    # A second row with many folds measures the variance between runs for those with few.
    dict(name='YOLOv5s', config='../yolov5s_neu.py'),
]
