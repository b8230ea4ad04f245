"""Each block against its formula, computed in NumPy without any torch operation."""

import numpy as np
import pytest
import torch
from scipy.special import erf, expit, softmax

from mmdefect.models import C3TR, CPCA, PST, SE, BiFPN, LiteralCPCA, PConv
from mmdefect.models.layers.attention import compute_attention
from mmdefect.models.layers.c2psa import C2PSA
from mmdefect.models.layers.csp import C3k2
from mmdefect.models.necks.bifpn import WeightedFusion


def array(tensor):
    return tensor.detach().numpy()


def randomised(block):
    torch.manual_seed(0)
    for name, value in block.state_dict().items():
        if value.is_floating_point():
            std = value[0].numel() ** -0.5 if value.ndim > 1 else 0.3
            is_scale = name.endswith(('running_var', 'bn.weight'))
            value.uniform_(0.5, 1.5) if is_scale else value.normal_(0, std)
    return block.double().eval()


def check(block, formula, *shapes):
    block = randomised(block)
    inputs = [torch.randn(2, *shape, dtype=torch.float64) for shape in shapes]
    expected = [formula(block, *(array(x[image]) for x in inputs)) for image in range(2)]
    for layout in (torch.contiguous_format, torch.channels_last):
        actual = block(*(x.contiguous(memory_format=layout) for x in inputs))
        np.testing.assert_allclose(array(actual), expected, atol=1e-8)


def silu(x):
    return x * expit(x)


