"""Blocks, backbones, necks, heads and the detector, registered in `MODELS`."""

import mmdefect.compat  # noqa: F401
from mmdefect.models.backbones.scb_darknet import SCBDarknet
from mmdefect.models.backbones.steel import SteelBackbone
from mmdefect.models.backbones.timm import TimmBackbone, TimmViTBackbone
from mmdefect.models.backbones.yolo11 import YOLO11Backbone
from mmdefect.models.dense_heads.yolo11 import (
    ScaledYOLOv8HeadModule,
    SteelHeadModule,
    YOLO11Head,
    YOLO11HeadModule,
)
from mmdefect.models.dense_heads.yolov3 import FittedYOLOv3Head
from mmdefect.models.dense_heads.yolov5 import FittedYOLOv5Head, FittedYOLOv7Head
from mmdefect.models.detectors.faster_rcnn import DefectFasterRCNN
from mmdefect.models.detectors.yolo import DefectDetector
from mmdefect.models.layers.c3tr import C3TR
from mmdefect.models.layers.caa import CAA
from mmdefect.models.layers.cbam import DenseCBAM
from mmdefect.models.layers.cpca import CPCA, LiteralCPCA
from mmdefect.models.layers.ela import ELA
from mmdefect.models.layers.ema import EMA
from mmdefect.models.layers.lska import LSKA
from mmdefect.models.layers.pconv import PConv
from mmdefect.models.layers.pst import PST
from mmdefect.models.layers.se import SE
from mmdefect.models.necks.bifpn import BiFPN
from mmdefect.models.necks.steel import SteelNeck
from mmdefect.models.necks.yolo11 import YOLO11Neck
from mmdefect.models.preprocessor import ChannelsLastPreprocessor
from mmdefect.models.task_modules.assigner import SparseTaskAlignedAssigner

__all__ = [
    'C3TR',
    'CAA',
    'CPCA',
    'ELA',
    'EMA',
    'LSKA',
    'PST',
    'SE',
    'BiFPN',
    'ChannelsLastPreprocessor',
    'DefectDetector',
    'DefectFasterRCNN',
    'DenseCBAM',
    'FittedYOLOv3Head',
    'FittedYOLOv5Head',
    'FittedYOLOv7Head',
    'LiteralCPCA',
    'PConv',
    'SCBDarknet',
    'ScaledYOLOv8HeadModule',
    'SparseTaskAlignedAssigner',
    'SteelBackbone',
    'SteelHeadModule',
    'SteelNeck',
    'TimmBackbone',
    'TimmViTBackbone',
    'YOLO11Backbone',
    'YOLO11Head',
    'YOLO11HeadModule',
    'YOLO11Neck',
]
