"""Keep gradients in the layout that PyTorch's CPU kernels are fast on."""

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F


def pack_gradient(x: Tensor) -> Tensor:
    """Return the map `x`, whose gradient will be copied into dense channels-last layout.

    Concatenation and attention hand back gradients as narrow or transposed slices, on which the
    CPU kernels of SiLU and batch norm fall back to scalar code, several times slower.
    """
    if x.requires_grad and x.is_cpu:
        x.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
    return x


@MODELS.register_module()
class PackedSiLU(nn.Module):
    """SiLU for channels-last maps.

    Args:
        inplace: Ignored; `ConvModule` passes it. In place, autograd would copy the input.
    """

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return pack_gradient(F.silu(x))
