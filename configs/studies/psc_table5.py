# The first row is the baseline. `paper` is the published mAP50 and mAP50-95.
title = 'PSC-YOLO, Table 5: where CPCA goes'
rows = [
    dict(name='Backbone', config='../psc_yolo_neu.py', paper=(0.783, 0.483)),
    dict(name='Neck P3', config='../ablations/psc_cpca_p3.py', paper=(0.771, 0.461)),
    dict(name='Neck P3, P4, P5', config='../ablations/psc_cpca_p345.py', paper=(0.78, 0.471)),
    # A second row with many folds measures the variance between runs for those with few.
    dict(name='YOLO11n', config='../yolo11n_neu.py'),
]
