# The first row is the baseline.
title = "PSC-YOLO: the paper's literal forms"
rows = [
    dict(name='PSC-YOLO', config='../psc_yolo_neu.py'),
    dict(name='CPCA as in Eq. 6 to 9', config='../ablations/psc_cpca_literal.py'),
    dict(name='+ RandAugment, erasing', config='../ablations/psc_randaugment.py'),
]
