# The first row is the baseline.
title = "S-C-B-YOLO: the paper's literal form"
rows = [
    dict(name='S-C-B-YOLO', config='../scb_yolo_neu.py'),
    dict(name='BiFPN as in Eq. 4', config='../ablations/scb_bifpn_literal.py'),
]
