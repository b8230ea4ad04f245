# The first row is the baseline. `paper` is the published mAP50 and mAP50-95, on its own data.
title = 'S-C-B-YOLO, Table 4: its three modules'
rows = [
    dict(name='YOLOv5s', config='../yolov5s_neu.py', paper=(0.892, 0.845)),
    dict(name='+ C3TR', config='../ablations/yolov5s_c3tr.py', paper=(0.917, 0.858)),
    dict(name='+ SE', config='../ablations/yolov5s_se.py', paper=(0.899, 0.845)),
    dict(name='+ BiFPN', config='../ablations/yolov5s_bifpn.py', paper=(0.923, 0.862)),
    dict(name='S-C-B-YOLO', config='../scb_yolo_neu.py', paper=(0.926, 0.85)),
]
