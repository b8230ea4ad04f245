"""Train on one fold without validation, and score the last epoch's weights on the rest."""

import json
import pickle
import sys
import time
from pathlib import Path
from typing import Any

from filelock import FileLock
from mmengine import Config
from mmengine.runner import Runner
from mmengine.utils import import_modules_from_strings
from mmyolo.registry import HOOKS, RUNNERS
from torch import nn

from mmdefect import __version__
from mmdefect.config import retarget
from mmdefect.engine.checkpoint import read_checkpoint
from mmdefect.engine.config_adapter import get_adapter
from mmdefect.engine.hooks.checkpoint import BEST, LAST, BestAndLastHook
from mmdefect.engine.runner import DefectRunner
from mmdefect.engine.runner_setup import build_runner
from mmdefect.engine.unwrap import unwrap_model
from mmdefect.evaluation.assessment import compute_all_metrics
from mmdefect.evaluation.results import group_by_image, to_split_results
from mmdefect.models.cost import compute_model_cost
from mmdefect.models.detectors.base import DecodingDetector
from mmdefect.studies.pairing import build_paired_model
from mmdefect.studies.plan import Run
from mmdefect.studies.predictions import read_predictions, truncate_rankings, write_predictions
from mmdefect.studies.schema import PREDICTIONS, RESULT, FoldRecord, RunResult, write_runs
from mmdefect.utils.errors import InputError, RunError

CHECKPOINT_SECONDS = 300


@RUNNERS.register_module()
class PairedRunner(DefectRunner):
    """Initializes on the CPU, with weights that depend only on the seed and each layer's name."""

    def build_model(self, model: Any) -> nn.Module:
        build_model = super().build_model
        return build_paired_model(lambda: build_model(model), self.seed)

    def _init_model_weights(self) -> None:
        """`build_model` has done this."""


@HOOKS.register_module()
class TimedCheckpointHook(BestAndLastHook):
    """Save `last.pth` every `CHECKPOINT_SECONDS`, and the final weights as `best.pth`."""

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        self.save_time = time.monotonic()

    def before_train_epoch(self, runner: Runner) -> None:
        if time.monotonic() - self.save_time > CHECKPOINT_SECONDS:
            super().before_train_epoch(runner)
            self.save_time = time.monotonic()

    def after_train(self, runner: Runner) -> None:
        self.save_checkpoint(runner, self.work_directory / BEST)
        self.wait_for_writes()


def build_fold_config(run: Run, fold_root: Path, directory: Path) -> Config:
    # Formatting the config for the logs would take seconds.
    cfg = Config(run.cfg.to_dict(), filename=run.cfg.filename, format_python_code=False)
    retarget(cfg, data_root=fold_root)
    cfg.train_dataloader.dataset.split, cfg.test_dataloader.dataset.split = 'train', 'test'
    cfg.test_dataloader.dataset.pop('indices', None)  # every image of the fold is scored
    adapter = get_adapter(cfg, 'train_dataloader')
    adapter.override()
    adapter.prepare_training()
    cfg.update(val_dataloader=None, val_cfg=None, val_evaluator=None, runner_type='PairedRunner')
    cfg.update(work_dir=str(directory), resume=(directory / LAST).is_file())
    if cfg.resume:
        cfg.load_from = str(directory / LAST)
    cfg.merge_from_dict({'randomness.seed': run.seed})
    cfg.default_hooks.checkpoint = dict(type='TimedCheckpointHook')
    prefix = str(directory / 'predictions')
    cfg.test_evaluator = dict(type='DefectCocoMetric', format_only=True, outfile_prefix=prefix)
    return cfg


def train_and_score(run: Run, fold_root: Path, directory: Path, device: str) -> RunResult:
    """Train or resume `run` on the dataset that `write_fold` wrote, and store its result."""
    assert run.fold is not None
    import_modules_from_strings(**run.cfg.get('custom_imports', dict(imports=[])))
    fold, cfg = run.fold, build_fold_config(run, fold_root, directory)
    runner = build_runner(cfg, device, 'none')
    runner.train()
    model = unwrap_model(runner.model)
    model.load_state_dict(read_checkpoint(directory / BEST)['state_dict'])  # the averaged weights
    runner._has_loaded = True
    runner.test()
    results_path = directory / 'predictions.bbox.json'
    detections = group_by_image(fold.test, json.loads(results_path.read_bytes()))
    write_predictions(directory / PREDICTIONS, truncate_rankings(detections, fold.test))
    stored = to_split_results(fold.test, read_predictions(directory / PREDICTIONS))
    metrics = compute_all_metrics(fold.test, stored)[0]
    metrics['model/parameters'] = sum(parameter.numel() for parameter in model.parameters())
    if isinstance(model, DecodingDetector):
        cost = compute_model_cost(model, cfg.test_dataloader.dataset.img_scale)
        metrics['model/gflops'] = cost['gflops']
    result = RunResult(
        seed=run.seed,
        mmdefect_version=__version__,
        fold=FoldRecord(index=fold.index, count=fold.count, digest=fold.digest),
        test={key: x for key, x in metrics.items() if isinstance(x, int | float)},
    )
    write_runs(directory / RESULT, {run.key: result})
    for path in (results_path, directory / LAST):
        path.unlink(missing_ok=True)
    return result


def main() -> None:
    """Take the pickled arguments of `train_and_score` from the study, on standard input."""
    run, fold_root, directory, device = pickle.load(sys.stdin.buffer)
    try:
        with FileLock(directory / '.lock'):  # another study may share this run
            if not all((directory / name).is_file() for name in (RESULT, PREDICTIONS)):
                train_and_score(run, fold_root, directory, device)
    except (InputError, RunError) as error:
        sys.exit(f'error: {error}')
    except KeyboardInterrupt:  # the study reports it
        sys.exit(1)


if __name__ == '__main__':
    main()
