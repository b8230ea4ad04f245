"""MMEngine's `CheckpointHook` with atomic, plain-data files, plus `best.pth` and `last.pth`."""

import re
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process, master_only
from mmengine.hooks import CheckpointHook
from mmengine.runner import IterBasedTrainLoop, Runner
from mmyolo.registry import HOOKS

from mmdefect.engine.checkpoint import to_plain_data, write_checkpoint
from mmdefect.engine.checkpoint_meta import build_meta, build_provenance
from mmdefect.engine.curves import plot_curves
from mmdefect.engine.timed_loop import count_epoch_batches
from mmdefect.engine.unwrap import unwrap_model
from mmdefect.evaluation.curves import CURVE_FILES
from mmdefect.evaluation.summary import METRICS, PREDICTIONS, REPORT
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import archive_previous_run, atomic_write

BEST, LAST, CURVES, POINTER = 'best.pth', 'last.pth', 'curves.png', 'last_checkpoint'
RUN_FILES = (
    LAST, BEST, CURVES, POINTER,
    *(
        name.replace('.', f'{suffix}.')
        for name in (METRICS, PREDICTIONS, REPORT, *CURVE_FILES)
        for suffix in ('', '-test', '-val')
    ),
)  # fmt: skip
FITNESS = {'coco/bbox_mAP_50': 0.1, 'coco/bbox_mAP': 0.9}


def write_pointer(path: Path, checkpoint_path: Path) -> None:
    with atomic_write(path) as file:
        file.write(bytes(checkpoint_path))


