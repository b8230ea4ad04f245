# The first row is the baseline. `paper` is the published mAP50 and mAP50-95.
title = 'PSC-YOLO, Table 3: its three modules'
rows = [
    dict(name='YOLO11n', config='../yolo11n_neu.py', paper=(0.752, 0.458)),
    dict(name='+ PST', config='../ablations/yolo11n_pst.py', paper=(0.756, 0.468)),
    dict(name='+ PConv', config='../ablations/yolo11n_pconv.py', paper=(0.755, 0.466)),
    dict(name='+ PST + PConv', config='../ablations/yolo11n_pst_pconv.py', paper=(0.76, 0.476)),
    dict(name='PSC-YOLO', config='../psc_yolo_neu.py', paper=(0.783, 0.483)),
    dict(
        name='PSC-YOLO, reported wiring', config='../psc_yolo_neu_reported.py', paper=(0.783, 0.483)
    ),
]
