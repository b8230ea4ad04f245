"""A study's rows, and one run for each row, fold and seed."""

import copy
import hashlib
import importlib.util
import itertools
import json
import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from mmengine import Config

from mmdefect.config import LOADERS, find_config, retarget, use_reported_wiring, uses_defect_dataset
from mmdefect.data.store import SPLITS, get_annotation_path, read_split
from mmdefect.engine.checkpoint import to_plain_data
from mmdefect.engine.config_loading import config_errors, load_config, read_config, read_settings
from mmdefect.io.checkpoint_file import find_checkpoint
from mmdefect.studies.folds import Fold
from mmdefect.utils.errors import InputError
from mmdefect.utils.parallel import map_in_threads

KEY_LENGTH = 16
NON_RECIPE_KEYS = ('configured', 'cfg_options', 'work_dir')
# These change only the speed, so the key of a run on a fold omits them.
LOADER_SPEED_KEYS = ('num_workers', 'persistent_workers', 'pin_memory', 'prefetch_factor')
# None in these model settings equals their absence, but hashes differently.
OPTIONAL_MODULES = ('backbone', 'plugins'), ('neck', 'fusion_cfg'), ('neck', 'downsample_cfg')


@dataclass(frozen=True)
class Row:
    name: str
    config: Path | None = None  # None for external predictions
    paper: Sequence[float] | None = None  # mAP50 and mAP50-95
    options: Mapping[str, Any] = field(default_factory=dict)  # dotted config keys
    recipe_options: Mapping[str, Any] = field(default_factory=dict)  # the same, after a `recipe`
    recipe_epoch_factor: float = 1.0  # after a `recipe`, multiplies the epoch count
    seed_offset: int = 0  # added to each seed, which unpairs the row from the others


@dataclass(frozen=True)
class Run:
    row: str
    seed: int
    cfg: Config
    key: str  # equal only for the same recipe, data, fold and seed
    fold: Fold | None = None

    @property
    def label(self) -> str:
        fold = f', fold {self.fold.index + 1}' if self.fold else ''
        return f'{self.row}{fold}, seed {self.seed}'


def read_study(names: Sequence[str]) -> tuple[str, str, list[Row]]:
    """One study file, or configs of which the first is the baseline -> name, title and rows."""
    paths = [find_config(name) for name in names]
    study = read_config(paths[0])
    if 'rows' not in study:
        is_unique = len({path.stem for path in paths}) == len(paths)
        rows = [Row(path.stem if is_unique else str(path), path) for path in paths]
        name, title = f'{paths[0].stem}_study', f'Against {rows[0].name}'
    elif len(paths) > 1:
        raise InputError(f'{paths[0]} is a study. Give one study, or a list of configs.')
    else:
        try:
            rows = [Row(**row) for row in study.rows]
        except TypeError as error:
            raise InputError(
                f'{paths[0]}: each row takes {", ".join(x.name for x in fields(Row))} ({error}).'
            ) from error
        rows = [replace(x, config=x.config and _resolve_config(paths[0], x.config)) for x in rows]
        name, title = paths[0].stem, study.get('title', paths[0].stem)
    if not rows or len({row.name for row in rows}) < len(rows):
        raise InputError('A study needs rows, each with a distinct name.')
    return name, title, rows


def _resolve_config(study: Path, config: str | Path) -> Path:
    return study.parent / config if (study.parent / config).is_file() else find_config(config)


def load_rows(
    rows: Sequence[Row], wiring: str, recipe: str | None, **settings: Any
) -> dict[str, Config]:
    """The config that each row is trained with, by its name."""
    cfgs = {row.name: load_config(row.config) for row in rows if row.config}
    if recipe:
        cfgs = _apply_recipe(cfgs, load_config(recipe))
    for row in rows:
        if not row.config:
            continue
        cfg = cfgs[row.name]
        if options := {**(row.recipe_options if recipe else {}), **row.options}:
            load_config(row.config, options)  # rejects the options that have no effect
            with config_errors(cfg):
                cfg.merge_from_dict(copy.deepcopy(options))
        if not uses_defect_dataset(cfg):
            raise InputError(
                f'{cfg.filename} does not use DefectDataset. Inherit from an mmdefect config.'
            )
        retarget(cfg, **settings)
        if recipe and row.recipe_epoch_factor != 1:
            retarget(cfg, max_epochs=math.ceil(cfg.train_cfg.max_epochs * row.recipe_epoch_factor))
        has_attention = bool(cfg.model.backbone.get('plugins'))
        is_rewired = wiring == 'reported-everywhere' or (wiring == 'reported' and has_attention)
        if is_rewired and cfg.model.neck.type == 'YOLO11Neck':
            use_reported_wiring(cfg)
    return cfgs


def _apply_recipe(cfgs: Mapping[str, Config], recipe: Config) -> dict[str, Config]:
    head_type, shared = _get_head_type(recipe), {}
    baseline = next((cfg for cfg in cfgs.values() if _get_head_type(cfg) == head_type), None)
    if head_type is None or baseline is None:
        raise InputError(f'The rows and {recipe.filename} have different or non-YOLO heads.')
    for name, cfg in cfgs.items():
        if _get_head_type(cfg) != head_type:
            shared[name] = _replace_model(cfg, recipe)
        elif _replace_network(cfg, baseline).to_dict() == cfg.to_dict():
            shared[name] = _replace_network(cfg, recipe)
        else:
            raise InputError(
                f'{name} differs from the first row in more than its network, which `recipe` '
                'would discard. Let the rows inherit from the recipe instead.'
            )
    for cfg in shared.values():
        modules = dict.fromkeys(_get_custom_imports(cfg) + _get_custom_imports(recipe))
        cfg.custom_imports = dict(cfg.custom_imports, imports=list(modules))
    return shared


