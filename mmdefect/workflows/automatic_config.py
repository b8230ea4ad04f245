"""Measure the dataset and the machine, and write the config of a run that was given none."""

import shutil
import tempfile
import textwrap
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mmengine import Config

from mmdefect.compat.device import select_device
from mmdefect.config import iter_dicts
from mmdefect.data.store import StoredSplit, get_annotation_path, read_labelled_split
from mmdefect.datasets.dataset import CACHE_MEGABYTES
from mmdefect.engine.checkpoint import read_checkpoint, to_plain_data
from mmdefect.engine.config_loading import load_config
from mmdefect.engine.fine_tuning import read_weights
from mmdefect.engine.hooks.checkpoint import RUN_FILES
from mmdefect.engine.hooks.ema import RAMPS_PER_RUN
from mmdefect.engine.step_cost import measure_pixel_rate
from mmdefect.inference.bundle import Manifest
from mmdefect.io.images import read_image
from mmdefect.models.rebuild import UNSAFE_KEYS, rebuild
from mmdefect.planning.plan import InitialModel, Overrides, TrainingPlan, plan_training
from mmdefect.planning.schedule import Budget
from mmdefect.utils import pretrained
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import archive_previous_run, atomic_write
from mmdefect.utils.parallel import stream_in_threads

CONFIG_FILE = 'auto_config.py'
DEFAULT_MINUTES = 10
STEP_TIME_FRACTION = 0.7  # the remainder goes to the optimizer, images, validation and checkpoints
MIN_BUDGET_SECONDS = 1
MAX_DISK_FRACTION = 0.25  # of the free temporary space, for decoded frames
TIMED_IMAGE_COUNT = 8
MAX_RAMP_STEPS = 2000


@dataclass(frozen=True)
class AutomaticConfig:
    """`settings` are the entries that differ from the pretrained model's config."""

    plan: TrainingPlan
    data_root: Path
    settings: dict[str, Any]

    def format_reasons(self, prefix: str) -> str:
        """Return one wrapped paragraph per choice, each line starting with `prefix`."""
        return '\n'.join(
            textwrap.fill(
                f'{reason}.',
                width=98,
                initial_indent=f'{prefix}{name:<15}',
                subsequent_indent=prefix + ' ' * 15,
            )
            for name, reason in self.plan.reasons.items()
        )

    def write(self, directory: Path) -> Path:
        """Archive any earlier run in `directory`, and write the config there."""
        settings, paths = dict(self.settings), set(directory.iterdir())
        archive_previous_run(directory, {*RUN_FILES, CONFIG_FILE})
        if (start := Path(settings['load_from'])).is_absolute() and not start.exists():
            (archive,) = set(directory.iterdir()) - paths  # the start is of the archived run
            settings['load_from'] = str(archive.absolute() / start.name)
        tiling = self.plan.geometry.tiling
        arguments = dict(
            data_root=str(self.data_root),
            img_scale=tiling.input_size,
            batch_size=self.plan.schedule.batch_size,
            **(tiling.tiling or dict(tile=0)),
        )
        lines = [
            '# Chosen by `mmdefect train`. To repeat the run, give this file as its config.',
            self.format_reasons('#   '),
            f"_base_ = 'mmdefect::{pretrained.NAME}.py'\n",
            'from mmdefect.config import retarget\n',
            'retarget(\n    _base_,',
            *(f'    {name}={value!r},' for name, value in arguments.items()),
            ')\n',
            Config(settings).pretty_text,
        ]
        with atomic_write(path := directory / CONFIG_FILE) as file:
            file.write('\n'.join(lines).encode())
        return path


def record_epoch_batches(path: Path, epoch_batches: list[int]) -> None:
    """Replace the time limit in the config file `path` with the batches that it allowed."""
    statement = f'train_cfg.update(minutes=None, epoch_batches={epoch_batches})'
    lines = [
        '\n# The batches of each epoch. With `--minutes`, the clock ends the epochs again.',
        textwrap.fill(statement, width=98, subsequent_indent='    '),
    ]
    content, addition = path.read_bytes(), '\n'.join([*lines, '']).encode()
    if not content.endswith(addition):
        with atomic_write(path) as file:
            file.write(content + addition)


def choose_config(
    data_root: Path,
    overrides: Overrides,
    minutes: float,
    start_time: float,
    device: str,
    load_from: str | Path | None,
    seed: int | None,
    cfg_options: dict[str, Any] | None,
) -> AutomaticConfig:
    """Plan a run that ends `minutes` after the `time.monotonic` value `start_time`."""
    train = read_labelled_split(get_annotation_path(data_root, 'train'))
    val = read_labelled_split(get_annotation_path(data_root, 'val'), train.classes)
    cfg, device_type = load_config(pretrained.NAME, cfg_options), select_device(device)
    initial, model_settings = _read_initial_model(cfg, load_from)
    if model_settings:
        cfg.model = model_settings
    pixel_rate = STEP_TIME_FRACTION * measure_pixel_rate(cfg, device_type)
    decode_rate = _measure_decode_rate(data_root, train)
    seconds = max(start_time + 60 * minutes - time.monotonic(), MIN_BUDGET_SECONDS)
    free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
    cache_pixels = (CACHE_MEGABYTES * 2**20 + MAX_DISK_FRACTION * free_bytes) / 3
    budget = Budget(seconds, pixel_rate, decode_rate, device_type == 'cuda', cache_pixels)
    plan = plan_training(train, val, initial, budget, overrides)

    settings = _build_settings(plan, None if overrides.epochs else minutes, train, val)
    is_file = load_from and Path(load_from).expanduser().is_file()
    settings['load_from'] = str(
        Path(initial.name).expanduser().absolute() if is_file else initial.name
    )
    model = (
        f'that of {pretrained.NAME}; it is the one with pretrained weights, and is fast on a CPU'
    )
    if model_settings:
        settings['model'] = dict(model_settings, _delete_=True)
        model = 'that of `load_from`, so that all its weights apply'
    if cfg.get('custom_hooks'):
        settings['custom_hooks'] = []  # those of pretraining, such as distillation
    if seed is not None:
        settings['randomness'] = dict(seed=seed)
    merged = Config(settings)
    merged.merge_from_dict(cfg_options or {})
    plan = replace(plan, reasons={'Model': model} | plan.reasons)
    return AutomaticConfig(plan, data_root.absolute(), merged.to_dict())