@HOOKS.register_module()
class BestAndLastHook(CheckpointHook):
    """Save the best validated weights, and after every epoch all that a resume needs.

    It also writes the files of `CheckpointHook`, whose arguments it takes, but deletes a file only
    after its successor is on disk. A run without validation saves its final weights as the best.

    Args:
        fitness: Metric names and the weight of each in choosing the epoch of `best.pth`.
        save_last: As in `CheckpointHook`, but by default only if there is an `interval`.
    """

    def __init__(
        self, fitness: dict[str, float] | None = None, save_last: bool | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.save_last = self.interval > 0 if save_last is None else save_last
        if self.args:
            raise InputError(f'CheckpointHook has no argument {", ".join(self.args)}.')
        if self.backend_args or self.file_client_args or '://' in str(self.out_dir):
            raise InputError('CheckpointHook needs a local out_dir to replace files atomically.')
        self.fitness = fitness
        self.best: dict | None = None
        self.history: list[dict] = []
        self.initial_meta: dict = {}  # of the checkpoint that the run resumes or starts from
        self.is_training = False
        self.due_step: int | None = None  # of the periodic checkpoint that is not yet written
        self.stale_paths: list[Path] = []
        self.writer = ThreadPoolExecutor(1)  # one thread, so that files are written in order
        self.pending_writes: list[Future] = []

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self.initial_meta = checkpoint['meta']
        if runner._resume:
            self.best, self.history = checkpoint['meta']['best'], checkpoint['meta']['history']

    def before_train(self, runner: Runner) -> None:
        self.is_training, self.saved_iter = True, runner.iter
        self.provenance = build_provenance(runner, self.initial_meta)
        self.directory = self.work_directory = Path(runner.work_dir)
        if self.out_dir and Path(self.out_dir).absolute() != self.work_directory:
            self.directory = Path(self.out_dir).absolute() / self.work_directory.name
        self.pointer_target: Path | None = None
        if is_main_process():
            self.directory.mkdir(parents=True, exist_ok=True)
        if runner.iter == 0 and is_main_process():
            periodic = re.sub(r'\{.*?\}', '[0-9]*', self.filename_tmpl)
            for directory in {self.directory, self.work_directory}:
                paths = *directory.glob(periodic), *directory.glob(f'best_*_{periodic}')
                archive_previous_run(directory, {*RUN_FILES, *(path.name for path in paths)})

    def after_train_epoch(self, runner: Runner) -> None:
        hub, batches = runner.message_hub, count_epoch_batches(runner)
        losses = [key for key in hub.log_scalars if key.startswith('train/loss')]
        means = {key: float(hub.get_scalar(key).mean(batches)) for key in losses}
        self.wait_for_writes()
        self.history.append(dict(epoch=runner.epoch + 1, **means))
        super().after_train_epoch(runner)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        if not (self.is_training and metrics):  # `CocoMetric` returns none without detections
            return
        if unknown := {*(self.fitness or ()), *(self.save_best or ())} - {*metrics, 'auto'}:
            raise InputError(
                f'The checkpoint hook names {sorted(unknown)}; the metrics are {list(metrics)}.'
            )
        self._save_best_checkpoint(runner, metrics)
        weights = self.fitness or FITNESS
        if weights.keys() - metrics.keys():  # another metric: follow `save_best`, or its default
            key = self.key_indicators[0] if self.save_best else next(iter(metrics))
            is_less = self.rules[0] == 'less' if self.save_best else 'loss' in key
            weights = {key: -1 if is_less else 1}
        scores = {key: float(metrics[key]) for key in FITNESS | weights if key in metrics}
        if self.history:
            self.history[-1].update(scores)
        fitness = sum(weight * scores[key] for key, weight in weights.items())
        if self.best is None or fitness >= self.best['fitness']:
            self.best = dict(epoch=runner.epoch, fitness=fitness, **scores)
            self.save_checkpoint(runner, self.work_directory / BEST)

    # An epoch's checkpoints are written after its validation, so that a resume never skips one.
    def before_train_epoch(self, runner: Runner) -> None:
        if runner.iter > self.saved_iter:
            self.save_progress(runner)

    def after_train(self, runner: Runner) -> None:
        if runner.iter > self.saved_iter:
            if self.best is None:
                self.save_checkpoint(runner, self.work_directory / BEST)
            self.save_progress(runner)
        self.wait_for_writes()
        self.is_training = False
        for key in self.key_indicators if self.save_best else ():  # for `published_keys`
            if name := runner.message_hub.get_info(f'best_ckpt{self.get_suffix(key)}'):
                self.publish_checkpoint(runner, self.directory / name)
        if self.save_last and self.last_ckpt:
            self.publish_checkpoint(runner, self.last_ckpt)
        if is_main_process() and self.history:
            best_epoch = self.best['epoch'] if self.best else None
            plot_curves(self.history, best_epoch, self.work_directory / CURVES)

    def after_run(self, runner: Runner) -> None:
        wait(self.pending_writes)

    def publish_checkpoint(self, runner: Runner, path: Path) -> None:
        if self.published_keys:
            self._publish_model(runner, str(path))

    def get_suffix(self, key: str) -> str:
        """Return the suffix of the message hub keys that `CheckpointHook` uses for a metric."""
        return f'_{key}' if len(self.key_indicators) > 1 else ''

    def _save_checkpoint(self, runner: Runner) -> None:
        self.due_step = (runner.epoch if self.by_epoch else runner.iter) + 1
        if not self.by_epoch:  # an epoch-based loop resumes exactly only between epochs
            is_resumable = isinstance(runner.train_loop, IterBasedTrainLoop)
            self.save_progress(runner, is_resumable, iter=self.due_step)

    def _save_best_checkpoint(self, runner: Runner, metrics: dict[str, float]) -> None:
        if not self.save_best:
            return
        if 'auto' in self.key_indicators:
            self._init_rule(self.rules, [next(iter(metrics))])
        hub, step = runner.message_hub, runner.epoch if self.by_epoch else runner.iter
        for key, rule in zip(self.key_indicators, self.rules, strict=True):
            score_key, name_key = (f'best_{x}{self.get_suffix(key)}' for x in ('score', 'ckpt'))
            if self.rule_map[rule](
                metrics[key], hub.get_info(score_key, self.init_value_map[rule])
            ):
                name = f'best_{key}_{self.filename_tmpl.format(step)}'.replace('/', '_')
                if previous_name := hub.get_info(name_key):
                    self.stale_paths.append(self.directory / Path(previous_name).name)
                hub.update_info_dict({score_key: metrics[key], name_key: name})
                self.save_checkpoint(runner, self.directory / name)

    def save_progress(self, runner: Runner, save_last: bool = True, **meta: int) -> None:
        """Write the periodic checkpoint if it is due, and `last.pth`; then delete stale files."""
        latest = self.work_directory / LAST
        if (step := self.due_step) is not None:
            if self.max_keep_ckpts > 0:
                steps = sorted({*runner.message_hub.get_info('keep_ckpt_ids', ()), step})
                runner.message_hub.update_info('keep_ckpt_ids', steps[-self.max_keep_ckpts :])
                for stale_step in steps[: -self.max_keep_ckpts]:
                    self.stale_paths.append(self.directory / self.filename_tmpl.format(stale_step))
            latest = self.last_ckpt = self.directory / self.filename_tmpl.format(step)
            parts = self.save_optimizer, self.save_param_scheduler
            self.save_checkpoint(runner, latest, *parts, **meta)
        if save_last:
            self.save_checkpoint(runner, self.work_directory / LAST, True, True, **meta)
            self.saved_iter = meta.get('iter', runner.iter)
        if latest != self.pointer_target:
            self.submit_write(runner, write_pointer, self.work_directory / POINTER, latest)
        for path in self.stale_paths:
            self.submit_write(runner, path.unlink, True)
        self.due_step, self.pointer_target, self.stale_paths = None, latest, []

    @master_only
    def save_checkpoint(
        self,
        runner: Runner,
        path: Path,
        save_optimizer: bool = False,
        save_schedulers: bool = False,
        **meta: int,
    ) -> None:
        records = dict(best=self.best, history=self.history, provenance=self.provenance)
        checkpoint: dict = dict(
            meta=build_meta(runner) | meta | records,
            state_dict=unwrap_model(runner.model).state_dict(),
        )
        if save_optimizer:
            hub = runner.message_hub
            keys = [key for key in hub.runtime_info if hub._resumed_keys.get(key) and key != 'cfg']
            runtime_info = {key: hub.get_info(key) for key in keys}
            checkpoint.update(
                optimizer=runner.optim_wrapper.state_dict(),
                message_hub=dict(log_scalars={}, runtime_info=runtime_info, resumed_keys={}),
            )
        if save_schedulers and runner.param_schedulers:
            checkpoint['param_schedulers'] = [
                {key: x for key, x in scheduler.state_dict().items() if not callable(x)}
                for scheduler in runner.param_schedulers
            ]
        runner.call_hook('before_save_checkpoint', checkpoint=checkpoint)
        self.submit_write(runner, write_checkpoint, path, to_plain_data(checkpoint))

    @master_only
    def submit_write(self, runner: Runner, write: Callable, *arguments: Any) -> None:
        """On CUDA, write in the background while the GPU trains; after a failure, write nothing."""
        previous = self.pending_writes[-1:]

        def write_in_order() -> None:
            for future in previous:
                future.result()
            write(*arguments)

        if self.writes_in_background(runner):
            self.pending_writes.append(self.writer.submit(write_in_order))
        else:
            write_in_order()

    def writes_in_background(self, runner: Runner) -> bool:
        return next(runner.model.parameters()).is_cuda

    def wait_for_writes(self) -> None:
        """Raise the error of any write that failed in the background."""
        while self.pending_writes:
            self.pending_writes.pop(0).result()
