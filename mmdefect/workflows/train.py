"""Start, resume or fine-tune a run."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from mmengine import Config
from mmengine.dist import master_only
from mmengine.runner import Runner

from mmdefect.compat.distributed import get_launched_rank
from mmdefect.config import require_positive
from mmdefect.data.audit.sizes import find_undersized_classes
from mmdefect.engine.checkpoint import read_checkpoint
from mmdefect.engine.config_adapter import ConfigAdapter, get_adapter, read_settings
from mmdefect.engine.config_loading import config_errors, load_config, require_options
from mmdefect.engine.fine_tuning import find_weights
from mmdefect.engine.hooks.checkpoint import BEST, CURVES, LAST
from mmdefect.engine.runner_setup import build_runner, resolve_launcher
from mmdefect.engine.timed_loop import TimedTrainLoop
from mmdefect.engine.training_result import TrainingResult
from mmdefect.engine.unwrap import (
    find_defect_dataset,
    get_batch_size,
    get_compute_dtype,
    unwrap_model,
)
from mmdefect.planning.plan import Overrides
from mmdefect.utils.errors import InputError, RunError
from mmdefect.utils.messages import format_count, format_list
from mmdefect.workflows.automatic_config import (
    CONFIG_FILE,
    DEFAULT_MINUTES,
    choose_config,
    record_epoch_batches,
)

logger = logging.getLogger(__name__)

MIN_USEFUL_STEPS = 100


def train(
    config: str | Path | None = None,
    *,
    data: str | Path | None = None,
    minutes: float | None = None,
    work_dir: str | Path | None = None,
    epochs: int | None = None,
    img_size: int | None = None,
    batch_size: int | None = None,
    tile: int | None = None,
    overlap: float | None = None,
    whole_frame: bool | None = None,
    seed: int | None = None,
    device: str = 'auto',
    resume: bool | str | Path = False,
    load_from: str | Path | None = None,
    amp: bool = False,
    auto_scale_lr: bool = False,
    cfg_options: dict[str, Any] | None = None,
    launcher: str = 'none',
    start_time: float | None = None,
) -> TrainingResult:
    """Train as `mmdefect train` does; the keyword arguments are its flags.

    Without `config`, the settings that are not given are chosen from `data` and this machine, and
    written to `auto_config.py` in the work directory. The run then ends within `minutes`, by
    default 10, of the `time.monotonic` value `start_time`, by default that of the call.

    The result is the work directory, as a `Path` that also has `best_checkpoint`,
    `last_checkpoint`, `best` and `history`.

    Example:
        >>> import mmdefect
        >>> result = mmdefect.train('steel_quick', load_from='steel_neu', epochs=1, img_size=64)
        >>> result.best_checkpoint == result / 'best.pth', result.best['epoch']
        (True, 1)
    """
    start_time = time.monotonic() if start_time is None else start_time
    _validate_arguments(minutes, epochs, batch_size, seed)
    launcher = resolve_launcher(launcher)
    if config is None:
        if launcher != 'none':
            raise InputError(
                f'`launcher` needs a config. Train briefly in one process, and use {CONFIG_FILE}.'
            )
        overrides = Overrides(img_size, tile, overlap, whole_frame, batch_size, epochs)
        return _train_automatically(
            data, work_dir, resume, overrides, load_from, minutes=minutes, start_time=start_time,
            device=device, seed=seed, cfg_options=cfg_options, amp=amp, auto_scale_lr=auto_scale_lr,
        )  # fmt: skip

    cfg = load_config(config, cfg_options)
    adapter = get_adapter(cfg, 'train_dataloader')
    directory, resume_path = _locate_run(
        work_dir,
        cfg.get('work_dir') or Path('work_dirs', Path(cfg.filename).stem),
        resume or bool(cfg.get('resume')),
    )
    if resume_path:
        _restore_run_settings(adapter, resume_path)
    if minutes is not None:
        _set_time_limit(cfg, minutes)
    if initial_weights := resume_path or load_from or cfg.get('load_from'):
        find_weights(initial_weights)  # before the images are read
        cfg.load_from = str(initial_weights)
    cfg.update(work_dir=str(directory), resume=bool(resume_path))

    tiling: dict[str, Any] = dict(tile=tile, overlap=overlap, whole_frame=whole_frame)
    adapter.override(data, img_scale=img_size, max_epochs=epochs, batch_size=batch_size, **tiling)
    if seed is not None:
        cfg.merge_from_dict({'randomness.seed': seed})
    adapter.prepare_training()
    if resume_path:
        _require_same_run(adapter, directory)
    if auto_scale_lr:
        if 'base_batch_size' not in cfg.get('auto_scale_lr', {}):
            raise InputError('`auto_scale_lr` needs auto_scale_lr.base_batch_size in the config.')
        cfg.auto_scale_lr.enable = True
    cfg.setdefault('default_hooks', {}).setdefault('guard', dict(type='GuardHook'))

    with _lock_directory(directory) if get_launched_rank(launcher) == 0 else nullcontext():
        runner = build_runner(cfg, device, launcher, amp)
        with config_errors(cfg):
            runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
            _log_summary(runner, adapter.meta.get('epoch', 0))
            _ = runner.val_loop  # builds it, so that its errors are reported as the config's
        if isinstance(loop := runner.train_loop, TimedTrainLoop):
            loop.start_time = start_time
        _run_training(runner, directory)
        if isinstance(loop, TimedTrainLoop) and loop.minutes:
            _record_timed_run(loop, Path(cfg.filename), directory)
    master_only(logger.info)(
        f'Finished. Best weights: {directory / BEST}; curves: {directory / CURVES}'
    )
    return TrainingResult(directory)


def _validate_arguments(
    minutes: float | None, epochs: int | None, batch_size: int | None, seed: int | None
) -> None:
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f'`minutes` must be a number above 0, got {minutes}.')
    if minutes is not None and epochs is not None:
        raise InputError('`minutes` and `epochs` both set the length of the run. Give only one.')
    for name, value in dict(epochs=epochs, batch_size=batch_size).items():
        if value is not None:
            require_positive(f'`{name}`', value)
    if seed is not None and not 0 <= seed < 2**32:
        raise InputError(f'`seed` must be from 0 to {2**32 - 1}, got {seed}.')


def _train_automatically(
    data: str | Path | None,
    work_dir: str | Path | None,
    resume: bool | str | Path,
    overrides: Overrides,
    load_from: str | Path | None,
    **options: Any,
) -> TrainingResult:
    """Write a config or find that of the resumed run, and call `train` with it and `options`."""
    default_directory = Path('work_dirs', Path(data or '').absolute().name)
    directory, resume_path = _locate_run(work_dir, default_directory, resume)
    if resume_path and (data or work_dir or resume is not True):  # otherwise no run is named
        config_name = read_checkpoint(resume_path)['meta']['config_name']
        if config_name != CONFIG_FILE:
            raise InputError(f'The run in {directory} began with {config_name}. Name that config.')
        path = directory / CONFIG_FILE
        return train(path, data=data, resume=resume_path, **asdict(overrides), **options)
    if data is None:
        raise InputError('Give `data`, a directory that `mmdefect data import` wrote, or a config.')

    automatic = choose_config(
        Path(data), overrides, options.pop('minutes') or DEFAULT_MINUTES, options['start_time'],
        options['device'], load_from, options.pop('seed'), options.pop('cfg_options'),
    )  # fmt: skip
    with _lock_directory(directory):
        path = automatic.write(directory)
        logger.info(f'Chose these settings, and wrote {path}:\n{automatic.format_reasons("  ")}')
        return train(path, work_dir=directory, **options)


@master_only
def _record_timed_run(loop: TimedTrainLoop, config_path: Path, directory: Path) -> None:
    """Make the run's own automatic config repeat it, and warn if the time was insufficient."""
    if config_path.resolve() == (directory / CONFIG_FILE).resolve():
        record_epoch_batches(config_path, loop.epoch_batches)
    if not loop.step_durations:  # the run had already finished
        return
    if (excess_seconds := loop.elapsed_seconds - loop.limit_seconds) > 0:
        logger.warning(
            f'The run took {math.ceil(excess_seconds)} s more than `minutes`: starting, reading '
            'the images and the last validation cannot be shortened.'
        )
    if loop.iter < MIN_USEFUL_STEPS:
        logger.warning(
            f'Only {format_count(loop.iter, "step")} fitted into the time, which is too few to '
            'learn new defects. Raise `minutes`.'
        )