def _read_initial_model(
    cfg: Config, load_from: str | Path | None
) -> tuple[InitialModel, dict | None]:
    """Also return the `model` settings of `load_from`, if its network is not that of `cfg`."""
    name = str(load_from or pretrained.NAME)
    if load_from and ('://' in name or 'mmdefect_format' not in read_weights(name)['meta']):
        raise InputError(
            f'Without a config, `load_from` must be a local mmdefect checkpoint, got {name}. '
            'Name the config of its model.'
        )
    checkpoint = read_checkpoint(Path(name).expanduser() if name.startswith('~') else name)
    meta, model_settings = checkpoint['meta'], None
    if load_from and _get_network(meta['model']) != _get_network(to_plain_data(cfg.model)):
        rebuild(checkpoint, name)  # rejects components that a checkpoint must not build
        model_settings = meta['model']
        for node in list(iter_dicts(model_settings)):
            for key in UNSAFE_KEYS:
                node.pop(key, None)
    classes = meta['dataset_meta']['classes']
    if not meta['img_scale']:  # it was not trained on a `DefectDataset`
        return InitialModel(name, classes, None, None), model_settings
    manifest = Manifest.from_checkpoint(meta)
    return InitialModel(name, classes, manifest.framing, manifest.source_size), model_settings


def _get_network(model: dict) -> tuple:
    head = dict(model.get('bbox_head', {}).get('head_module', {}), num_classes=None)
    return model.get('backbone'), model.get('neck'), head


def _measure_decode_rate(root: Path, split: StoredSplit) -> float:
    """Return the source pixels per second at which evenly spaced images are read."""
    images = split.images[:: max(len(split.images) // TIMED_IMAGE_COUNT, 1)][:TIMED_IMAGE_COUNT]
    paths = [root / 'images' / image.file_name for image in images]
    read_image(paths[0], split.white_level)  # loads the decoder
    start_time = time.perf_counter()
    shapes = stream_in_threads(lambda path: read_image(path, split.white_level).shape, paths)
    pixel_count = sum(shape[0] * shape[1] for shape in shapes)
    return pixel_count / (time.perf_counter() - start_time)


def _build_settings(
    plan: TrainingPlan, minutes: float | None, train: StoredSplit, val: StoredSplit
) -> dict[str, Any]:
    schedule, augmentation = plan.schedule, plan.augmentation
    pipeline = [
        dict(
            type='MosaicAffine',
            mosaic_prob=0.25 if augmentation.uses_mosaic else 0.0,
            zoom=0.25 if augmentation.is_strong else 0.15,
            flip_probs=(0.5, 0.5),
            still_share=0.15,
        ),
        *[dict(type='RandomTranspose', prob=0.4)] * augmentation.uses_transposition,
        dict(type='HSVJitter', hue=0.0, saturation=0.0, value=0.3),
        dict(type='ContrastJitter'),
    ]
    dataset: dict[str, Any] = dict(pipeline=pipeline)
    sampler: dict[str, Any] = dict(type='BalancedSampler')
    loop: dict[str, Any] = dict(
        _delete_=True,
        type='EpochBasedTrainLoop',
        max_epochs=schedule.max_epochs,
        val_begin=schedule.val_begin,
        val_interval=schedule.val_interval,
    )
    settings = dict(
        train_cfg=loop,
        train_dataloader=dict(dataset=dataset, sampler=sampler),
        optim_wrapper=dict(optimizer=dict(type='MuonAdamW', lr=plan.learning_rate)),
        auto_scale_lr=dict(base_batch_size=schedule.batch_size),
        default_hooks=dict(
            param_scheduler=dict(warmup_iters=schedule.warmup_steps),
            averaging=dict(
                ramp_steps=min(schedule.step_count // RAMPS_PER_RUN + 1, MAX_RAMP_STEPS)
            ),
        ),
    )
    if minutes:
        loop.update(type='TimedTrainLoop', minutes=minutes)
        sampler['samples_per_epoch'] = schedule.samples_per_epoch
    if plan.geometry.crop_size:
        dataset['crop_size'] = plan.geometry.crop_size
    if schedule.train_image_count < len(train.images):
        dataset['max_images'] = schedule.train_image_count
    if schedule.val_image_count < len(val.images):
        settings['val_dataloader'] = dict(dataset=dict(max_images=schedule.val_image_count))
    return settings
