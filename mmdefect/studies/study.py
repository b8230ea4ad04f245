"""Run a study, as `mmdefect study` does."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from mmengine import Config

from mmdefect.data.store import SPLITS, get_annotation_path, read_labelled_split
from mmdefect.engine.config_loading import format_size, read_settings
from mmdefect.studies import plan
from mmdefect.studies.estimate import estimate_rows
from mmdefect.studies.folds import Fold, make_folds, write_folds
from mmdefect.studies.grid import expand_grid
from mmdefect.studies.leaks import require_unseen_images
from mmdefect.studies.plan import Row
from mmdefect.studies.results import ResultCollector
from mmdefect.studies.runs import execute_runs, get_job_environment, read_finished_runs
from mmdefect.studies.schema import read_runs
from mmdefect.studies.tables import StudyDescription, write_tables
from mmdefect.studies.trials import read_fold_trials, read_split_trials
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import format_count, format_list
from mmdefect.utils.parallel import get_cpu_count

logger = logging.getLogger(__name__)


@dataclass
class StudyResult:
    """A study's scores and tables. After a dry run, `scores` is empty and `markdown` None."""

    path_stem: Path  # of the .md, .csv, .tex, .png and .json files
    estimated_seconds: float = 0.0  # for the runs that were pending
    failures: dict[str, str] = field(default_factory=dict)  # row, or run -> error
    scores: dict[str, list[dict]] = field(default_factory=dict)  # row -> metrics of each run
    markdown: str | None = None

    def _repr_markdown_(self) -> str | None:
        return self.markdown


