# The first row is the baseline. `paper` is the published mAP50 and mAP50-95.
title = 'PSC-YOLO, Table 6: other attention modules'
rows = [
    dict(name='CPCA', config='../psc_yolo_neu.py', paper=(0.783, 0.483)),
    dict(name='EMA', config='../ablations/psc_ema.py', paper=(0.766, 0.467)),
    dict(name='CAA', config='../ablations/psc_caa.py', paper=(0.777, 0.476)),
    dict(name='CBAM', config='../ablations/psc_cbam.py', paper=(0.774, 0.466)),
    dict(name='ELA', config='../ablations/psc_ela.py', paper=(0.768, 0.465)),
    dict(name='SE', config='../ablations/psc_se.py', paper=(0.763, 0.468)),
    dict(name='LSKA', config='../ablations/psc_lska.py', paper=(0.763, 0.468)),
    # A second row with many folds measures the variance between runs for those with few.
    dict(name='YOLO11n', config='../yolo11n_neu.py'),
]
