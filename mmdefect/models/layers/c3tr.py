"""C3 with a transformer layer (as in S-C-B-YOLO, doi:10.3390/math14010110)."""

from mmyolo.registry import MODELS
from torch import Tensor, nn

from mmdefect.models.layers.attention import compute_attention
from mmdefect.models.layers.csp import C3


class AttentionInput(nn.Sequential):
    """The layer's own projection to queries, keys or values, then multi-head attention's."""

    def __init__(self, channels: int) -> None:
        inner = nn.Linear(channels, channels)
        # As nn.MultiheadAttention, which initializes its three projections as one matrix.
        nn.init.xavier_uniform_(inner.weight, gain=0.5**0.5)
        nn.init.zeros_(inner.bias)
        super().__init__(nn.Linear(channels, channels, bias=False), inner)


class TransformerLayer(nn.Module):
    """One token per cell; no normalization, activation or class token.

    It avoids nn.MultiheadAttention, whose `in_proj_*` MMYOLO's optimizer never collects.
    """

    def __init__(self, channels: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.position = nn.Linear(channels, channels)
        self.qkv = nn.ModuleList(AttentionInput(channels) for _ in range(3))
        self.project = nn.Linear(channels, channels)
        nn.init.zeros_(self.project.bias)
        self.feed_forward = nn.Sequential(
            nn.Linear(channels, channels, bias=False), nn.Linear(channels, channels, bias=False)
        )

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(2).transpose(1, 2)  # (B, HW, C)
        tokens = tokens + self.position(tokens)
        query, key, value = (  # 3 x (B, heads, HW, C / heads)
            layer(tokens).unflatten(2, (self.num_heads, -1)).transpose(1, 2) for layer in self.qkv
        )
        attended = compute_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + self.project(attended)
        tokens = tokens + self.feed_forward(tokens)
        return tokens.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)  # (B, C, H, W)


@MODELS.register_module()
class C3TR(C3):
    """A C3 block whose residual stack is replaced by one transformer layer.

    Args:
        in_channels: Channels of the input.
        out_channels: By default `in_channels`; the transformer is half as wide.
        num_heads: Attention heads.
    """

    def __init__(
        self, in_channels: int, out_channels: int | None = None, num_heads: int = 4
    ) -> None:
        out_channels = out_channels or in_channels
        if out_channels % (2 * num_heads):
            raise ValueError(
                f'C3TR needs out_channels divisible by {2 * num_heads}, got {out_channels}'
            )
        super().__init__(in_channels, out_channels, TransformerLayer(out_channels // 2, num_heads))
