"""Parameter groups and the optimizer step of the YOLO recipes."""

from collections.abc import Mapping
from typing import Any

import torch
from mmengine.optim import OptimWrapper
from mmengine.runner import Runner
from mmyolo.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS, OPTIMIZERS
from torch import Tensor, nn

from mmdefect.engine.unwrap import get_batch_size, get_compute_dtype
from mmdefect.models.cuda.host_copy import HostScalars


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class DecayGroupsConstructor:
    """Put every trainable parameter in one of three groups; only matrices and kernels decay.

    MMYOLO's constructor misses parameters not named `weight` or `bias`, and with AdamW lets
    biases and norms decay. The groups keep its order: kernels, scales, biases.
    """

    def __init__(self, optim_wrapper_cfg: dict, paramwise_cfg: dict | None = None) -> None:
        if paramwise_cfg:
            raise ValueError('paramwise_cfg needs constructor="DefaultOptimWrapperConstructor"')
        self.cfg = dict(optim_wrapper_cfg)

    def __call__(self, model: nn.Module) -> OptimWrapper:
        groups: dict[str, list[Tensor]] = dict(kernels=[], scales=[], biases=[])
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                flat_kind = 'biases' if name.endswith('bias') else 'scales'
                groups['kernels' if parameter.ndim > 1 else flat_kind].append(parameter)
        params = [
            dict(params=members, kind=kind) | ({} if kind == 'kernels' else dict(weight_decay=0.0))
            for kind, members in groups.items()
        ]
        optimizer = OPTIMIZERS.build(dict(self.cfg['optimizer'], params=params))
        cfg = dict(self.cfg, optimizer=optimizer)
        if get_compute_dtype(model) == torch.float16:
            cfg.setdefault('scale_loss', True)
        return OPTIM_WRAPPERS.build(cfg)


@OPTIM_WRAPPERS.register_module()
class SummingOptimWrapper(OptimWrapper):
    """Sum gradients over batches, where MMEngine averages them.

    `YOLOScheduleHook` decides which batches end in a step.

    Args:
        nominal_batch_size: Accumulate gradients over about this many images; None never does.
        scale_loss: Guard float16 gradients against underflow; set by the constructor.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        nominal_batch_size: int | None = None,
        clip_grad: dict | None = None,
        scale_loss: bool = False,
    ) -> None:
        super().__init__(optimizer, clip_grad=clip_grad and dict(clip_grad))
        self.nominal_batch_size = nominal_batch_size
        self.is_update_step = True
        self.previous_grad_norm: Mapping[str, Tensor] = {}
        device = optimizer.param_groups[0]['params'][0].device
        self.scaler = torch.amp.GradScaler(device.type, enabled=scale_loss)

    def should_update(self) -> bool:
        return self.is_update_step

    def should_sync(self) -> bool:
        return self.is_update_step

    def backward(self, loss: Tensor, **kwargs: Any) -> None:
        super().backward(self.scaler.scale(loss), **kwargs)

    def step(self, **kwargs: Any) -> None:
        self.scaler.unscale_(self.optimizer)
        if self.clip_grad_kwargs:
            self._clip_grad()
        self.scaler.step(self.optimizer, **kwargs)
        self.scaler.update()

    def _clip_grad(self) -> None:
        """On CUDA, log each norm one step late; MMEngine would wait for the backward pass."""
        parameters = [x for group in self.optimizer.param_groups for x in group['params']]
        if not parameters[0].is_cuda:
            return super()._clip_grad()
        self.message_hub.update_scalars(dict(self.previous_grad_norm))
        if (norm := self.clip_func(parameters, **self.clip_grad_kwargs)) is not None:
            self.previous_grad_norm = HostScalars({f'train/{self.grad_name}': norm})

    def state_dict(self) -> dict:
        return dict(super().state_dict(), scaler=self.scaler.state_dict())

    def load_state_dict(self, state_dict: dict) -> None:
        state_dict = dict(state_dict)
        if scaler_state := state_dict.pop('scaler', None):
            self.scaler.load_state_dict(scaler_state)
        super().load_state_dict(state_dict)


def get_batches_per_step(runner: Runner) -> int:
    """Return the number of batches whose gradients `SummingOptimWrapper` accumulates."""
    wrapper = runner.optim_wrapper
    if not (isinstance(wrapper, SummingOptimWrapper) and wrapper.nominal_batch_size):
        return 1
    total_batch_size = get_batch_size(runner.train_dataloader) * runner.world_size
    return max(round(wrapper.nominal_batch_size / total_batch_size), 1)