def _locate_run(
    work_dir: str | Path | None, default_directory: str | Path, resume: bool | str | Path
) -> tuple[Path, Path | None]:
    """Return the work directory, and the checkpoint to resume from, if any."""
    if isinstance(resume, bool):
        directory = Path(work_dir or default_directory)
        # Without a checkpoint, a resume starts the run, so that one command serves a requeued job.
        return directory, directory / LAST if resume and (directory / LAST).is_file() else None
    directory = Path(resume).parent
    if work_dir and Path(work_dir).resolve() != directory.resolve():
        raise InputError(
            f'A run resumes in its own directory. Copy {directory} to {work_dir} and resume there, '
            'or leave out `work_dir`.'
        )
    return directory, Path(resume)


def _restore_run_settings(adapter: ConfigAdapter, path: Path) -> None:
    """Restore the settings of the resumed run, so that the caller need not repeat them."""
    checkpoint = read_checkpoint(path)
    meta = checkpoint['meta']
    if 'optimizer' not in checkpoint:
        raise InputError(f'{path} holds only weights. Resume from {LAST}, or use `load_from`.')
    require_options(adapter.cfg, meta, path)
    adapter.cfg.merge_from_dict({'randomness.seed': meta['seed']})
    adapter.restore(meta)
    if minutes := checkpoint.get('message_hub', {}).get('runtime_info', {}).get('minutes'):
        _set_time_limit(adapter.cfg, minutes)


