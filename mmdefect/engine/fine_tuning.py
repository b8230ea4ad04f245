"""Start a model from the weights of mmdefect, MMYOLO or MMDetection, whose classes may differ."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import master_only
from mmengine.model import PretrainedInit
from mmengine.runner import checkpoint as stock_checkpoint
from mmyolo.registry import WEIGHT_INITIALIZERS
from torch import Tensor, nn

from mmdefect.engine.checkpoint import ignore_mmengine_objects, load_tensors
from mmdefect.io.checkpoint_file import find_checkpoint
from mmdefect.models import C3TR, BiFPN
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import format_list

logger = logging.getLogger(__name__)

LEGACY_MAGIC = b'\x80\x02\x8a\x0a'  # PyTorch before 1.6, for which `load_tensors` has advice
# The layers whose output channels are classes. Each has one block of rows per anchor, and a
# block ends in its class rows.
CLASS_LAYER = re.compile(
    r'bbox_head\.(head_module\.)?'
    r'(cls_preds\.\d+(\.\d)?|convs_pred\.\d+(\.1)?|(atss|conv|gfl|retina|rtm)_cls(\.\d+)?)'
    r'\.(weight|bias)'
)
# A block's submodules, and the names of their counterparts in YOLOv5.
YOLOV5_NAMES: dict[type, dict[str, str]] = {
    C3TR: dict(main='main_conv', side='short_conv', merge='final_conv'),
    BiFPN: dict(
        reduce5='reduce_layers.2',
        top_down4='top_down_layers.0.0',
        reduce4='top_down_layers.0.1',
        top_down3='top_down_layers.1',
        downsample3='downsample_layers.0',
        bottom_up4='bottom_up_layers.0',
        downsample4='downsample_layers.1',
        bottom_up5='bottom_up_layers.1',
    ),
}


def find_weights(name: str | Path) -> str:
    """Return a URL unchanged, and otherwise the path of an existing PyTorch file."""
    if re.match(r'[\w-]{2,}://', str(name)):
        return str(name)
    path = Path(name).expanduser()
    if path.is_file():
        with path.open('rb') as file:
            if file.read(len(LEGACY_MAGIC)) == LEGACY_MAGIC:
                return str(path)
    return str(find_checkpoint(path))


def read_weights(name: str | Path) -> dict:
    """Return only a checkpoint's `state_dict` and `meta`, without running code in it."""
    if Path(location := find_weights(name)).is_file():
        loaded = load_tensors(Path(location))
    else:  # MMEngine's URL schemes, which would unpickle without restriction
        load_url = stock_checkpoint.load_url
        stock_checkpoint.load_url = partial(torch.hub.load_state_dict_from_url, weights_only=True)
        try:
            with ignore_mmengine_objects(name):
                loaded = stock_checkpoint.CheckpointLoader.load_checkpoint(location, 'cpu')
        finally:
            stock_checkpoint.load_url = load_url
    loaded = loaded if isinstance(loaded, dict) else {}
    state = loaded.get('state_dict', loaded)
    items = state.items() if isinstance(state, dict) else ()
    weights = {str(key).removeprefix('module.'): x for key, x in items if isinstance(x, Tensor)}
    if not weights:
        raise InputError(f'{name} has no state_dict.')
    meta = loaded.get('meta')
    return dict(state_dict=weights, meta=meta if isinstance(meta, dict) else {})


def _select_prefix(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}


def _iter_counterparts(
    module: nn.Module, source: dict[str, Tensor]
) -> Iterator[tuple[str, Tensor]]:
    """Yield the source's tensors under the names that they have in `module`."""

    def get_shapes(state: Mapping[str, Tensor]) -> dict:
        return {key: value.shape for key, value in state.items() if value.ndim}

    yield from ((key, value) for key, value in source.items() if '.' not in key)
    aliases = YOLOV5_NAMES.get(type(module), {})
    children = {name: child for name, child in module.named_children() if child.state_dict()}
    parts = {name: _select_prefix(source, f'{name}.') for name in children}
    if isinstance(module, nn.Sequential):  # an inserted block, such as SE, renumbers the next ones
        shapes = {name: get_shapes(child.state_dict()) for name, child in children.items()}
        candidates = [
            part
            for index in sorted({key.partition('.')[0] for key in source})
            if get_shapes(part := _select_prefix(source, f'{index}.')) != shapes.get(index)
        ]
        for name, expected in shapes.items():
            if get_shapes(parts[name]) != expected:
                parts[name] = next(
                    (x for x in candidates if get_shapes(x) == expected), parts[name]
                )
    for name, child in children.items():
        part = parts[name] or _select_prefix(source, f'{aliases.get(name, name)}.')
        yield from ((f'{name}.{key}', value) for key, value in _iter_counterparts(child, part))


