"""Set a config's main settings consistently, and find the packaged configs."""

from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import suggest_name

STRIDE = 32
MAX_IMAGE_SIDE = 8192
LOADERS = ('train_dataloader', 'val_dataloader', 'test_dataloader')


def retarget(
    cfg: Any,
    *,
    classes: Sequence[str] | None = None,
    img_scale: int | Sequence[int] | None = None,
    max_epochs: int | None = None,
    batch_size: int | None = None,
    data_root: str | Path | None = None,
    scale: str | None = None,
    tile: int | None = None,
    overlap: float | None = None,
    whole_frame: bool | None = None,
) -> None:
    """Set each given value in `cfg`: a loaded config, or `_base_` inside a child config.

    The schedule, the mosaic switch, gradient accumulation, anchors and loss gains read these
    values at run time, so they need no change.

    Args:
        classes: Names in label order; they must be the dataset's. By default its own order.
        img_scale: The input's side, or its width and height; multiples of 32.
        scale: YOLO11's size: n, s, m, l or x.
        tile: The tile side in source pixels; 0 for whole images.
        overlap: The minimum overlap of adjacent tiles, as a fraction of `tile`.
        whole_frame: Also run on the whole image, for defects larger than a tile.

    Example:
        >>> from mmengine import Config
        >>> from mmdefect.config import find_config, retarget
        >>> cfg = Config.fromfile(find_config('psc_yolo_neu'))
        >>> retarget(cfg, img_scale=320, max_epochs=50)
        >>> cfg.val_dataloader.dataset.img_scale, cfg.train_cfg.max_epochs
        ((320, 320), 50)
    """
    if classes is not None:
        if isinstance(classes, str) or not classes or len(set(classes)) != len(classes):
            raise InputError(f'classes must be a list of distinct names, got {classes!r}.')
        _replace_all(cfg['model'], 'num_classes', len(classes))
        set_on_datasets(cfg, metainfo=dict(classes=tuple(classes)))
    if img_scale is not None:
        set_on_datasets(cfg, img_scale=validate_img_scale(img_scale))
    if max_epochs is not None:
        _require_defect_dataset(cfg, 'max_epochs')
        cfg['train_cfg']['max_epochs'] = require_positive('max_epochs', max_epochs)
    if batch_size is not None:
        _require_defect_dataset(cfg, 'batch_size')
        for loader in filter(None, map(cfg.get, LOADERS)):
            loader['batch_size'] = require_positive('batch_size', batch_size)
    if data_root is not None:
        set_on_datasets(cfg, data_root=str(data_root))
    for name, value in dict(tile=tile, overlap=overlap, whole_frame=whole_frame).items():
        if value is not None:
            set_on_datasets(cfg, **{name: value})
    if scale is not None and not _replace_all(cfg['model'], 'scale', scale):
        raise InputError('scale applies only to models built on YOLO11.')


def use_reported_wiring(cfg: Any) -> None:
    """Feed the head the backbone's last feature map instead of P3, as PSC-YOLO's counts imply."""
    cfg['model']['neck']['out_levels'] = ('C5', 'P4', 'P5')
    head = cfg['model']['bbox_head']['head_module']
    head.update(in_channels=(1024, 512, 1024), featmap_strides=(32, 16, 32))


def validate_img_scale(img_scale: int | Sequence[int]) -> tuple[int, int]:
    width, height = (img_scale, img_scale) if isinstance(img_scale, int) else img_scale
    if any(side % STRIDE or not 2 * STRIDE <= side <= MAX_IMAGE_SIDE for side in (width, height)):
        raise InputError(
            f'The image size must be a multiple of {STRIDE} from {2 * STRIDE} to '
            f'{MAX_IMAGE_SIDE}, such as 224, 320 or 640; got {img_scale}.'
        )
    return width, height


def uses_defect_dataset(cfg: Any) -> bool:
    loaders = filter(None, map(cfg.get, LOADERS))
    return all(loader['dataset'].get('type') == 'DefectDataset' for loader in loaders)


def _require_defect_dataset(cfg: Any, setting: str) -> None:
    """Other configs repeat each value under keys that `retarget` would not update."""
    if not uses_defect_dataset(cfg):
        raise InputError(
            f'Cannot set {setting}: this config does not use DefectDataset. '
            'Inherit from an mmdefect config, or use `cfg_options`.'
        )


def set_on_datasets(cfg: Any, **settings: Any) -> None:
    _require_defect_dataset(cfg, ', '.join(settings))
    for loader in filter(None, map(cfg.get, LOADERS)):
        loader['dataset'].update(settings)


def require_positive(name: str, value: int) -> int:
    if not isinstance(value, int) or value < 1:
        raise InputError(f'{name} must be an integer of at least 1, got {value!r}.')
    return value


def iter_dicts(node: Any) -> Iterator[dict]:
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from iter_dicts(child)


def _replace_all(node: Any, key: str, value: Any) -> bool:
    matches = [entry for entry in iter_dicts(node) if key in entry]
    for entry in matches:
        entry[key] = value
    return bool(matches)


def get_config_directory() -> Path:
    return Path(str(resources.files('mmdefect.configs')))


def find_config(name: str | Path) -> Path:
    """Return the file `name`, or the packaged config; its directories and `.py` are optional.

    Example:
        >>> from mmdefect.config import find_config
        >>> find_config('yolov8n').parts[-2:]
        ('baselines', 'yolov8n.py')
    """
    path = Path(name)
    if path.suffix in ('.pth', '.pt'):
        raise InputError(f'{path} holds weights, but a config is required, such as steel_quick.')
    if path.is_file():
        return path
    root = get_config_directory()
    packaged = {x.stem: x for x in sorted([*root.glob('[!_]*.py'), *root.glob('[!_]*/[!_]*.py')])}
    match = packaged.get(path.name.removesuffix('.py'))
    # Directories in `name` must match the packaged path.
    if match and match.parent.parts[len(match.parts) - len(path.parts) :] == path.parent.parts:
        return match
    names = sorted(file.stem for file in root.glob('[!_]*.py'))
    hint = suggest_name(path.stem, packaged, f'Packaged configs: {", ".join(names)}.')
    raise InputError(f'No config file {name}. {hint}')
