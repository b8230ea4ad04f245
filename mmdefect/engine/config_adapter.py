"""Apply the commands' arguments and a checkpoint's settings to any config."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine import Config

from mmdefect.config import (
    LOADERS,
    iter_dicts,
    retarget,
    set_on_datasets,
    uses_defect_dataset,
    validate_img_scale,
)
from mmdefect.data.store import (
    SPLITS,
    StoredSplit,
    get_annotation_path,
    read_labelled_split,
    read_split,
)
from mmdefect.evaluation.split_run import apply_white_level
from mmdefect.ops.tiling import TILING_KEYS, TilingConfig
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import format_list

logger = logging.getLogger(__name__)


def read_settings(cfg: Config, loader_name: str) -> dict[str, Any]:
    """Return the values that arguments can override, under `retarget`'s names."""
    loader = cfg.get(loader_name) or {}
    dataset = loader.get('dataset', {})
    return dict(
        data_root=dataset.get('data_root'),
        img_scale=dataset.get('img_scale') and validate_img_scale(dataset['img_scale']),
        batch_size=loader.get('batch_size'),
        max_epochs=(cfg.get('train_cfg') or {}).get('max_epochs'),
    )


def get_adapter(cfg: Config, loader_name: str) -> ConfigAdapter:
    """Return the adapter that edits `cfg` for a command that reads the loader `loader_name`."""
    return (DefectConfigAdapter if uses_defect_dataset(cfg) else ConfigAdapter)(cfg, loader_name)


class ConfigAdapter:
    """For MMDetection's and MMYOLO's datasets. Of the arguments, only the data can be set.

    Call `restore` if there is a checkpoint, then `override`, then one of the `prepare` methods.
    """

    def __init__(self, cfg: Config, loader_name: str) -> None:
        self.cfg, self.loader_name = cfg, loader_name
        self.meta: dict = {}
        self.tiling: dict[str, Any] = {}

    def restore(self, meta: dict) -> None:
        """Restore a checkpoint's settings, except those that the config has since changed."""
        self.meta = meta
        data_root = read_settings(self.cfg, 'train_dataloader')['data_root']
        if meta['split_hash'] and data_root == meta['configured'].get('data_root'):
            self.cfg.imported_data = dict(data_root=meta['data_root'])

    def override(self, data_root: str | Path | None = None, **settings: Any) -> None:
        """Apply those of `retarget`'s arguments that are not None."""
        retarget(self.cfg, **settings)  # which rejects them, with the reason
        if data_root := data_root or self.cfg.get('imported_data', {}).get('data_root'):
            self.set_imported_data(Path(data_root))

    def set_imported_data(self, root: Path) -> None:
        stored = read_split(get_annotation_path(root, 'train'))
        if stored.white_level:
            raise InputError(f'{root} has 16-bit images, which only DefectDataset reads.')
        for split, loader_name in zip(SPLITS, LOADERS, strict=True):
            for dataset in iter_dicts(self.cfg.get(loader_name)):
                if 'ann_file' not in dataset:
                    continue
                if not str(dataset.get('type')).endswith('CocoDataset'):
                    raise InputError(f'`data` needs a COCO dataset, got {dataset.get("type")}.')
                dataset.update(data_root=str(root), ann_file=f'annotations/{split}.json')
                dataset.update(
                    data_prefix=dict(img='images'), metainfo=dict(classes=stored.classes)
                )
            for metric in iter_dicts(self.cfg.get(f'{split}_evaluator')):
                if 'ann_file' in metric:
                    metric['ann_file'] = str(get_annotation_path(root, split))
        for node in iter_dicts(self.cfg.model):
            if 'num_classes' in node:
                node['num_classes'] = len(stored.classes)
        self.cfg.imported_data = dict(data_root=str(root), split_hash=stored.split_hash)
        expected = self.meta.get('dataset_meta', {}).get('classes', stored.classes)
        if expected != stored.classes:  # these datasets take labels in file order
            raise InputError(f'{root} must have the classes {format_list(expected, 20)}, in order.')

    def prepare_training(self) -> None:
        if imported := self.cfg.get('imported_data'):
            self.require_same_data(imported['data_root'], imported['split_hash'])

    def require_same_data(self, data_root: str, split_hash: str | None) -> None:
        if self.meta and self.meta['split_hash'] != split_hash:
            raise InputError(
                f'{data_root} is not the dataset that this run began with. Point `data` at '
                'that one, or start a new run from these weights with `load_from`.'
            )

    def prepare_testing(self) -> StoredSplit | None:
        """Return the annotations to score, or None if only the config's metric can read them."""
        return None


