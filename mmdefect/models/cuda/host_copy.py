"""Read device scalars without waiting for the kernels that were queued after them."""

from collections import UserDict
from collections.abc import Mapping
from functools import cached_property

import torch
from torch import Tensor


class HostScalars(UserDict):
    """CPU copies of CUDA scalars. The first access waits for the copy, not for the whole stream."""

    def __init__(self, scalars: Mapping[str, Tensor]) -> None:
        self._names = list(scalars)
        values = torch.stack([value.detach().float() for value in scalars.values()])
        self._values = values.to('cpu', non_blocking=True)
        self._copied = torch.cuda.current_stream(values.device).record_event()

    @cached_property
    def data(self) -> dict[str, Tensor]:  # type: ignore[override]
        self._copied.synchronize()
        return dict(zip(self._names, self._values.clone(), strict=True))
