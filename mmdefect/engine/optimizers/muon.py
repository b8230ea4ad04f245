"""Muon, the optimizer of Keller Jordan and colleagues, for convolutions."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from mmyolo.registry import OPTIMIZERS
from torch import Tensor

from mmdefect.compat.device import get_fastest_dtype

# Of x, x^3 and x^5. Applied repeatedly, they drive small singular values to between 0.7 and 1.2.
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
ITERATIONS = 4
ADAMW_STEP_SIZE = 0.2  # its root mean square; matching it lets both share a learning rate
MIN_SIDE = 16  # a thinner matrix, such as a class layer's, is left to AdamW


def orthogonalize(matrices: Tensor) -> Tensor:
    """Keep the singular vectors of (B, M, N) matrices, and bring their singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    x = (matrices / (norms + 1e-12)).to(get_fastest_dtype(matrices.device))
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """Step each kernel along its orthogonalized Nesterov momentum, and the rest as AdamW does.

    PyTorch's own Muon takes only two-dimensional weights. The arguments are AdamW's, whose first
    beta serves as the momentum.
    """

    def __init__(self, params: Iterable, **kwargs: Any) -> None:
        super().__init__(params, **kwargs)
        # Otherwise a gradient scaler would rely on the fused AdamW to skip a step that overflowed.
        self._step_supports_amp_scaling = False

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group['params']:
                is_matrix = (
                    weight.ndim > 1 and min(len(weight), weight.shape[1:].numel()) >= MIN_SIDE
                )
                if is_matrix and weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._step_kernels(weights, group)
        super().step()

    def _step_kernels(self, weights: list, group: dict) -> None:
        """Update kernels of one shape as a batch, and clear their gradients so that AdamW skips."""
        momentum, gradients = group['betas'][0], [weight.grad for weight in weights]
        for weight in weights:
            weight.grad = None
            if not self.state[weight]:  # AdamW loads no state that lacks a step
                self.state[weight].update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))
        averages = [self.state[weight]['exp_avg'] for weight in weights]
        torch._foreach_lerp_(averages, gradients, 1 - momentum)
        torch._foreach_lerp_(gradients, averages, momentum)
        # With the input channels last, a channels-last kernel is contiguous.
        directions = torch.stack([gradient.movedim(1, -1) for gradient in gradients])
        updates = orthogonalize(directions.flatten(2))
        step_size = group['lr'] * ADAMW_STEP_SIZE * max(updates.shape[1:]) ** 0.5
        updates = directions.copy_(updates.reshape(directions.shape)).movedim(-1, 2)
        torch._foreach_mul_(weights, 1 - group['lr'] * group['weight_decay'])
        torch._foreach_add_(weights, updates.unbind(), alpha=-step_size)
