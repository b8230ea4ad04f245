"""Initialize a model so that equal layers of different models get equal weights."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

RANDOM_FILLS = (torch.ops.aten.uniform_.default, torch.ops.aten.normal_.default)
FINGERPRINT_LENGTH = 8


def make_generator(*identity: object) -> torch.Generator:
    digest = hashlib.sha256(repr(identity).encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:7]))


def get_fingerprint(tensor: Tensor) -> tuple:
    return tuple(tensor.shape), *tensor.detach().flatten()[:FINGERPRINT_LENGTH].tolist()


class FillRecorder(TorchDispatchMode):
    """Record the distribution of every random fill, under a fingerprint of the values drawn.

    Each fill is seeded by its shape and that shape's count. This also pairs most of the values
    that are changed after the fill, such as a head's biases, which no fingerprint then matches.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed
        self.shape_counts: Counter[tuple] = Counter()
        self.fills: dict[tuple, tuple[Callable, tuple]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in RANDOM_FILLS or args[0].device.type != 'cpu':
            return func(*args, **kwargs or {})
        self.shape_counts[shape := tuple(args[0].shape)] += 1
        func(*args, generator=make_generator(self.seed, shape, self.shape_counts[shape]))
        self.fills[get_fingerprint(args[0])] = func, args[1:]
        return args[0]


def iter_stable_names(module: nn.Module, prefix: str = '') -> Iterator[tuple[str, nn.Parameter]]:
    """Name a sequence's layers by class and count, so that an inserted layer renames no other."""
    yield from module.named_parameters(prefix, recurse=False)
    class_counts: Counter[str] = Counter()
    for name, child in module.named_children():
        if name.isdigit():
            class_counts[kind := type(child).__name__] += 1
            name = f'{kind}#{class_counts[kind]}'
        yield from iter_stable_names(child, f'{prefix}.{name}')


def build_paired_model(build_model: Callable[[], Any], seed: int) -> nn.Module:
    """Build and initialize a model, then draw each random parameter again, seeded by its name.

    Each keeps the distribution that its own layer chose. Constant and pretrained values stay.
    """
    with FillRecorder(seed) as recorder:
        model = build_model()
        model.init_weights()
    for name, parameter in iter_stable_names(model):
        if recorded := recorder.fills.get(get_fingerprint(parameter)):
            fill = partial(recorded[0], generator=make_generator(seed, name))
            parameter.data.copy_(fill(torch.empty(parameter.shape), *recorded[1]))
    return model
