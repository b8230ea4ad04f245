"""Decide when a call runs eagerly, is captured, or is replayed."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from mmdefect.models.cuda.capture import CapturedCall
from mmdefect.utils.messages import describe_error

logger = logging.getLogger(__name__)

SCALAR_TYPES = frozenset({bool, int, float, str})
HOOK_ATTRIBUTES = ('_forward_hooks', '_forward_pre_hooks', '_backward_hooks', '_backward_pre_hooks')
MEMORY_FACTOR = 2.6  # two passes, each with 30% for gradients and workspaces
MAX_UNSTABLE_CALLS = 200  # batch-norm momentum changes during the first 33


def _iter_modules(module: nn.Module) -> Iterator[nn.Module]:
    """As `module.modules()`, which spends most of its time on names."""
    pending = [module]
    while pending:
        yield (current := pending.pop())
        pending += [child for child in current._modules.values() if child is not None]


def get_module_state(module: nn.Module) -> list:
    """Return the host-side values that a graph freezes: settings, hooks and tensor addresses."""
    state: list = [torch.is_autocast_enabled(), torch.get_autocast_dtype('cuda')]
    for attributes in map(vars, _iter_modules(module)):
        state += [value for value in attributes.values() if type(value) in SCALAR_TYPES]
        state += [name for name in HOOK_ATTRIBUTES if attributes[name]]
        for tensor in (*attributes['_parameters'].values(), *attributes['_buffers'].values()):
            if tensor is not None:
                state += tensor.data_ptr(), tensor.requires_grad
    return state


def _require_capturable(module: nn.Module) -> None:
    for name, child in module.named_modules():
        if isinstance(child, nn.SyncBatchNorm):
            raise RuntimeError('it uses SyncBatchNorm')
        if any(vars(child)[hooks] for hooks in HOOK_ATTRIBUTES):
            raise RuntimeError(f'{name or "the module"} has a hook, which a replay would skip')


class GraphCache:
    """Run a function eagerly until its shapes and its module's state repeat, then as CUDA graphs.

    A change of state, such as freezing a layer or setting a loss weight, discards the graphs.

    Args:
        name: What the function computes, for the log.
        max_graphs: How many input shapes get a graph. Others, such as a short last batch, run
            eagerly.
    """

    def __init__(self, name: str, max_graphs: int = 1) -> None:
        self.name, self.max_graphs = name, max_graphs
        self.graphs: dict[tuple, CapturedCall] = {}
        self.call_counts: Counter[tuple] = Counter()
        self.min_call_count, self.unstable_call_count = 3, 0
        self.state: list = []
        self.activation_bytes = 0
        self.is_enabled = True
        self.compiled_function: Callable | None = None

    def __reduce__(self) -> tuple:
        """A copy of the module has other addresses, so it starts without graphs."""
        return type(self), (self.name, self.max_graphs)

    def use_compiled(self, function: Callable) -> None:
        """Capture `function` from now on. Eager calls keep to the original."""
        self.compiled_function = function
        self.graphs.clear()

    def __call__(self, module: nn.Module, function: Callable, *args: Any) -> Any:
        """Return `function(*args)`, where `args` are nested tensors and `module` has the state."""
        if not (self.is_enabled and torch.is_grad_enabled()):
            return function(*args)
        self._track_state(module)
        key = tuple((x.shape, x.dtype, x.requires_grad) for x in tree_leaves(args))
        self.call_counts[key] += 1
        is_due = self.call_counts[key] >= self.min_call_count and len(self.graphs) < self.max_graphs
        if is_due and key not in self.graphs:
            try:
                _require_capturable(module)
                self.graphs[key] = self._capture(module, self.compiled_function or function, args)
            except Exception as error:  # the eager call repeats any error that is not the capture's
                self._disable(describe_error(error)[:200])
        if (graph := self.graphs.get(key)) and not graph.is_busy:
            return graph(*args)
        allocated_bytes = torch.cuda.memory_allocated()
        outputs = function(*args)
        self.activation_bytes = torch.cuda.memory_allocated() - allocated_bytes
        return outputs

    def _capture(self, module: nn.Module, function: Callable, args: tuple) -> CapturedCall:
        """A graph keeps its memory, so a later eager step needs as much again."""
        cached_bytes = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        if MEMORY_FACTOR * self.activation_bytes > torch.cuda.mem_get_info()[0] + cached_bytes:
            raise RuntimeError('the GPU lacks the memory for a graph beside an eager step')
        return CapturedCall(module, function, args)

    def _track_state(self, module: nn.Module) -> None:
        state = get_module_state(module)
        if state == self.state:
            self.unstable_call_count = 0
            return
        if self.graphs:
            self.min_call_count *= 2  # so that frequent changes do not cause frequent captures
        self.graphs.clear()
        self.call_counts.clear()
        self.state = state
        self.unstable_call_count += 1
        if self.unstable_call_count == MAX_UNSTABLE_CALLS:
            self._disable('an attribute of a module changes at every step')

    def _disable(self, reason: str) -> None:
        self.is_enabled = False
        self.graphs.clear()
        logger.warning(f'The {self.name} runs eagerly, without CUDA graphs: {reason}')
