# The first row is the baseline. `paper` is the published mAP50 and mAP50-95.
title = 'PSC-YOLO, Table 4: where PConv goes'
rows = [
    dict(name='Neck', config='../psc_yolo_neu.py', paper=(0.783, 0.483)),
    dict(name='Backbone', config='../ablations/psc_pconv_backbone.py', paper=(0.767, 0.472)),
    dict(name='All', config='../ablations/psc_pconv_all.py', paper=(0.77, 0.468)),
    # A second row with many folds measures the variance between runs for those with few.
    dict(name='YOLO11n', config='../yolo11n_neu.py'),
]
