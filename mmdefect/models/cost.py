"""Count a model's parameters and operations."""

import copy

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from mmdefect.models.deployed import fuse_layers
from mmdefect.ops.letterbox import Size


@torch.no_grad()
def compute_model_cost(model: nn.Module, input_size: Size) -> dict[str, float]:
    """GFLOPs are twice the multiply-adds of one input. As in the papers, `gflops` counts only
    convolutions and linear layers, and attention's own products are given apart."""
    fused, shape = copy.deepcopy(model).cpu().eval(), input_size[::-1]
    fuse_layers(fused)
    # The counter knows no fused attention kernel on the CPU.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        getattr(fused, 'decode', fused)(torch.zeros(1, 3, *shape))
    attention = counter.get_flop_counts()['Global'].get(torch.ops.aten.bmm, 0)
    return dict(
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        fused_parameters=sum(parameter.numel() for parameter in fused.parameters()),
        gflops=(counter.get_total_flops() - attention) / 1e9,
        attention_gflops=attention / 1e9,
    )
