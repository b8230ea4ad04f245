"""An exponential moving average of the weights, which is what gets validated and saved."""

import math
from typing import Any

import torch
from mmengine.dist import all_reduce_params
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner
from mmyolo.registry import HOOKS

from mmdefect.engine.optimizers.wrapper import get_batches_per_step
from mmdefect.engine.unwrap import unwrap_model
from mmdefect.utils.errors import InputError

RAMPS_PER_RUN = 3


@HOOKS.register_module()
class WeightAveragingHook(Hook):
    """After optimizer step t, average with decay `decay * (1 - exp(-t / ramp_steps))`.

    MMEngine's `EMAHook` averages after every batch, step or not, one tensor at a time. As there,
    a checkpoint's `state_dict` holds the average. Batch-norm statistics are averaged too.

    Args:
        decay: The limit of the decay, which also never averages over more than t / 9 steps.
        ramp_steps: How fast the decay rises; at most a third of the run's steps.
    """

    def __init__(self, decay: float = 0.9999, ramp_steps: float = 2000) -> None:
        self.decay, self.ramp_steps = decay, ramp_steps
        self.online_weights: dict[str, torch.Tensor] = {}
        self.ema_weights: dict[str, torch.Tensor] = {}
        self.steps = 0
        self.resumed_state: dict | None = None

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if runner._resume:
            self.resumed_state = checkpoint.get('averaging')

    def before_train(self, runner: Runner) -> None:
        if any(isinstance(hook, EMAHook) for hook in runner.hooks):
            raise InputError('EMAHook and WeightAveragingHook both average. Remove one of them.')
        state = unwrap_model(runner.model).state_dict()
        self.online_weights = {
            name: value for name, value in state.items() if value.is_floating_point()
        }
        self.ema_weights = {name: value.clone() for name, value in self.online_weights.items()}
        if self.resumed_state:
            self.steps = self.resumed_state['steps']
            for name, value in self.online_weights.items():
                value.copy_(self.resumed_state['live_weights'][name])
        step_count = runner.max_iters / get_batches_per_step(runner)
        self.ramp_length = min(self.ramp_steps, step_count / RAMPS_PER_RUN)

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if runner.optim_wrapper.should_update():
            self.steps += 1
            decay = self.decay * (1 - math.exp(-self.steps / self.ramp_length))
            decay = min(decay, self.steps / (self.steps + 9))  # discard the initial weights early
            torch._foreach_lerp_(
                [*self.ema_weights.values()], [*self.online_weights.values()], 1 - decay
            )

    def after_train_epoch(self, runner: Runner) -> None:
        if runner.distributed:
            # Each process gathered its own batch statistics; validation needs one model.
            names = [name for name in self.online_weights if '.running_' in name]
            all_reduce_params(
                [w[n] for w in (self.online_weights, self.ema_weights) for n in names], op='mean'
            )

    def swap_weights(self) -> None:
        online_weights, ema_weights = [*self.online_weights.values()], [*self.ema_weights.values()]
        if online_weights:  # empty outside training
            copies = torch._foreach_mul(online_weights, 1)
            torch._foreach_copy_(online_weights, ema_weights)
            torch._foreach_copy_(ema_weights, copies)

    def before_val_epoch(self, runner: Runner) -> None:
        self.swap_weights()

    def after_val_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        self.swap_weights()

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint['state_dict'].update(self.ema_weights)
        if 'optimizer' in checkpoint:
            checkpoint['averaging'] = dict(steps=self.steps, live_weights=self.online_weights)