def study(
    configs: Sequence[str],
    *,
    seeds: int | None = None,
    folds: int | None = None,
    first_folds: int | None = None,
    export_folds: str | Path | None = None,
    data: str | Path | None = None,
    epochs: int | None = None,
    img_size: int | None = None,
    batch_size: int | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    grid: Mapping[str, Sequence] | None = None,
    load_from: str | Path | None = None,
    recipe: str | None = None,
    wiring: str = 'described',
    split: Literal['val', 'test'] = 'test',
    only: Sequence[str] = (),
    predictions: Sequence[tuple[str, Path]] = (),
    shard: tuple[int, int] | None = None,
    jobs: int = 1,
    output_directory: str | Path = 'work_dirs/studies',
    work_dir: str | Path = 'work_dirs/studies/runs',
    device: str = 'auto',
    dry_run: bool = False,
    tables_only: bool = False,
) -> StudyResult:
    """Train and score each row with each seed and fold, and rewrite the tables after every run.

    A failed run is logged, listed in the result's `failures`, and does not stop the others.

    Args:
        configs: One study file, or configs of which the first is the baseline.
        seeds: Runs per row and fold; by default 3, or 1 with `folds`.
        folds: Cross-validate on this many folds of all splits' images, in paired runs.
        first_folds: Train on only this many of the folds.
        export_folds: Only write each fold as a dataset in this directory, for another tool.
        cfg_options: Values by dotted config key, for every row.
        grid: Lists of values by dotted config key. Each config gets a row per combination.
        load_from: The initial weights of every row.
        shard: A zero-based index and the shard count; by default from the Slurm job array.
        jobs: The number of concurrent runs. They share `device` and divide the CPU cores.
        tables_only: Train nothing, and write the tables of the finished runs.

    Example:
        >>> import mmdefect
        >>> result = mmdefect.study(['steel_quick'], img_size=64, epochs=1, dry_run=True)
        >>> result.estimated_seconds > 0, result.failures
        (True, {})
    """
    seeds = (1 if folds else 3) if seeds is None else seeds
    if min(seeds, jobs) < 1:
        raise InputError(f'`seeds` and `jobs` must be at least 1, got {seeds} and {jobs}.')
    _validate_fold_options(folds, first_folds, export_folds, split)
    output_directory, work_dir = Path(output_directory), Path(work_dir)
    name, title, rows = plan.read_study(configs)
    cfg_options = dict(cfg_options or {}) | (dict(load_from=str(load_from)) if load_from else {})
    rows = expand_grid(rows, grid or {}, cfg_options)
    rows += [Row(x) for x in dict(predictions) if x not in {row.name for row in rows}]
    overrides = dict(data_root=data, max_epochs=epochs, img_scale=img_size, batch_size=batch_size)
    cfgs = plan.load_rows(rows, wiring, recipe, **overrides)
    if unknown := set(only) - cfgs.keys():
        raise InputError(
            f'`only` names {format_list(unknown)}; the rows are {format_list(cfgs, 20)}.'
        )
    root = Path(data or plan.get_data_root(list(cfgs.values())))
    result = StudyResult(output_directory / (name if wiring == 'described' else f'{name}_{wiring}'))
    all_folds = make_folds(root, folds) if folds else []
    if export_folds:
        paths = write_folds(all_folds[:first_folds], root, Path(export_folds))
        logger.info('Wrote %s. The test split of each is the scored fold.', format_list(paths))
        return result
    files: dict[str, list[Path]] = {}
    for row, path in predictions:
        if row in cfgs:
            raise InputError(f'The row {row} has a config. Give its `predictions` another name.')
        files.setdefault(row, []).append(Path(path))
    if folds:
        training = min((fold.train for fold in all_folds), key=lambda x: len(x.images))
        _require_trainable_folds(cfgs, root, all_folds, len(training.images))
        external = {row: read_fold_trials(paths, all_folds) for row, paths in files.items()}
        method = f'COCO AP of the last epoch, in {folds}-fold cross-validation on {root.name}'
    else:
        splits = {x: read_labelled_split(get_annotation_path(root, x)) for x in SPLITS}
        training, method = splits['train'], f'COCO AP on the {split} split of {root.name}'
        external = {row: read_split_trials(paths, splits[split]) for row, paths in files.items()}
    method += f'; {_describe_training(cfgs, recipe, cfg_options)}'
    row_epochs = {
        x: read_settings(cfg, 'train_dataloader')['max_epochs'] for x, cfg in cfgs.items()
    }
    description = StudyDescription(title, method, rows, training.classes, row_epochs, folds)
    collector = ResultCollector(Path(f'{result.path_stem}.json'), work_dir, split)
    if collector.path.exists():
        read_runs(collector.path)  # reject a damaged or foreign file before training

    dataset_hash, finished = plan.hash_dataset(root), read_finished_runs(output_directory, work_dir)
    started = (path.parent.name[-plan.KEY_LENGTH :] for path in work_dir.glob('*/last.pth'))
    runs = plan.plan_runs(rows, cfgs, dataset_hash, seeds, all_folds, {*finished, *started})
    if grid and len({run.key for run in runs}) < len(runs):
        raise InputError('Some `grid` rows are identical. Does another argument override its keys?')
    lock = FileLock(work_dir / '.tables.lock')  # shards write the same files

    def update_tables() -> None:
        output_directory.mkdir(parents=True, exist_ok=True)
        with lock:
            trials = collector.collect_trials(rows, runs, external)
            result.scores = {row: [x.metrics for x in trials[row].values()] for row in trials}
            result.markdown = write_tables(result.path_stem, description, trials)

    if tables_only and not dry_run:
        if not (external or any(run.key in finished for run in runs)):
            raise InputError(
                f'No run of these settings is in {output_directory} or {work_dir}. Repeat the '
                'arguments that they were trained with, or leave out `tables_only`.'
            )
        work_dir.mkdir(parents=True, exist_ok=True)
        update_tables()
        return result
    index, count = shard or _get_slurm_shard()
    selected = [x for x in runs if not (x.fold and first_folds) or x.fold.index < first_folds]
    selected = list({x.key: x for x in selected if not only or x.row in only}.values())[
        index::count
    ]
    pending = [run for run in selected if run.key not in finished]
    jobs = max(min(jobs, len(pending)), 1)
    _estimate_time(result, pending, len(training.images), device, jobs)
    minutes = result.estimated_seconds / 60
    logger.info(
        '%d of %d runs are done. The rest will take about %s.',
        len(selected) - len(pending),
        len(selected),
        f'{math.ceil(minutes)} min' if minutes < 120 else f'{minutes / 60:.1f} h',
    )
    if dry_run:
        return result
    work_dir.mkdir(parents=True, exist_ok=True)
    pending = [run for run in pending if run.row not in result.failures]
    fold_roots = []
    if folds and pending:
        name = f'{dataset_hash[: plan.KEY_LENGTH]}_{all_folds[0].digest[: plan.KEY_LENGTH]}'
        with lock:
            fold_roots = write_folds(all_folds, root, work_dir / 'folds' / name)
    with closing(execute_runs(pending, work_dir, device, jobs, fold_roots)) as outcomes:
        for run, error in outcomes:
            if error:
                result.failures[run.label] = error
                logger.warning('%s failed: %s', run.label, error)
            update_tables()
    if not pending:
        update_tables()
    return result


