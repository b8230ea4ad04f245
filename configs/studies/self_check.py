# One config against itself under other seeds. Every true difference is zero.
title = 'YOLO11n against itself'
rows = [
    dict(name='YOLO11n', config='../yolo11n_neu.py'),
    dict(name='Seeds from 100', config='../yolo11n_neu.py', seed_offset=100),
    dict(name='Seeds from 200', config='../yolo11n_neu.py', seed_offset=200),
]
