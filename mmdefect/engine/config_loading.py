"""Read a config file, and reject the options and variables that would have no effect."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from mmengine.runner import Runner

import mmdefect.register  # noqa: F401
from mmdefect.compat.package_configs import resolve_config_path
from mmdefect.config import find_config, uses_defect_dataset
from mmdefect.engine.config_adapter import read_settings
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import suggest_name

# What MMEngine reads from the top of a config, whether or not the file sets it.
RUNNER_SETTINGS = {
    *inspect.signature(Runner).parameters, 'activation_checkpointing', 'compile',
    'efficient_conv_bn_eval', 'find_unused_parameters', 'model_wrapper_cfg', 'runner_type',
    'sync_bn', 'tta_model', 'tta_pipeline',
}  # fmt: skip
# Variables that MMYOLO's configs define at the top, and what sets the same thing here.
RETARGET_ARGUMENTS = dict(
    num_classes='classes',
    class_name='classes',
    classes='classes',
    metainfo='classes',
    img_scale='img_scale',
    max_epochs='max_epochs',
    data_root='data_root',
    tile='tile',
    batch_size='batch_size',
    train_batch_size_per_gpu='batch_size',
)


def read_config(path: Path, cfg_options: dict[str, Any] | None = None) -> Config:
    # As under `python -m`, custom_imports finds modules in the current directory, but last.
    if (working_directory := str(Path.cwd())) not in sys.path:
        sys.path.append(working_directory)
    try:
        cfg = Config.fromfile(path)
        configured = read_settings(cfg, 'train_dataloader')
        _require_effect(cfg, cfg_options or {})
        cfg.merge_from_dict(cfg_options or {})
    except InputError:
        raise
    except Exception as error:  # a config is a program, and can raise anything
        raise InputError(
            f'Cannot load the config {path}: {type(error).__name__}: {error}'
        ) from error
    cfg.update(configured=configured, cfg_options=cfg_options or {})  # for the checkpoint
    return cfg


def _has_effect(cfg: Config, option: str) -> bool:
    """Components reject arguments that they do not know, but the top of a config takes any."""
    return option.partition('.')[0] in {*cfg, *RUNNER_SETTINGS}


def _require_effect(cfg: Config, options: Iterable[str]) -> None:
    for option in options:
        # `load_config` has better advice for those that `retarget` sets.
        if not _has_effect(cfg, option) and option not in RETARGET_ARGUMENTS:
            known = list(_iter_dotted_keys(cfg.to_dict()))
            full_key = next((key for key in known if key.endswith(f'.{option}')), option)
            hint = suggest_name(full_key, known, 'Name a setting that it has.')
            raise InputError(f'`cfg_options` {option} is not in the config. {hint}')


def _iter_dotted_keys(node: dict, prefix: str = '') -> Iterator[str]:
    for key, value in node.items():
        yield f'{prefix}{key}'
        if isinstance(value, dict):
            yield from _iter_dotted_keys(value, f'{prefix}{key}.')


def load_config(name: str | Path, cfg_options: dict[str, Any] | None = None) -> Config:
    path = find_config(resolve_config_path(str(name))[0] if '::' in str(name) else name)
    cfg = read_config(path, cfg_options)
    if 'model' not in cfg:
        raise InputError(f'{path} defines no model. Inherit from a config that does.')
    if uses_defect_dataset(cfg) and 'dataset_type' not in cfg:  # a stock base defines them all
        for variable in sorted(RETARGET_ARGUMENTS.keys() & cfg.keys()):
            raise InputError(
                f'Setting {variable} at the top of a config changes nothing that it inherits. '
                f'Remove it, and call retarget(_base_, {RETARGET_ARGUMENTS[variable]}=...) '
                'or pass the matching argument.'
            )
    return cfg


def require_options(
    cfg: Config, meta: dict, path: str | Path, prefixes: tuple[str, ...] = ('',)
) -> None:
    """Require a run's options to be repeated: read from the file, one could import a module."""
    missing_options = [
        f'{key}={value}'
        for key, value in meta['cfg_options'].items()
        if key.startswith(prefixes) and key not in cfg.cfg_options and _has_effect(cfg, key)
    ]
    if missing_options:
        raise InputError(
            f'{path} was trained with `cfg_options` {" ".join(missing_options)}. Repeat them.'
        )


def format_size(img_scale: tuple[int, int] | None) -> str:
    return 'x'.join(map(str, img_scale)) if img_scale else 'the configured size'


@contextmanager
def config_errors(cfg: Config) -> Iterator[None]:
    """Report what a component raises while it is built as an error in the config."""
    try:
        yield
    except InputError, torch.OutOfMemoryError:
        raise
    except (TypeError, ValueError, KeyError, AssertionError, RuntimeError) as error:
        raise InputError(f'Cannot build what {cfg.filename} describes: {error}') from error
