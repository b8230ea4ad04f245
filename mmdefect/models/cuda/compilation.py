"""Compile a network for training, and accept it only if its gradients are right."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from mmdefect.compat.device import disable_tf32
from mmdefect.models.cuda.capture import AliasedCall, preserve_buffers
from mmdefect.utils.messages import describe_error

logger = logging.getLogger(__name__)

# Relative to the float32 gradient. At initialization, 16 bits alone give an error of about 1.
MAX_EAGER_ERROR = 0.3
# Otherwise the backward pass recomputes activations in float32, finds no element equal to a saved
# 16-bit maximum, and divides by that count.
COMPILER_OPTIONS: dict[str, Any] = dict(emulate_precision_casts=True)


def compute_errors(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> Tensor:
    """Return the norm of each parameter's gradient error."""
    return torch.stack([(a - b).norm() for a, b in zip(actual, expected, strict=True)])


def is_as_accurate(compiled_errors: Tensor, eager_errors: Tensor, norms: Tensor) -> bool:
    """Compare overall and per parameter, where one wrong layer shows. NaN fails."""
    limits = 3 * eager_errors + 0.1 * norms + 0.001 * norms.norm()
    total_limit = 1.5 * eager_errors.norm() + 0.01 * norms.norm()
    return bool((compiled_errors <= limits).all() and compiled_errors.norm() <= total_limit)


def compile_network(model: Any, images: Tensor, targets: Tensor) -> bool:
    """Make a `DefectDetector` capture its compiled network, if that passes a gradient check.

    Returns:
        False if the weights are too untrained for the check to decide, so that it is worth
        repeating later; otherwise True, whether or not the compiled network was accepted.
    """
    output_grads: list[Tensor] = []

    def compute_gradients(function: Callable) -> Sequence[Tensor]:
        call = AliasedCall(model, function)
        outputs = call.run(images)
        leaves = tree_leaves(outputs)
        if not output_grads:  # shared by all passes, so that label assignment cannot differ
            loss, _ = model.parse_losses(model.compute_losses(outputs, targets, images.shape))
            output_grads.extend(torch.autograd.grad(loss, leaves))
        grads = [grad.to(leaf.dtype) for grad, leaf in zip(output_grads, leaves, strict=True)]
        return torch.autograd.grad(leaves, [*call.aliases.values()], grads, materialize_grads=True)

    try:
        with preserve_buffers(model):
            with disable_tf32():
                expected = compute_gradients(model._forward)
            norms = torch.stack([gradient.norm() for gradient in expected])
            eager_errors = compute_errors(compute_gradients(model.run_network), expected)
            eager_error = eager_errors.norm() / norms.norm()
            if not eager_error < MAX_EAGER_ERROR:
                logger.debug(f'Not compiling yet: the eager gradient error is {eager_error:.3f}.')
                return False
            logger.info('Compiling the network, which takes two to three minutes.')
            compiled = torch.compile(model.run_network, dynamic=False, options=COMPILER_OPTIONS)
            compiled_errors = compute_errors(compute_gradients(compiled), expected)
    except Exception as error:  # no Triton, no C compiler, no memory, or a fault of the compiler
        logger.warning(f'The network stays uncompiled: {describe_error(error)[:200]}')
        return True
    summary = (
        f'gradient error against float32 {compiled_errors.norm() / norms.norm():.3f}, '
        f'and {eager_error:.3f} uncompiled'
    )
    if is_as_accurate(compiled_errors, eager_errors, norms):
        model.network_graphs.use_compiled(compiled)
        logger.info(f'Using the compiled network: {summary}.')
    else:
        logger.warning(f'The compiled network failed its check and is not used: {summary}.')
    return True
