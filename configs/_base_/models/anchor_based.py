# Settings that YOLOv3, YOLOv5 and YOLOv7 share.
model = dict(
    type='DefectDetector',
    data_preprocessor=dict(type='ChannelsLastPreprocessor'),
    test_cfg=dict(score_thr=0.001, iou_thr=0.6, max_per_img=300),
)
