"""Execute a study's runs in subprocesses, and read the finished ones."""

import csv
import json
import logging
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import IO

import torch
from mmengine import Config

from mmdefect import __version__
from mmdefect.studies.plan import NON_RECIPE_KEYS, Run
from mmdefect.studies.schema import PREDICTIONS, RESULT, RunResult, read_runs, write_runs
from mmdefect.utils.errors import RunError
from mmdefect.utils.parallel import get_cpu_count

logger = logging.getLogger(__name__)

CONFIG, LOG = 'config.py', 'output.log'
POLL_SECONDS = 0.1
MAX_NAME_LENGTH = 48


def read_finished_runs(output_directory: Path, work_dir: Path) -> dict[str, RunResult]:
    """Read the runs of every study in `output_directory` and every run in `work_dir`, by key."""
    paths = [*output_directory.glob('*.json'), *work_dir.glob(f'*/{RESULT}')]
    return {
        key: run
        for path in paths
        for key, run in read_runs(path, skip_foreign=True).items()
        if 'fold' not in run or find_predictions(key, output_directory, work_dir)
    }


def get_predictions_path(key: str, output_directory: Path) -> Path:
    return output_directory / 'predictions' / f'{key}.npz'


def find_predictions(key: str, output_directory: Path, work_dir: Path) -> Path | None:
    path = get_predictions_path(key, output_directory)
    return path if path.is_file() else min(work_dir.glob(f'*{key}/{PREDICTIONS}'), default=None)


def get_run_directory(run: Run, work_dir: Path) -> Path:
    """Return the existing directory whose name ends in the run's key, or else a readable one."""
    row = re.sub(r'[^\w.]+', '-', run.row)[:MAX_NAME_LENGTH].strip('-.')
    row += f'_fold{run.fold.index + 1}' if run.fold else ''
    return min(work_dir.glob(f'*{run.key}'), default=work_dir / f'{row}_seed{run.seed}_{run.key}')


def get_job_environment(jobs: int) -> dict[str, str]:
    """Divide PyTorch's threads, and the cores that size the thread pools, among `jobs`."""
    if jobs == 1:
        return dict(os.environ)
    cpu_count = max(get_cpu_count() // jobs, 1)
    thread_count = max(min(torch.get_num_threads() // jobs, cpu_count), 1)
    return dict(os.environ, OMP_NUM_THREADS=str(thread_count), PYTHON_CPU_COUNT=str(cpu_count))


def execute_runs(
    runs: Sequence[Run], work_dir: Path, device: str, jobs: int, fold_roots: Sequence[Path] = ()
) -> Generator[tuple[Run, str | None]]:
    """Yield each run as it ends, with its error. Closing the generator terminates the rest."""
    cancelled, pool = threading.Event(), ThreadPoolExecutor(jobs)
    for run in runs:  # in this thread: yapf, which formats configs, is not thread-safe
        (directory := get_run_directory(run, work_dir)).mkdir(parents=True, exist_ok=True)
        cfg = Config({key: x for key, x in run.cfg.items() if key not in NON_RECIPE_KEYS})
        cfg.dump(str(directory / CONFIG))

    def execute(position: int, run: Run) -> tuple[Run, str | None]:
        directory = get_run_directory(run, work_dir)
        logger.info(f'Run {position} of {len(runs)}: {run.label}, in {directory}')
        try:
            if run.fold:
                _train_on_fold(run, directory, device, jobs, cancelled, fold_roots[run.fold.index])
            else:
                _train_and_test(run, directory, device, jobs, cancelled)
        except RunError as error:
            return run, str(error)
        return run, None

    try:
        for future in as_completed([pool.submit(execute, *x) for x in enumerate(runs, 1)]):
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        cancelled.set()
        pool.shutdown()


def _run_module(
    argv: Sequence[object],
    directory: Path,
    jobs: int,
    cancelled: threading.Event,
    stdin: IO[bytes] | None = None,
) -> None:
    """Run `python -m ARGV`, so that a crash ends only this run."""
    command, env = [sys.executable, '-m', *map(str, argv)], get_job_environment(jobs)
    with (directory / LOG).open('ab') as log:
        stderr = log if jobs > 1 else None  # concurrent progress bars would overlap
        process = subprocess.Popen(command, stdin=stdin, stdout=log, stderr=stderr, env=env)
    while process.poll() is None:
        if cancelled.wait(POLL_SECONDS):
            process.terminate()  # checkpoints are written atomically
            process.wait()
    if status := process.returncode:
        raise RunError(f'`{" ".join(command[2:4])}` exited with status {status}; see {log.name}')


def _train_on_fold(
    run: Run, directory: Path, device: str, jobs: int, cancelled: threading.Event, fold_root: Path
) -> None:
    with tempfile.TemporaryFile() as arguments:
        pickle.dump((run, fold_root, directory, device), arguments)
        arguments.seek(0)
        _run_module(['mmdefect.studies.fold_run'], directory, jobs, cancelled, arguments)


def _train_and_test(
    run: Run, directory: Path, device: str, jobs: int, cancelled: threading.Event
) -> None:
    """Train or resume, then score the best epoch on the validation and test splits."""

    def run_command(*argv: object) -> None:
        _run_module(['mmdefect', *argv, '--device', device], directory, jobs, cancelled)

    def test_split(split: str) -> dict[str, float]:
        flags = '--split', split, '--work-dir', directory / split
        run_command('test', directory / CONFIG, directory / 'best.pth', *flags)
        metrics = json.loads((directory / split / 'metrics.json').read_bytes())
        return {key: x for key, x in metrics.items() if isinstance(x, int | float)}

    def read_pr_curve(split: str) -> list[float]:
        with (directory / split / 'pr_curve.csv').open(encoding='utf-8-sig', newline='') as file:
            return [round(float(row[-1]), 4) for row in list(csv.reader(file))[1:]]

    flags = '--work-dir', directory, '--seed', run.seed, '--resume'
    run_command('train', directory / CONFIG, *flags)
    result = RunResult(
        seed=run.seed, mmdefect_version=__version__, val=test_split('val'), test=test_split('test')
    )
    result['pr_curves'] = {split: read_pr_curve(split) for split in ('val', 'test')}
    write_runs(directory / RESULT, {run.key: result})
