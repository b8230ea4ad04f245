"""A training loop that completes its schedule within a time limit."""

import math
import statistics
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from mmengine.dist import broadcast_object_list
from mmengine.runner import EpochBasedTrainLoop, Runner
from mmyolo.registry import LOOPS

from mmdefect.engine.unwrap import find_defect_dataset, get_batch_size
from mmdefect.planning.geometry import VALIDATION_COST_RATIO, VALIDATION_MARGIN
from mmdefect.utils.errors import InputError

# The first steps on a GPU are many times slower than the others, so fewer give no estimate.
MIN_TIMED_STEPS, MAX_TIMED_STEPS = 5, 15
# For the last checkpoints, the curves and the exit. The part in steps follows the load.
EXIT_SECONDS, EXIT_STEPS = 3, 15


@LOOPS.register_module()
class TimedTrainLoop(EpochBasedTrainLoop):
    """End each epoch when its part of the remaining time has elapsed, or its sampler is exhausted.

    The learning rate and the augmentation depend on the epoch, so they complete at any speed.
    An epoch for which no time remains is skipped, with its validation, unless it is the last.

    Args:
        minutes: The time limit, over all the starts of a resumed run.
        epoch_batches: Instead of `minutes`, the batch count of each epoch of a run to repeat.
    """

    def __init__(
        self,
        runner: Runner,
        dataloader: Any,
        max_epochs: int,
        minutes: float | None = None,
        epoch_batches: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        self.start_time = time.monotonic()  # `train` replaces it with its own
        if (minutes is None) == (epoch_batches is None):
            raise InputError('TimedTrainLoop takes either minutes or epoch_batches.')
        if epoch_batches is not None and len(epoch_batches) != max_epochs:
            raise InputError(
                f'train_cfg.epoch_batches has {len(epoch_batches)} entries for {max_epochs} '
                'epochs. To change the length of this run, use `minutes`.'
            )
        super().__init__(runner, dataloader, max_epochs, **kwargs)
        self.minutes, self.repeated_batches = minutes, epoch_batches
        self.limit_seconds = math.inf if minutes is None else 60 * minutes
        self.epoch_batches: list[int] = []  # of the completed epochs
        self.batch_count = 0  # of the current or latest epoch
        self.step_durations: deque[float] = deque(maxlen=MAX_TIMED_STEPS)
        self.validation_steps = 0.0  # a validation's duration, in steps

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    @property
    def step_seconds(self) -> float:
        """An estimate that ignores single slow steps, and follows a rise in load quickly."""
        if len(durations := list(self.step_durations)) < MIN_TIMED_STEPS:
            return 0.0
        return max(statistics.median(durations), min(durations[-MIN_TIMED_STEPS:]))

    def estimate_total_iters(self, seconds_per_iter: float) -> int:
        if self.repeated_batches is not None:
            return sum(self.repeated_batches)
        remaining_iters = max(self.limit_seconds - self.elapsed_seconds, 0) / seconds_per_iter
        max_remaining_iters = (self.max_epochs - self.epoch) * len(self.dataloader)
        return round(
            min(self.iter + remaining_iters, sum(self.epoch_batches) + max_remaining_iters)
        )

    def estimate_validation_steps(self) -> float:
        if self.runner.val_loop is None:
            return 0.0
        dataset = self.runner.val_loop.dataloader.dataset
        sample_count = len(dataset) / self.runner.world_size
        if (source := find_defect_dataset(self.dataloader.dataset)) and source.crop_size:
            sample_count *= math.prod(source.img_scale) / math.prod(source.crop_size)
        return VALIDATION_COST_RATIO * sample_count / get_batch_size(self.dataloader)

    def is_validated(self, epoch_count: int) -> bool:
        is_due = epoch_count % self.val_interval == 0 or epoch_count == self.max_epochs
        return self.runner.val_loop is not None and epoch_count >= self.val_begin and is_due

    def run(self) -> Any:
        runner, hub = self.runner, self.runner.message_hub
        self.start_time -= hub.get_info('elapsed_seconds', 0)
        self.epoch_batches = list(hub.get_info('epoch_batches', ()))
        hub.update_info('minutes', self.minutes)
        self.validation_steps = self.estimate_validation_steps()
        runner.call_hook('before_train')
        while self._epoch < self._max_epochs and not self.stop_training:
            self.run_epoch()
            self._decide_current_val_interval()
            self.epoch_batches.append(self.batch_count)
            if self.batch_count and self.is_validated(self._epoch):
                self.run_validation()
            # The next checkpoint stores these.
            hub.update_info('epoch_batches', list(self.epoch_batches))
            hub.update_info('elapsed_seconds', self.elapsed_seconds)
        runner.call_hook('after_train')
        return runner.model

    def run_epoch(self) -> None:
        epoch_start, self.batch_count = self.elapsed_seconds, 0
        is_last = self._epoch + 1 == self._max_epochs
        if is_last or not self.should_end_epoch(epoch_start):
            self.runner.call_hook('before_train_epoch')
            self.runner.model.train()
            step_start = time.monotonic()
            for batch in self.dataloader:
                self.run_iter(self.batch_count, batch)
                self.batch_count += 1
                self.step_durations.append((step_end := time.monotonic()) - step_start)
                step_start = step_end
                if self.should_end_epoch(epoch_start):
                    break
            self.runner.call_hook('after_train_epoch')
        self._epoch += 1

    def run_validation(self) -> None:
        start_time = time.monotonic()
        self.runner.val_loop.run()
        if self.step_seconds:
            self.validation_steps = (time.monotonic() - start_time) / self.step_seconds

    def should_end_epoch(self, epoch_start: float) -> bool:
        """Return whether another step would exceed this epoch's part of the remaining time."""
        if self.repeated_batches is not None:
            return self.batch_count >= self.repeated_batches[self._epoch]
        epochs = range(self._epoch + 1, self._max_epochs + 1)
        validation_count = sum(map(self.is_validated, epochs)) + VALIDATION_MARGIN - 1
        reserved_steps = validation_count * self.validation_steps + EXIT_STEPS
        training_end = self.limit_seconds - reserved_steps * self.step_seconds - EXIT_SECONDS
        epoch_end = epoch_start + (training_end - epoch_start) / len(epochs)
        decision = [self.elapsed_seconds + self.step_seconds > epoch_end]
        broadcast_object_list(decision)  # all processes must take the same number of steps
        return decision[0]


def count_epoch_batches(runner: Runner) -> int:
    """Return the number of batches in the epoch that has just ended."""
    loop = runner.train_loop
    return loop.batch_count if isinstance(loop, TimedTrainLoop) else len(runner.train_dataloader)