def _get_head_type(cfg: Config) -> str | None:
    head = cfg.model.get('bbox_head', {})
    return head.type if 'head_module' in head else None


def _replace_model(row: Config, recipe: Config) -> Config:
    """A copy of `recipe` with the model of `row`, whose loss and anchors suit only its own head."""
    cfg = copy.deepcopy(recipe)
    cfg.model, cfg.custom_imports = copy.deepcopy(row.model), row.custom_imports
    if row.model.type == recipe.model.type:
        cfg.model.test_cfg = recipe.model.test_cfg
    cfg.default_hooks.pop('anchors', None)
    if anchors := row.default_hooks.get('anchors'):
        cfg.default_hooks.anchors = recipe.default_hooks.get('anchors', anchors)
    return cfg


def _replace_network(row: Config, recipe: Config) -> Config:
    """A copy of `recipe` with the backbone, neck and head module of `row`."""
    cfg = copy.deepcopy(recipe)
    cfg.model.backbone, cfg.model.neck = row.model.backbone, row.model.neck
    cfg.model.bbox_head.head_module = row.model.bbox_head.head_module
    cfg.custom_imports = row.custom_imports
    return cfg


def _get_custom_imports(cfg: Config) -> list[str]:
    imports = cfg.get('custom_imports', {}).get('imports', [])
    return [imports] if isinstance(imports, str) else list(imports)


def get_data_root(configs: Sequence[Config]) -> Path:
    roots = {read_settings(cfg, loader)['data_root'] for cfg in configs for loader in LOADERS}
    if len(roots) != 1:
        raise InputError('The rows must share one dataset to be compared. Pass `data`.')
    return Path(roots.pop())


def hash_dataset(root: Path) -> str:
    """The SHA-256 of all annotations and image files, independent of `root`."""
    digest = hashlib.sha256()
    for name in SPLITS:
        split = read_split(get_annotation_path(root, name))
        labels = [(x.id, x.boxes.tolist(), x.labels.tolist()) for x in split.images]
        digest.update(json.dumps([split.classes, split.white_level, labels]).encode())
        paths = [root / 'images' / image.file_name for image in split.images]
        for part in map_in_threads(_hash_file, paths, 'Checking the data'):
            digest.update(part.encode())
    return digest.hexdigest()


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def plan_runs(
    rows: Sequence[Row],
    cfgs: Mapping[str, Config],
    dataset_hash: str,
    seed_count: int,
    folds: Sequence[Fold] = (),
    stored_keys: Container[str] = (),
) -> list[Run]:
    """Return the runs by seed, then fold, then row, so that an interrupted study has every row.

    Each fold has its own seeds, so that the errors of a row's runs are independent.
    """
    trials = [
        (seed * fold.count + fold.index if fold else seed, fold)
        for seed in range(seed_count)
        for fold in folds or (None,)
    ]
    return [
        plan_run(row.name, cfgs[row.name], dataset_hash, seed + row.seed_offset, stored_keys, fold)
        for seed, fold in trials
        for row in rows
        if row.config
    ]


def plan_run(
    row: str,
    cfg: Config,
    dataset_hash: str,
    seed: int,
    stored_keys: Container[str] = (),
    fold: Fold | None = None,
) -> Run:
    """Compute a run's key, preferring an equivalent one that is in `stored_keys`."""
    recipe = to_plain_data({key: value for key, value in cfg.items() if key not in NON_RECIPE_KEYS})
    for loader in LOADERS:
        del recipe[loader]['dataset']['data_root']
    if fold:
        recipe['fold'] = fold.digest
        recipe.pop('env_cfg', None)
        recipe.get('default_hooks', {}).pop('cuda', None)
        for loader, key in itertools.product(LOADERS, LOADER_SPEED_KEYS):
            recipe[loader].pop(key, None)
    # The key also covers the source of custom modules and the initial weights.
    modules = [x for x in _get_custom_imports(cfg) if not x.startswith('mmdefect.')]
    specs = map(importlib.util.find_spec, modules)
    files = [Path(spec.origin) for spec in specs if spec and spec.origin]
    files += [
        x for file in files if file.stem == '__init__' for x in sorted(file.parent.rglob('*.py'))
    ]
    files += [find_checkpoint(recipe['load_from'])] if recipe.get('load_from') else []
    file_hashes, model, keys = list(map(_hash_file, files)), recipe['model'], []
    unset = [
        (x, key)
        for x, key in OPTIONAL_MODULES
        if isinstance(model.get(x), dict) and model[x].get(key) is None
    ]
    for are_explicit in itertools.product((False, True), repeat=len(unset)):
        for (component, key), is_explicit in zip(unset, are_explicit, strict=True):
            model[component].pop(key, None)
            model[component] |= {key: None} if is_explicit else {}
        text = json.dumps([recipe, dataset_hash, seed, file_hashes], sort_keys=True)
        keys.append(hashlib.sha256(text.encode()).hexdigest()[:KEY_LENGTH])
    return Run(row, seed, cfg, next((key for key in keys if key in stored_keys), keys[0]), fold)
