"""Capture a differentiable function of a module as a forward and a backward CUDA graph."""

import pickle
import random
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten


class AliasedCall(nn.Module):
    """Call `function` with the module's parameters replaced by aliases of the same storage.

    Gradients of the aliases bypass the parameters' hooks, DDP's among them, and their streams.
    """

    def __init__(self, module: nn.Module, function: Callable) -> None:
        super().__init__()
        self.module, self.function = module, function
        trainable = {name: x for name, x in self.named_parameters() if x.requires_grad}
        self.originals = list(trainable.values())
        self.aliases: dict[str, Any] = {k: nn.Parameter(x.detach()) for k, x in trainable.items()}

    def forward(self, *args: Any) -> Any:
        return self.function(*args)

    def run(self, *args: Any) -> Any:
        # A cached 16-bit weight would stay at its value from before the capture.
        with torch.autocast('cuda', enabled=torch.is_autocast_enabled(), cache_enabled=False):
            return torch.func.functional_call(self, self.aliases, args)


@contextmanager
def preserve_buffers(module: nn.Module) -> Iterator[None]:
    """Undo what trial passes do to batch-norm statistics."""
    saved = [(buffer, buffer.clone()) for buffer in module.buffers()]
    try:
        yield
    finally:
        for buffer, value in saved:
            buffer.data.copy_(value)


def _get_host_rng_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


@contextmanager
def _forbid_host_dependence() -> Iterator[None]:
    """Raise on what a replay would not repeat: synchronization and host random numbers."""
    rng_state, previous_mode = _get_host_rng_state(), torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action='ignore'):  # that the debug mode is a prototype
        torch.cuda.set_sync_debug_mode('error')
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)
    if _get_host_rng_state() != rng_state:
        raise RuntimeError('it draws random numbers on the host')


def flatten_gradients(gradients: Sequence[Tensor], parameters: Sequence[Tensor]) -> Tensor:
    """Concatenate the gradients, each in the memory order of its parameter."""
    pairs = zip(gradients, parameters, strict=True)
    return torch.cat([gradient.permute(x.dim_order()).flatten() for gradient, x in pairs])


def unflatten_gradients(flat: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Return views with the parameters' strides, which autograd adopts without a copy."""
    gradients, offset = [], 0
    for parameter in parameters:
        gradients.append(flat.as_strided(parameter.shape, parameter.stride(), offset))
        offset += parameter.numel()
    return gradients


class CapturedCall:
    """Replays `function(*args)` for new tensors of the same shapes, as one autograd node.

    The parameters' gradients reach autograd as new tensors, so accumulation, gradient scaling and
    DDP work as they do eagerly. `torch.cuda.make_graphed_callables` returns its static buffers.
    """

    def __init__(self, module: nn.Module, function: Callable, args: tuple) -> None:
        call = AliasedCall(module, function)
        args = tree_map(lambda x: x.detach().clone().requires_grad_(x.requires_grad), args)
        self.inputs: list[Tensor] = tree_leaves(args)
        differentiable = [x for x in self.inputs if x.requires_grad]
        sources = [*differentiable, *call.aliases.values()]

        def run_forward() -> None:
            self.outputs, self.output_spec = tree_flatten(call.run(*args))

        def run_backward() -> None:
            grads = torch.autograd.grad(self.outputs, sources, self.output_grads, allow_unused=True)
            remaining = iter(grads)
            self.input_grads = [next(remaining) if x.requires_grad else None for x in self.inputs]
            used = [(x, g) for x, g in zip(call.originals, remaining, strict=True) if g is not None]
            self.parameters = [parameter for parameter, _ in used]
            if used:
                self.flat_grad = flatten_gradients([g for _, g in used], self.parameters)
            self.outputs = [output.detach() for output in self.outputs]

        self.forward_graph, self.backward_graph = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        options: dict[str, Any] = dict(stream=stream, capture_error_mode='thread_local')
        with preserve_buffers(module):
            torch.cuda.synchronize()
            try:
                with torch.cuda.stream(stream):
                    run_forward()  # cuDNN and the compiler select their kernels
                    self.output_grads = [torch.zeros_like(output) for output in self.outputs]
                    run_backward()
                    with _forbid_host_dependence():  # a failed capture is harder to recover from
                        run_forward()
                        run_backward()
                    with torch.cuda.graph(self.forward_graph, **options):
                        run_forward()
                    with torch.cuda.graph(
                        self.backward_graph, self.forward_graph.pool(), **options
                    ):
                        run_backward()
            finally:
                torch.cuda.synchronize()
        self.pending_node: Callable[[], object] = lambda: None

    @property
    def is_busy(self) -> bool:
        """Whether the activations of an earlier call are still needed for its backward pass."""
        return self.pending_node() is not None

    def __call__(self, *args: Any) -> Any:
        outputs = _Replay.apply(self, *tree_leaves(args), *self.parameters)
        return tree_unflatten(list(outputs), self.output_spec)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: CapturedCall, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.call, call.pending_node = call, weakref.ref(ctx)
        torch._foreach_copy_(call.inputs, tensors[: len(call.inputs)])
        call.forward_graph.replay()
        return tuple(output.clone() for output in call.outputs)

    @staticmethod
    def backward(ctx: Any, *output_grads: Tensor) -> tuple[Tensor | None, ...]:
        call = ctx.call
        if call.pending_node() is not ctx:
            raise RuntimeError(
                'A CUDA graph allows one backward pass per forward pass. Set model.cuda_graphs to '
                'False for more.'
            )
        call.pending_node = lambda: None
        torch._foreach_copy_(call.output_grads, output_grads)
        call.backward_graph.replay()
        grads = [None if grad is None else grad.detach() for grad in call.input_grads]
        if call.parameters:
            grads += unflatten_gradients(call.flat_grad.clone(), call.parameters)
        return None, *grads
