"""The channels of the feature maps that one component passes to the next."""

from collections.abc import Sequence

from torch import Tensor

from mmdefect.utils.errors import InputError


def expand_to_levels(channels: Sequence[int] | int, level_count: int) -> Sequence[int]:
    """MMDetection's necks take one channel count for all levels, and MMYOLO's one per level."""
    return [channels] * level_count if isinstance(channels, int) else channels


def require_channels(component: object, maps: Sequence[Tensor], expected: Sequence[int]) -> None:
    """Reject `maps` whose count or channels differ from `expected`. It reads only shapes."""
    actual = [x.shape[1] for x in maps]
    if actual != list(expected):
        raise InputError(
            f'{type(component).__name__} expects feature maps of {list(expected)} channels, but '
            f"received {actual}. Change its `in_channels`, or the preceding component's "
            '`out_indices` or `out_levels`.'
        )