def _validate_fold_options(
    folds: int | None, first_folds: int | None, export_folds: object, split: str
) -> None:
    if folds is None:
        if first_folds is not None or export_folds:
            raise InputError('`first_folds` and `export_folds` need `folds`.')
    elif folds < 2:
        raise InputError(f'`folds` must be at least 2, got {folds}.')
    elif first_folds is not None and not 1 <= first_folds <= folds:
        raise InputError(f'`first_folds` must be from 1 to {folds}, got {first_folds}.')
    elif split != 'test':
        raise InputError('`folds` scores the images of every split. Leave out `split`.')


def _require_trainable_folds(
    cfgs: Mapping[str, Config], root: Path, folds: Sequence[Fold], image_count: int
) -> None:
    checkpoints = {cfg.load_from for cfg in cfgs.values() if cfg.get('load_from')}
    require_unseen_images(sorted(checkpoints), root, folds)
    for row, cfg in cfgs.items():
        loader = cfg.train_dataloader
        if loader.get('drop_last') and loader.batch_size > image_count:
            raise InputError(
                f'{row} trains only on full batches of {loader.batch_size}, but a fold has '
                f'{image_count} training images. Lower `batch_size`.'
            )


def _describe_training(
    cfgs: Mapping[str, Config], recipe: str | None, cfg_options: Mapping[str, Any]
) -> str:
    schedules = {
        f'{format_count(x["max_epochs"], "epoch")} at {format_size(x["img_scale"])}'
        for x in (read_settings(cfg, 'train_dataloader') for cfg in cfgs.values())
    }
    text = ' or '.join(sorted(schedules))
    text += f', with the recipe of {Path(recipe).stem}.' if recipe else '.'
    if cfg_options:
        text += f' Every row has {format_list((f"{k}={x}" for k, x in cfg_options.items()), 20)}.'
    return text


def _get_slurm_shard() -> tuple[int, int]:
    defaults = dict(ID=0, MIN=0, STEP=1, COUNT=1)
    task, first, step, count = (
        int(os.getenv(f'SLURM_ARRAY_TASK_{x}', y)) for x, y in defaults.items()
    )
    if (task - first) // step >= count:
        raise InputError('The job array indices are not evenly spaced. Give each job a `shard`.')
    return (task - first) // step, count


def _estimate_time(
    result: StudyResult, runs: Sequence[plan.Run], image_count: int, device: str, jobs: int
) -> None:
    """Add the duration of `runs`, and the rows that cannot be trained, to `result`."""
    cfgs = {run.row: run.cfg for run in runs}
    estimates = estimate_rows(cfgs, image_count, device, get_job_environment(jobs)) if cfgs else {}
    for row, estimate in estimates.items():
        if isinstance(estimate, str):
            result.failures[row] = estimate
            logger.warning('%s cannot be trained: %s', row, estimate)
        else:
            run_count = sum(run.row == row for run in runs)
            result.estimated_seconds += estimate * run_count / min(jobs, get_cpu_count())
