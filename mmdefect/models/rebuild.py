"""Build a checkpoint's network from its own settings, without letting them run code."""

from pathlib import Path
from typing import Any

from mmengine import ConfigDict
from mmengine.registry import DefaultScope
from mmyolo.registry import MODELS, TASK_UTILS

from mmdefect.config import iter_dicts
from mmdefect.models.detectors.yolo import DefectDetector
from mmdefect.utils.errors import InputError

# MMDetection's other components include some that run a config file or download weights.
SAFE_IN_MMDET = ('losses', 'task_modules', 'layers', 'backbones.darknet', 'necks.yolo_neck')
UNSAFE_KEYS = ('_scope_', 'init_cfg', 'pretrained')


def _is_safe(name: Any) -> bool:
    """Search only the imported components; `Registry.get` would import any dotted name."""
    scope, _, key = str(name).rpartition('.')
    module_names = [
        registry.module_dict[key].__module__
        for child_registry in (MODELS, TASK_UTILS)
        for registry in (child_registry.root, *child_registry.root.children.values())
        if scope in ('', registry.scope) and key in registry.module_dict
    ]
    safe_prefixes = tuple(f'mmdet.models.{package}' for package in SAFE_IN_MMDET)
    return bool(module_names) and all(
        not x.startswith('mmdet.') or x.startswith(safe_prefixes) for x in module_names
    )


def rebuild(checkpoint: dict, path: str | Path, settings: dict | None = None) -> DefectDetector:
    """Return the trained model. `settings` from the user's own config are trusted as they are."""
    model_cfg = settings or checkpoint['meta']['model']
    kinds = model_cfg.get('type'), model_cfg.get('data_preprocessor', {}).get('type')
    if kinds != ('DefectDetector', 'ChannelsLastPreprocessor'):
        raise InputError(
            f'{path} holds a {kinds[0]}. Only a DefectDetector with ChannelsLastPreprocessor can '
            'be exported or run on its own; `mmdefect test CONFIG` scores any model.'
        )
    if settings is None:
        settings = ConfigDict(checkpoint['meta']['model'])
        for node in list(iter_dicts(settings)):
            for key in UNSAFE_KEYS:
                node.pop(key, None)
        for node in iter_dicts(settings):
            if 'type' in node and not _is_safe(node['type']):
                raise InputError(
                    f'{path} uses the component {node["type"]!r}, which is not built from a '
                    'checkpoint alone. Export it with `mmdefect export --config YOUR_CONFIG`.'
                )
    try:
        with DefaultScope.overwrite_default_scope('mmyolo'):
            model = MODELS.build(settings)
        model.load_state_dict(checkpoint['state_dict'])
    except (TypeError, ValueError, KeyError, AssertionError, RuntimeError) as error:
        raise InputError(f'Cannot build the network of {path}: {str(error)[:300]}') from error
    return model.eval()
