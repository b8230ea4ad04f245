"""A progress bar with a time estimate, and one line per validation."""

import logging
import time
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmyolo.registry import HOOKS
from tqdm import tqdm

from mmdefect.engine.curves import SCORE_NAMES
from mmdefect.engine.timed_loop import TimedTrainLoop, count_epoch_batches

logger = logging.getLogger(__name__)


@HOOKS.register_module()
class ProgressHook(Hook):
    """Without a terminal there is no bar, and a line per epoch carries the estimate."""

    priority = 'LOW'

    def __init__(self) -> None:
        self.bar: tqdm | None = None

    def open_progress_bar(self, description: str, total: int, initial: int = 0) -> None:
        self.bar = tqdm(
            desc=description,
            total=total,
            initial=initial,
            unit='batch',
            smoothing=0,
            leave=False,
            dynamic_ncols=True,
            disable=None,
        )

    @master_only
    def before_train(self, runner: Runner) -> None:
        self.open_progress_bar('Training', runner.max_iters, runner.iter)
        self.first_iter = runner.iter

    @master_only
    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        assert self.bar is not None
        self.bar.set_description(f'Epoch {runner.epoch + 1}/{runner.max_epochs}', refresh=False)
        self.bar.set_postfix_str(f'loss {outputs["loss"].item():.3g}', refresh=False)
        self.bar.update()
        if runner.iter == self.first_iter:  # the first step is several times slower
            self.start_time = time.monotonic()
            return
        self.bar.total = self.estimate_iters(runner, runner.iter + 1)[0]
        if self.bar.disable and runner.iter == self.first_iter + 4:
            logger.info(
                f'Training has begun, with {self.format_remaining_time(runner, runner.iter + 1)}'
            )

    def estimate_iters(self, runner: Runner, iter_count: int) -> tuple[int, float]:
        """Return the run's total number of iterations, and the mean seconds of one."""
        seconds = max(time.monotonic() - self.start_time, 1e-6)
        seconds_per_iter = seconds / max(iter_count - self.first_iter - 1, 1)
        if isinstance(loop := runner.train_loop, TimedTrainLoop):
            return max(loop.estimate_total_iters(seconds_per_iter), iter_count), seconds_per_iter
        return runner.max_iters, seconds_per_iter

    def format_remaining_time(self, runner: Runner, iter_count: int) -> str:
        total_iters, seconds_per_iter = self.estimate_iters(runner, iter_count)
        remaining_seconds = seconds_per_iter * (total_iters - iter_count)
        return f'about {tqdm.format_interval(remaining_seconds)} left'

    @master_only
    def after_val_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        if self.bar is None:
            return
        loss = runner.message_hub.get_scalar('train/loss').mean(count_epoch_batches(runner))
        scores = [f'val {name} {metrics[k]:.3f}' for k, name in SCORE_NAMES.items() if k in metrics]
        parts = [f'Epoch {runner.epoch}/{runner.max_epochs}', f'loss {loss:.3g}', *scores]
        logger.info('  '.join([*parts, self.format_remaining_time(runner, runner.iter)]))

    @master_only
    def before_test(self, runner: Runner) -> None:
        self.open_progress_bar('Testing', len(runner.test_dataloader))

    @master_only
    def after_test_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        assert self.bar is not None
        self.bar.update()

    def after_run(self, runner: Runner) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None
