"""Learning rate, momenta and gradient accumulation over a run."""

import math
from typing import Any

from mmengine.hooks import ParamSchedulerHook
from mmengine.runner import IterBasedTrainLoop, Runner
from mmyolo.registry import HOOKS
from torch.nn.modules.batchnorm import _BatchNorm

from mmdefect.engine.optimizers.wrapper import SummingOptimWrapper, get_batches_per_step
from mmdefect.engine.unwrap import get_batch_size
from mmdefect.utils.errors import InputError

CURVES = {
    'cosine': lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    'linear': lambda progress: 1 - progress,
}
MIN_WARMUP_ITERS = 100
MAX_WARMUP_FRACTION = 0.25


@HOOKS.register_module()
class YOLOScheduleHook(ParamSchedulerHook):
    """Warm up linearly, then decay once per epoch.

    It replaces MMYOLO's hook, which keeps an epoch count of its own and always warms up for
    1,000 steps. All is computed from the runner's position, so a resumed run needs no state.
    If the config has a `param_scheduler`, that sets the learning rate and momentum instead.

    Args:
        curve: cosine or linear.
        final_factor: The learning rate at the end, as a fraction of the initial one.
        warmup_epochs: At least 100 batches, and at most a quarter of the run.
        warmup_iters: The number of batches, instead of that of `warmup_epochs`.
        warmup_bias_lr: Where the biases' learning rate starts; all others start at 0.
        warmup_momentum: Where SGD's momentum starts.
    """

    priority = 9  # before RuntimeInfoHook logs the learning rate

    def __init__(
        self,
        curve: str = 'cosine',
        final_factor: float = 0.01,
        warmup_epochs: float = 3,
        warmup_bias_lr: float = 0.0,
        warmup_momentum: float = 0.8,
        warmup_iters: int | None = None,
    ) -> None:
        if curve not in CURVES:
            raise ValueError(f'curve must be one of {", ".join(CURVES)}, got {curve!r}')
        self.curve, self.final_factor, self.warmup_epochs = curve, final_factor, warmup_epochs
        self.warmup_bias_lr, self.warmup_momentum = warmup_bias_lr, warmup_momentum
        self.requested_iters = warmup_iters

    def before_train(self, runner: Runner) -> None:
        if isinstance(runner.train_loop, IterBasedTrainLoop) and not runner.param_schedulers:
            raise InputError(
                'YOLOScheduleHook decays by epoch. Use EpochBasedTrainLoop, or set param_scheduler.'
            )
        wrapper = runner.optim_wrapper
        self.batches_per_step, decay_factor = get_batches_per_step(runner), 1.0
        if isinstance(wrapper, SummingOptimWrapper) and wrapper.nominal_batch_size:
            total_batch_size = get_batch_size(runner.train_dataloader) * runner.world_size
            decay_factor = total_batch_size * self.batches_per_step / wrapper.nominal_batch_size
        for group in wrapper.param_groups:
            for key in group.keys() & {'lr', 'momentum', 'weight_decay'}:
                group.setdefault(f'initial_{key}', group[key])
            if 'weight_decay' in group:
                group['weight_decay'] = group['initial_weight_decay'] * decay_factor
        requested_iters = self.requested_iters or max(
            self.warmup_epochs * len(runner.train_dataloader), MIN_WARMUP_ITERS
        )
        self.warmup_iters = min(requested_iters, MAX_WARMUP_FRACTION * runner.max_iters)
        self.accumulated_batches = 0
        norms = (module for module in runner.model.modules() if isinstance(module, _BatchNorm))
        self.norm_momenta = {norm: norm.momentum for norm in norms if norm.momentum}

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        warmup_fraction = min(runner.iter / self.warmup_iters, 1.0) if self.warmup_epochs else 1.0
        if runner.epoch >= MAX_WARMUP_FRACTION * runner.max_epochs:
            warmup_fraction = 1.0  # the epochs of a `TimedTrainLoop` may be shorter than planned

        def interpolate_warmup(start: float, end: float) -> float:
            return start + (end - start) * warmup_fraction

        remaining = CURVES[self.curve](runner.epoch / runner.max_epochs)
        factor = self.final_factor + (1 - self.final_factor) * remaining
        for group in () if runner.param_schedulers else runner.optim_wrapper.param_groups:
            start = self.warmup_bias_lr if group.get('kind') == 'biases' else 0.0
            group['lr'] = interpolate_warmup(start, group['initial_lr'] * factor)
            if group.get('initial_momentum'):
                group['momentum'] = interpolate_warmup(
                    self.warmup_momentum, group['initial_momentum']
                )

        # Plain means at first: the initial statistics would otherwise distort a short run's scores.
        for norm, momentum in self.norm_momenta.items():
            norm.momentum = max(momentum, 1 / (runner.iter + 1))

        # Every epoch ends with a step, so that a checkpoint leaves no gradient behind.
        self.accumulated_batches += 1
        is_due = self.accumulated_batches >= round(interpolate_warmup(1, self.batches_per_step))
        is_update_step = is_due or self.end_of_epoch(runner.train_dataloader, batch_idx)
        runner.optim_wrapper.is_update_step = is_update_step
        if is_update_step:
            self.accumulated_batches = 0
