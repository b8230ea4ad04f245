# S-C-B-YOLO for your own images of galvanized sheet; the paper's two-class data is not public.
# Import them to data/galvanized, or pass --data. The classes then come from the dataset.
_base_ = 'scb_yolo_neu.py'

from mmdefect.config import retarget

retarget(_base_, data_root='data/galvanized')

model = dict(bbox_head=dict(head_module=dict(num_classes=2)))