def conv(layer, x, stride=1, same=True, sideways=False):
    """Cross-correlate a (C, H, W) array with a dense or depthwise layer's kernel."""
    kernel = array(layer.weight).swapaxes(2, 3) if sideways else array(layer.weight)
    height, width = kernel.shape[2:]
    if same:
        x = np.pad(x, ((0, 0), (height // 2,) * 2, (width // 2,) * 2))
    windows = np.lib.stride_tricks.sliding_window_view(x, (height, width), (1, 2))
    rule = 'chwij,ocij->ohw' if kernel.shape[1] == len(x) else 'ohwij,ocij->ohw'
    result = np.einsum(rule, windows[:, ::stride, ::stride], kernel)
    return result if layer.bias is None else result + array(layer.bias)[:, None, None]


def cb(unit, x, **kwargs):
    bn = unit.bn
    mean, variance, gain, shift = (
        array(v)[:, None, None] for v in (bn.running_mean, bn.running_var, bn.weight, bn.bias)
    )
    return (conv(unit.conv, x, **kwargs) - mean) / np.sqrt(variance + 0.001) * gain + shift


def cbs(unit, x, **kwargs):
    return silu(cb(unit, x, **kwargs))


def linear(layer, tokens):
    return tokens @ array(layer.weight).T + (0 if layer.bias is None else array(layer.bias))


def attention(query, key, value):
    return softmax(query @ key.T / np.sqrt(query.shape[1]), 1) @ value


def tokens_of(x):
    return x.reshape(len(x), -1).T


def feed_forward(layers, x):
    return x + cb(layers[1], cbs(layers[0], x))


def test_se():
    def formula(block, x):
        hidden = np.maximum(conv(block.squeeze, x.mean((1, 2), keepdims=True)), 0)
        return x * expit(conv(block.excite, hidden))

    check(SE(16, reduction=2), formula, (16, 5, 7))


@pytest.mark.parametrize('stride', [1, 2])
def test_pconv(stride):
    def formula(block, x):
        def blade(unit, left, right, top, bottom):
            padded = np.pad(x, ((0, 0), (top, bottom), (left, right)))
            return cbs(unit, padded, stride=stride, same=False)

        assert block.horizontal.conv.weight.shape[2:] == (1, 3)
        branches = [
            blade(block.horizontal, 3, 0, 1, 0),
            blade(block.horizontal, 0, 3, 0, 1),
            blade(block.vertical, 0, 1, 3, 0),
            blade(block.vertical, 1, 0, 0, 3),
        ]
        result = cbs(block.merge, np.concatenate(branches), same=False)
        assert result.shape == (8, 6 // stride, 10 // stride)
        return result

    check(PConv(5, 8, stride), formula, (5, 6, 10))


def test_cpca():
    def formula(block, x):
        def gate(pooled):
            first, _, second, _ = block.channel_gate
            return expit(conv(second, np.maximum(conv(first, pooled), 0)))

        x = conv(block.mix, x)
        x = x * (1 + erf(x / np.sqrt(2))) / 2
        x = x * (gate(x.mean((1, 2), keepdims=True)) + gate(x.max((1, 2), keepdims=True)))
        local = conv(block.local, x)
        strips = [conv(pair.down, conv(pair.across, local, sideways=True)) for pair in block.strips]
        return conv(block.mix, conv(block.mix, local + sum(strips)) * x)

    check(CPCA(8), formula, (8, 9, 13))


def test_literal_cpca():
    def formula(block, x):
        def apply_mlp(pooled):
            return conv(block.mlp[2], np.maximum(conv(block.mlp[0], pooled), 0))

        mean, peak = x.mean((1, 2), keepdims=True), x.max((1, 2), keepdims=True)
        x = expit(apply_mlp(mean) + apply_mlp(peak)) * x
        strips = [conv(pair.down, conv(pair.across, x, sideways=True)) for pair in block.strips]
        return expit(conv(block.merge, np.concatenate(strips))) * x

    check(LiteralCPCA(8), formula, (8, 9, 13))
    assert sum(x.numel() for x in LiteralCPCA(256).parameters()) == 251_456


def upsample_bilinear(x):
    for axis in (1, 2):
        cells = np.arange(x.shape[axis])
        places = (np.arange(2 * len(cells)) + 0.5) / 2 - 0.5
        x = np.apply_along_axis(lambda line, p=places, c=cells: np.interp(p, c, line), axis, x)
    return x


@pytest.mark.parametrize(('topk', 'num_blocks'), [(0, 1), (3, 1), (2, 2), (13, 1)])
def test_pst(topk, num_blocks):
    def step(unit, x, z):
        queries = cb(unit.query, x)
        coarse, fine = cb(unit.key_value, z), cb(unit.key_value, x)
        outputs, values = [], []
        for head in range(2):
            query = tokens_of(queries[32 * head :][:32])
            key, value = np.split(coarse[64 * head :][:64], 2)
            output = attention(query, tokens_of(key), tokens_of(value))
            if 0 < topk <= 12:
                best = np.argsort(-(query @ tokens_of(key).T).mean(0))[:topk]
                cells = [
                    fine[64 * head : 64 * head + 64, 2 * row + down, 2 * column + across]
                    for row, column in zip(*np.unravel_index(best, (3, 4)), strict=True)
                    for down, across in np.ndindex(2, 2)
                ]
                detail = attention(query, *np.split(np.array(cells), 2, axis=1))
                gate = expit(linear(unit.gate, np.hstack([output, detail])))
                output = gate * detail + (1 - gate) * output
            outputs.append(output.T.reshape(32, 6, 8))
            values.append(value)
        position = upsample_bilinear(cb(unit.position, np.concatenate(values)))
        return feed_forward(unit.feed_forward, x + cb(unit.project, np.vstack(outputs) + position))

    def formula(block, fine, coarse):
        parts, z = [cbs(block.reduce_fine, fine)], cbs(block.reduce_coarse, coarse)
        for unit in block.blocks:
            parts.append(step(unit, parts[-1], z))
        return cbs(block.merge, np.concatenate(parts))

    check(PST(10, 6, 128, num_blocks, topk), formula, (10, 6, 8), (6, 3, 4))


@pytest.mark.parametrize('topk', [0, 4])
def test_the_pst_gate_trains_only_with_the_fine_branch(topk):
    block = PST(8, 8, 64, topk=topk)
    block(torch.randn(2, 8, 8, 8), torch.randn(2, 8, 4, 4)).square().sum().backward()
    gate = block.blocks[0].gate.weight
    assert not gate.any()
    assert gate.grad.any() if topk else not gate.requires_grad


def test_c3tr():
    def formula(block, x):
        layer = block.body
        t = tokens_of(cbs(block.main, x))
        t = t + linear(layer.position, t)
        heads = [np.split(linear(inner, linear(own, t)), 4, axis=1) for own, inner in layer.qkv]
        t = t + linear(layer.project, np.hstack(list(map(attention, *heads, strict=False))))
        t = t + linear(layer.feed_forward[1], linear(layer.feed_forward[0], t))
        return cbs(block.merge, np.vstack([t.T.reshape(-1, 3, 5), cbs(block.side, x)]))

    check(C3TR(12, 32), formula, (12, 3, 5))


def test_c2psa():
    def formula(block, x):
        bypass, z = np.split(cbs(block.split, x), 2)
        (unit,) = block.blocks
        heads = [np.split(head, [32, 64]) for head in np.split(cb(unit.qkv, z), 2)]
        output = np.vstack([attention(*map(tokens_of, head)).T for head in heads]).reshape(z.shape)
        z = z + cb(unit.project, output + cb(unit.position, np.vstack([h[2] for h in heads])))
        return cbs(block.merge, np.vstack([bypass, feed_forward(unit.feed_forward, z)]))

    check(C2PSA(256, 1), formula, (256, 2, 3))


@pytest.mark.parametrize('nested', [False, True])
def test_c3k2(nested):
    def residual(unit, x):
        return x + cbs(unit.expand, cbs(unit.reduce, x))

    def c3k(unit, x):
        main = residual(unit.body[1], residual(unit.body[0], cbs(unit.main, x)))
        return cbs(unit.merge, np.vstack([main, cbs(unit.side, x)]))

    def formula(block, x):
        parts = np.split(cbs(block.split, x), 2)
        for unit in block.units:
            parts.append((c3k if nested else residual)(unit, parts[-1]))
        return cbs(block.merge, np.vstack(parts))

    check(C3k2(6, 16, 2, nested), formula, (6, 4, 5))


@pytest.mark.parametrize('literal', [False, True])
def test_bifpn(literal):
    def fuse(node, *maps):
        weights = array(node.weight) if literal else np.maximum(array(node.weight), 0)
        total = sum(w * x for w, x in zip(weights, maps, strict=True)) / (weights.sum() + 0.0001)
        return total if literal else conv(node.conv, silu(total))

    def c3(layer, x):
        (unit,) = layer.blocks
        main = cbs(unit.conv2, cbs(unit.conv1, cbs(layer.main_conv, x)))
        return cbs(layer.final_conv, np.vstack([main, cbs(layer.short_conv, x)]))

    def up(x):
        return x.repeat(2, 1).repeat(2, 2)

    neck = randomised(BiFPN([8, 16, 32], literal=literal))
    for node in neck.modules():
        if isinstance(node, WeightedFusion):
            node.weight.data.uniform_(0.2, 2)
    neck.fuse_up5.weight.data[1] *= -1
    inputs = [torch.randn(1, 8 * 2**level, 8 >> level, 12 >> level).double() for level in range(3)]
    row4, row6, row10 = (array(x[0]) for x in inputs)
    row11 = cbs(neck.reduce5, row10)
    row14 = c3(neck.top_down4, fuse(neck.fuse_down4, up(row11), row6))
    row18 = c3(neck.top_down3, fuse(neck.fuse_down3, up(cbs(neck.reduce4, row14)), row4))
    row19 = cbs(neck.downsample3, row18, stride=2)
    row21 = c3(neck.bottom_up4, fuse(neck.fuse_up4, row19, row14, row6))
    row24 = c3(neck.bottom_up5, fuse(neck.fuse_up5, cbs(neck.downsample4, row21, stride=2), row11))
    for actual, expected in zip(neck(inputs), (row18, row21, row24), strict=True):
        np.testing.assert_allclose(array(actual[0]), expected, atol=1e-8)


def test_attention_in_bfloat16_agrees_with_float32():
    torch.manual_seed(0)
    tensors = torch.randn(3, 2, 2, 20, 32)
    actual = compute_attention(*tensors.bfloat16()).float()
    torch.testing.assert_close(actual, compute_attention(*tensors), atol=0.03, rtol=0)


@pytest.mark.parametrize(
    'build', [lambda: PConv(8, 6), lambda: PST(8, 8, 96), lambda: C3TR(12), lambda: BiFPN([8, 8])]
)
def test_impossible_widths_are_rejected(build):
    with pytest.raises(ValueError, match='needs'):
        build()