def _set_time_limit(cfg: Config, minutes: float) -> None:
    if (cfg.get('train_cfg') or {}).get('type') != TimedTrainLoop.__name__:
        raise InputError(
            f'{cfg.filename} sets the length of the run in epochs, so `minutes` does not apply. '
            'Use `epochs`, or start a run without a config.'
        )
    cfg.train_cfg.update(minutes=minutes, epoch_batches=None)


def _require_same_run(adapter: ConfigAdapter, directory: Path) -> None:
    settings = read_settings(adapter.cfg, 'train_dataloader')
    settings.update(seed=adapter.cfg.randomness.seed, tiling=adapter.tiling)
    for name in ('img_scale', 'batch_size', 'seed', 'tiling'):
        if settings[name] not in (None, expected := adapter.meta[name]):
            raise InputError(
                f'The run in {directory} began with {name} {expected}, not {settings[name]}. '
                'Resume with that, or start a new run from its weights with `load_from`.'
            )


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """The same thread may enter this again for the same directory."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(directory.resolve() / '.lock', timeout=0, is_singleton=True):
            yield
    except Timeout:
        raise InputError(
            f'Another run is training in {directory}. Use another `work_dir`.'
        ) from None


@master_only
def _log_summary(runner: Runner, completed_epochs: int) -> None:
    model, dataset = unwrap_model(runner.model), runner.train_dataloader.dataset
    defect_dataset = find_defect_dataset(dataset)
    size = defect_dataset.framing if defect_dataset else 'the configured size'
    dtype = str(get_compute_dtype(model)).removeprefix('torch.')
    start = f'resuming after epoch {completed_epochs}' if completed_epochs else 'from the beginning'
    logger.info(
        f'Training {sum(p.numel() for p in model.parameters()):,} parameters on '
        f'{format_count(len(dataset), "image")} of '
        f'{format_count(len(dataset.metainfo["classes"]), "class")}: '
        f'{format_count(runner.max_epochs, "epoch")} {start}, {size}, '
        f'batch {get_batch_size(runner.train_dataloader)}, '
        f'{model.data_preprocessor.device} in {dtype}.\nLog: {runner.log_dir}'
    )
    is_planned = Path(runner.cfg.filename).name == CONFIG_FILE  # its reasons give this fraction
    if (
        defect_dataset
        and not is_planned
        and (undersized := find_undersized_classes(defect_dataset.stored, defect_dataset.framing))
    ):
        fractions = format_list(
            f'{fraction:.0%} of {name}' for name, fraction in undersized.items()
        )
        logger.warning(
            f'At {size}, {fractions} are too small to learn. Raise `img_size`, use '
            '`tile`, or leave out the config to have them chosen.'
        )


def _run_training(runner: Runner, directory: Path) -> None:
    """Train; on an early stop, name the checkpoint that was kept."""
    try:
        runner.train()
    except (KeyboardInterrupt, RunError, OSError, torch.OutOfMemoryError) as error:
        runner.call_hook('after_run')
        recovery_hint = 'No epoch was saved.'
        if runner.iter > 0 and (directory / LAST).is_file():
            recovery_hint = (
                f'{directory / LAST} holds the last good epoch; to continue, rerun with `resume`.'
            )
        if isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt(f'Interrupted. {recovery_hint}') from error
        if isinstance(error, torch.OutOfMemoryError):
            raise RunError(
                f'The GPU is out of memory. Lower `batch_size` or `img_size`. {recovery_hint}'
            ) from error
        raise RunError(f'{str(error).rstrip(".")}. {recovery_hint}') from error
