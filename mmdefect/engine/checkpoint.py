"""The checkpoint format: tensors and plain data, so that opening one never runs code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.error import URLError

import numpy as np
import torch
from pydantic import ValidationError
from torch import nn

from mmdefect.engine.checkpoint_meta import FORMAT_VERSION, CheckpointMeta
from mmdefect.io.checkpoint_file import find_checkpoint
from mmdefect.utils.errors import InputError, require_readable_format
from mmdefect.utils.files import atomic_write
from mmdefect.utils.messages import format_list
from mmdefect.utils.validation import describe_validation_error

# What MMEngine pickles beside the weights: logged scalars, NumPy values and config nodes.
IGNORED_GLOBALS = (
    'builtins.getattr', 'mmengine.logging.history_buffer.HistoryBuffer', 'numpy.dtype',
    'numpy.ndarray', 'numpy.core.multiarray._reconstruct', 'numpy.core.multiarray.scalar',
    'numpy._core.multiarray._reconstruct', 'numpy._core.multiarray.scalar',
    'mmengine.config.config.ConfigDict',
)  # fmt: skip


class IgnoredObject:
    """Is unpickled instead of `IGNORED_GLOBALS`, so that none of those is imported or called."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def to_plain_data(value: Any) -> Any:
    """Rebuild nested data from the types that `weights_only` loading accepts."""
    if isinstance(value, torch.Tensor):
        return value.detach().to('cpu', copy=True)
    if isinstance(value, Mapping):
        return {to_plain_data(key): to_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(to_plain_data, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value if value is None or type(value) in (bool, int, float, str) else str(value)


def write_checkpoint(path: Path, checkpoint: dict) -> None:
    """Write the result of `to_plain_data` atomically."""
    with atomic_write(path) as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:
            # torch.save hides a full disk behind its failure to close the archive.
            raise error.__context__ or error from None


@contextmanager
def ignore_mmengine_objects(path: str | Path) -> Iterator[None]:
    """Let `weights_only` loading skip `IGNORED_GLOBALS`, and report what else it rejects."""
    try:
        with torch.serialization.safe_globals([(IgnoredObject, x) for x in IGNORED_GLOBALS]):
            yield
    except URLError as error:
        raise InputError(f'Cannot download {path}: {error.reason}.') from error
    except Exception as error:  # a damaged zip or pickle can raise almost anything
        if 'not in the zipfile format' in str(error):
            raise InputError(
                f'{path} has the format of PyTorch before 1.6, which cannot be loaded safely. If '
                'you trust it, load it with weights_only=False and save it again with torch.save.'
            ) from error
        raise InputError(
            f'{path} is damaged, or holds more than tensors and plain data, which mmdefect will '
            'not load because it could run code.'
        ) from error


def load_tensors(path: Path) -> Any:
    """Load a PyTorch file of any project, without running code in it."""
    with ignore_mmengine_objects(path):
        return torch.load(path, map_location='cpu', weights_only=True)


def read_checkpoint(path: str | Path) -> dict:
    """Read an mmdefect checkpoint. Its `meta` has every key of `CheckpointMeta`."""
    path = find_checkpoint(path)
    checkpoint = load_tensors(path)
    meta = checkpoint.get('meta') if isinstance(checkpoint, dict) else None
    if not isinstance(meta, dict) or not isinstance(meta.get('mmdefect_format'), int):
        raise InputError(
            f'{path} is not an mmdefect checkpoint. `mmdefect train --load-from` can fine-tune it.'
        )
    require_readable_format(path, meta['mmdefect_format'], FORMAT_VERSION)
    try:
        checkpoint['meta'] = CheckpointMeta.model_validate(meta).model_dump()
    except ValidationError as error:
        raise InputError(f'{path} is damaged: meta.{describe_validation_error(error)}.') from error
    if not isinstance(checkpoint.get('state_dict'), dict):
        raise InputError(f'{path} is damaged: state_dict is missing.')
    return checkpoint


def find_mismatched_tensors(model: nn.Module, weights: Mapping[str, torch.Tensor]) -> list[str]:
    """List every tensor that is missing, unexpected or of another shape."""
    actual = {name: value.shape for name, value in model.state_dict().items()}
    expected = {name: value.shape for name, value in weights.items()}
    return [name for name in actual | expected if actual.get(name) != expected.get(name)]


# Settings that change neither which weights exist nor what they mean.
IGNORED_SETTINGS = ('topk', 'init_cfg', 'frozen_stages', 'norm_eval')


def _list_differences(actual: Any, expected: Any, location: str) -> list[str]:
    if isinstance(actual, dict) and isinstance(expected, dict):
        keys = [key for key in actual if key in expected and key not in IGNORED_SETTINGS]
        return [
            difference
            for key in keys
            for difference in _list_differences(actual[key], expected[key], f'{location}.{key}')
        ]
    if isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
        return _list_differences(dict(enumerate(actual)), dict(enumerate(expected)), location)
    return [] if actual == expected else [f'{location} is {actual!r} here but was {expected!r}']


def require_fit(model: nn.Module, model_cfg: Mapping, checkpoint: dict, path: str | Path) -> None:
    """Reject weights of another network, even one whose tensors have the same shapes."""

    def get_network(cfg: Mapping) -> dict:
        head = cfg.get('bbox_head', {}).get('head_module')
        return dict(backbone=cfg.get('backbone'), neck=cfg.get('neck'), head=head)

    meta = checkpoint['meta']
    actual, expected = get_network(to_plain_data(model_cfg)), get_network(meta['model'])
    problems = _list_differences(actual, expected, 'model')
    if names := find_mismatched_tensors(model, checkpoint['state_dict']):
        problems.append(f'{len(names)} tensors are missing or differ in shape, such as {names[0]}')
    if problems:
        raise InputError(
            f'The weights in {path} do not fit this config: {format_list(problems, 3)}. '
            f'They were trained with {meta["config_name"]}.'
        )