def _copy_class_rows(
    source: Tensor, target: Tensor, anchor_count: int, old: Sequence[str], new: Sequence[str]
) -> Tensor:
    """Copy the rows of the classes that are in both lists, and YOLOv5's box and objectness rows."""
    result = target.clone()
    source_rows, rows = (x.unflatten(0, (anchor_count, -1)) for x in (source, result))
    offset = rows.shape[1] - len(new)
    rows[:, :offset] = source_rows[:, :offset]
    for name in set(old) & set(new):
        rows[:, offset + new.index(name)] = source_rows[:, offset + old.index(name)]
    return result


def reuse_weights(
    model: Any,
    checkpoint: dict,
    path: str,
    classes: Sequence[str] = (),
    min_fraction: float = 0.0,
) -> None:
    """Copy every tensor that fits, and class outputs by name, and log what was reused."""
    meta = checkpoint['meta']
    dataset_meta = meta.get('dataset_meta')
    old_classes = dataset_meta.get('classes') if isinstance(dataset_meta, dict) else None
    old_classes = old_classes or meta.get('CLASSES')  # MMDetection 2
    old_classes = old_classes if isinstance(old_classes, list | tuple) else ()
    target_state = model.state_dict()
    source_state = dict(_iter_counterparts(model, checkpoint['state_dict']))
    reused, shared_classes = {}, []
    for name, target in target_state.items():
        source = source_state.get(name)
        if source is None or source.shape[1:] != target.shape[1:]:
            continue
        if classes and CLASS_LAYER.fullmatch(name):
            anchor_count = model.bbox_head.num_base_priors
            row_count = len(target) + anchor_count * (len(old_classes) - len(classes))
            if len(source) == row_count or not (old_classes or len(source) % anchor_count):
                reused[name] = _copy_class_rows(source, target, anchor_count, old_classes, classes)
                shared_classes = [x for x in classes if x in old_classes]
        elif source.shape == target.shape:
            reused[name] = source
    for name in list(reused):  # a batch norm's values belong to its convolution
        convolution = re.sub(r'\bbn\.\w+$', 'conv.weight', name)
        if convolution in target_state and convolution not in reused:
            del reused[name]

    reused_count, total_count = (sum(map(Tensor.numel, x.values())) for x in (reused, target_state))
    if (fraction := reused_count / total_count) <= min_fraction:
        origin = f', which was trained with {meta["config_name"]}' if 'config_name' in meta else ''
        raise InputError(
            f'Only {fraction:.0%} of this {type(model).__name__} can come from {path}{origin}. '
            "Use a config of that model, or for a part of it an init_cfg with prefix='backbone'."
        )
    model.load_state_dict(target_state | reused)
    report = [f'Reused {len(reused)} of {len(target_state)} tensors ({fraction:.0%} of the values)']
    report[0] += f' from {path}.'
    layers = dict.fromkeys(name.rpartition('.')[0] for name in target_state if name not in reused)
    if layers:
        report.append(f'Reinitialized: {format_list(layers, 3)}.')
    if classes:
        report.append(f'Classes carried over: {format_list(shared_classes, 20) or "none"}.')
    if added := [name for name in classes if name not in shared_classes]:
        report.append(f'New classes: {format_list(added, 20)}.')
    master_only(logger.info)(' '.join(report))


@WEIGHT_INITIALIZERS.register_module('Pretrained')
class SafePretrainedInit(PretrainedInit):
    """`init_cfg=dict(type='Pretrained')`, with the loading and the report of `load_from`."""

    def __call__(self, module: nn.Module) -> None:
        checkpoint = read_weights(self.checkpoint)
        if self.prefix:
            prefix = f'{self.prefix.rstrip(".")}.'
            checkpoint['state_dict'] = _select_prefix(checkpoint['state_dict'], prefix)
        reuse_weights(module, checkpoint, self.checkpoint)