class DefectConfigAdapter(ConfigAdapter):
    """For configs whose loaders all read a `DefectDataset`."""

    @property
    def dataset(self) -> Any:
        return self.cfg[self.loader_name].dataset

    def restore(self, meta: dict) -> None:
        self.meta = meta
        configured, current = meta['configured'], read_settings(self.cfg, self.loader_name)
        keys = [key for key in configured if current[key] == configured[key] != meta[key]]
        retarget(self.cfg, **{key: meta[key] for key in keys})
        if self.loader_name != 'train_dataloader':
            retarget(self.cfg, classes=meta['dataset_meta']['classes'])

    def override(self, data_root: str | Path | None = None, **settings: Any) -> None:
        """Tiling comes from `settings`, or else from the checkpoint, or else from the config."""
        if settings.get('img_scale') and loads_image_files(self.dataset.get('pipeline', ())):
            raise InputError('`img_size` has no effect on a pipeline with LoadImageFromFile.')
        if settings.get('max_epochs') and self.cfg.get('param_scheduler'):
            logger.warning('`epochs` does not change the ranges in param_scheduler.')
        tiling = {key: settings.pop(key, None) for key in TILING_KEYS}
        retarget(self.cfg, data_root=data_root, **settings)
        configured = {key: self.dataset[key] for key in TILING_KEYS if key in self.dataset}
        size = validate_img_scale(self.dataset.img_scale)
        config = TilingConfig(size, **configured | self.meta.get('tiling', {})).with_overrides(
            **tiling
        )
        set_on_datasets(self.cfg, **{key: getattr(config, key) for key in TILING_KEYS})
        self.tiling = config.tiling

    def prepare_training(self) -> None:
        """Take the classes and the white level from the training split."""
        path = get_annotation_path(Path(self.dataset.data_root), self.dataset.split)
        stored = read_split(path)
        self.require_same_data(self.dataset.data_root, stored.split_hash)
        classes = self.dataset.get('metainfo', {}).get('classes') or stored.classes
        if unknown := [name for name in classes if name not in stored.classes]:
            raise InputError(
                f'The config names classes that {path} lacks: {format_list(unknown)}. '
                f'It has {format_list(stored.classes, 20)}.'
            )
        retarget(self.cfg, classes=classes)
        set_on_datasets(self.cfg, white_level=self.dataset.get('white_level') or stored.white_level)

    def prepare_testing(self) -> StoredSplit:
        self.dataset.pop('max_images', None)  # it only saves time during training
        classes = self.meta['dataset_meta']['classes']
        path = get_annotation_path(Path(self.dataset.data_root), self.dataset.split)
        stored = read_labelled_split(path, classes, ignore_unknown_classes=True)
        white_level = self.dataset.get('white_level') or self.meta['white_level']
        stored = apply_white_level(stored, white_level)
        # The loader requires every class of the file. The model's labels keep their indices.
        metainfo = dict(classes=(*classes, *stored.ignored_classes))
        set_on_datasets(self.cfg, metainfo=metainfo, white_level=stored.white_level)
        if stored.ignored_classes:  # this hook requires the head to have the loader's classes
            self.cfg.get('default_hooks', {}).pop('guard', None)
        return stored


def loads_image_files(pipeline: Sequence[dict]) -> bool:
    return any('LoadImageFromFile' in str(step['type']) for step in pipeline)
