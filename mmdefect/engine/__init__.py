"""The runner, optimizer wrapper, hooks and metric, registered for MMYOLO."""

import mmdefect.compat  # noqa: F401
from mmdefect.engine.fine_tuning import SafePretrainedInit
from mmdefect.engine.hooks.anchors import FitAnchorsHook
from mmdefect.engine.hooks.checkpoint import BestAndLastHook
from mmdefect.engine.hooks.cuda import CudaHook
from mmdefect.engine.hooks.distillation import DistillationHook
from mmdefect.engine.hooks.ema import WeightAveragingHook
from mmdefect.engine.hooks.guard import GuardHook
from mmdefect.engine.hooks.progress import ProgressHook
from mmdefect.engine.hooks.schedule import YOLOScheduleHook
from mmdefect.engine.metric import DefectCocoMetric
from mmdefect.engine.optimizers.muon import MuonAdamW
from mmdefect.engine.optimizers.wrapper import DecayGroupsConstructor, SummingOptimWrapper
from mmdefect.engine.runner import DefectRunner
from mmdefect.engine.timed_loop import TimedTrainLoop
from mmdefect.engine.visualizer import Visualizer

__all__ = [
    'BestAndLastHook',
    'CudaHook',
    'DecayGroupsConstructor',
    'DefectCocoMetric',
    'DefectRunner',
    'DistillationHook',
    'FitAnchorsHook',
    'GuardHook',
    'MuonAdamW',
    'ProgressHook',
    'SafePretrainedInit',
    'SummingOptimWrapper',
    'TimedTrainLoop',
    'Visualizer',
    'WeightAveragingHook',
    'YOLOScheduleHook',
]
