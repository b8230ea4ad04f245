"""Edit a config so that its stock components and mmdefect's work together."""

from typing import Any

from mmdet.evaluation import CocoMetric
from mmdet.models import DetDataPreprocessor
from mmengine import Config
from mmengine.evaluator import BaseMetric
from mmengine.hooks import CheckpointHook, EMAHook
from mmengine.registry import HOOKS, METRICS, MODELS, Registry
from mmyolo.models import PPYOLOEDetDataPreprocessor, YOLOv5DetDataPreprocessor

from mmdefect.config import LOADERS, iter_dicts, uses_defect_dataset
from mmdefect.engine.hooks.checkpoint import BestAndLastHook
from mmdefect.engine.metric import DefectCocoMetric
from mmdefect.models.detectors.base import DecodingDetector, removes_padding
from mmdefect.utils.errors import InputError

STOCK_DEFAULT_HOOKS = ('runtime_info', 'timer', 'sampler_seed', 'logger', 'param_scheduler')
DEFAULT_TTA_MODEL = dict(
    type='mmdet.DetTTAModel', tta_cfg=dict(nms=dict(type='nms', iou_threshold=0.5), max_per_img=100)
)


def get_class(cfg: Config, registry: Registry, node: dict | None) -> type:
    """Return the class that `node` would build, or `object` if there is none."""
    node = node or {}
    kind = node.get('type')
    if isinstance(kind, str):
        scope = node.get('_scope_') or cfg.get('default_scope') or 'mmengine'
        with registry.switch_scope_and_registry(scope) as scoped_registry:
            kind = scoped_registry.get(kind)
    return kind if isinstance(kind, type) else object


def configure_hooks(cfg: Config) -> None:
    """Make a `CheckpointHook` safe, and let an `EMAHook` replace the default weight averaging."""
    hooks = cfg.setdefault('default_hooks', {})
    hooks.setdefault('progress', dict(type='ProgressHook'))
    custom_hooks = cfg.get('custom_hooks') or []
    for hook in list(custom_hooks):
        if get_class(cfg, HOOKS, hook) is CheckpointHook:
            if hooks.get('checkpoint') not in (None, dict(type='BestAndLastHook')):
                raise InputError('The config has two checkpoint hooks. Remove one of them.')
            custom_hooks.remove(hook)
            hooks['checkpoint'] = hook
    if get_class(cfg, HOOKS, hooks.setdefault('checkpoint', None)) is CheckpointHook:
        hooks['checkpoint'].setdefault('save_last', True)
        hooks['checkpoint']['type'] = 'BestAndLastHook'
    kinds = [get_class(cfg, HOOKS, hook) for hook in (*hooks.values(), *custom_hooks)]
    if not any(issubclass(kind, BestAndLastHook) for kind in kinds):
        hooks['best_and_last'] = dict(type='BestAndLastHook')
    if any(issubclass(kind, EMAHook) for kind in kinds):
        hooks.pop('averaging', None)
    for name in list(hooks):  # MMEngine accepts None only for its own hooks
        if hooks[name] is None and name not in (*STOCK_DEFAULT_HOOKS, 'checkpoint'):
            del hooks[name]


def add_ground_truth(dataset: Any, metric_class: type) -> None:
    """Other metrics read each sample's own annotations, including the ignored ones."""
    if dataset.get('tile'):
        raise InputError(f'{metric_class.__name__} cannot merge tiles. Use DefectCocoMetric.')
    if not any('LoadAnnotations' in str(step) for step in dataset.pipeline):
        dataset.pipeline.insert(-1, dict(type='mmdet.LoadAnnotations', box_type=None))


def configure_data(cfg: Config) -> None:
    """Give the model the batches and padding that it expects, and match classes by name."""
    loaders = [loader for loader in map(cfg.get, LOADERS) if loader]
    for loader in loaders:  # set by a `PACKAGE::` base; MMEngine would pass it to the function
        loader.get('collate_fn', {}).pop('_scope_', None)
    if not uses_defect_dataset(cfg):
        return
    for split in ('val', 'test'):
        for node in iter_dicts(cfg.get(f'{split}_evaluator')):
            if (kind := get_class(cfg, METRICS, node)) is CocoMetric:
                node['type'] = 'DefectCocoMetric'
            elif issubclass(kind, BaseMetric) and not issubclass(kind, DefectCocoMetric):
                add_ground_truth(cfg[f'{split}_dataloader'].dataset, kind)
    is_yolo = removes_padding(get_class(cfg, MODELS, cfg.model))
    for node in () if is_yolo else iter_dicts(loaders):
        if node.get('type') == 'LetterboxResize':
            node.setdefault('centre', False)
    preprocessor_cfg = dict(cfg.model.get('data_preprocessor') or {})
    preprocessor_cfg.setdefault('_scope_', cfg.model.get('_scope_'))
    preprocessor = get_class(cfg, MODELS, preprocessor_cfg)
    takes_samples = issubclass(preprocessor, DetDataPreprocessor) and not issubclass(
        preprocessor, YOLOv5DetDataPreprocessor | PPYOLOEDetDataPreprocessor
    )
    collate = (cfg.get('train_dataloader') or {}).get('collate_fn', {})
    if collate.get('type') == 'stack_for_training' and (takes_samples or not is_yolo):
        collate['type'] = 'pack_for_training'


def enable_amp(cfg: Config, device_type: str) -> None:
    if issubclass(get_class(cfg, MODELS, cfg.model), DecodingDetector):
        return  # it has its own mixed precision
    wrapper_type = cfg.optim_wrapper.get('type', 'OptimWrapper')
    if device_type != 'cuda' or wrapper_type not in ('OptimWrapper', 'AmpOptimWrapper'):
        raise InputError(
            f'For {cfg.model.type}, `amp` needs a GPU and optim_wrapper.type=OptimWrapper; '
            f'got {device_type} and {wrapper_type}.'
        )
    cfg.optim_wrapper.update(type='AmpOptimWrapper', loss_scale='dynamic')


def enable_tta(cfg: Config) -> None:
    """Apply the config's `tta_model` and `tta_pipeline`; by default, merge a horizontal flip."""
    dataset: Any = cfg.test_dataloader.dataset
    while 'dataset' in dataset:
        dataset = dataset['dataset']
    if 'tta_pipeline' in cfg:
        dataset.pipeline = cfg.tta_pipeline
    else:
        *steps, pack = dataset.pipeline
        loaders = [step for step in steps if 'LoadImage' in step['type']]
        flips = [dict(type='mmdet.RandomFlip', prob=prob) for prob in (0.0, 1.0)]
        meta_keys = 'img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor', 'pad_param'
        pack = dict(pack, meta_keys=(*meta_keys, 'flip', 'flip_direction'))
        choices = [flips, *([step] for step in (*steps, pack) if step not in loaders)]
        dataset.pipeline = [*loaders, dict(type='TestTimeAug', transforms=choices)]
    hook = dict(type='PrepareTTAHook', tta_cfg=cfg.get('tta_model', DEFAULT_TTA_MODEL))
    cfg.custom_hooks = [*(cfg.get('custom_hooks') or ()), hook]
