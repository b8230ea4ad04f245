import pytest
import torch
from mmengine import ConfigDict
from mmyolo.models import YOLOv8Head, YOLOv8HeadModule

from mmdefect.models import SparseTaskAlignedAssigner
from tests.helpers import build_model, load_config

CENTRES = torch.arange(4.0, 64, 8)
POINTS = torch.cartesian_prod(CENTRES, CENTRES).flip(1)  # (64, 2), x running fastest


def assign(rows, half_size=10.0):
    boxes = torch.cat([POINTS - half_size, POINTS + half_size], 1)[None]
    targets = torch.tensor(rows).float()
    return SparseTaskAlignedAssigner()(boxes, torch.zeros(1, 64, 2), POINTS, targets, 8)


@pytest.mark.parametrize('seed', range(3))
def test_loss_and_gradient_match_mmyolo(seed):
    torch.manual_seed(seed)
    cfg = load_config('yolo11n_neu')
    head = build_model(cfg).bbox_head
    assigner = dict(num_classes=6, topk=10, alpha=0.5, beta=6.0, eps=1e-30, use_ciou=True)
    reference_head = YOLOv8Head(
        dict(type='mmyolo.YOLOv8HeadModule', num_classes=6, in_channels=[8, 8, 8]),
        train_cfg=ConfigDict(assigner=dict(type='BatchTaskAlignedAssigner', **assigner)),
    )
    logits = [torch.randn(3, 6, side, side, requires_grad=True) for side in (16, 8, 4)]
    bins = [
        (torch.randn(3, 64, side, side) - torch.arange(64).view(64, 1, 1) % 16 / 3).requires_grad_()
        for side in (16, 8, 4)
    ]
    targets = torch.tensor(
        [[0, 1, 5, 9, 50, 60], [0, 4, 70, 60, 125, 110], [2, 0, 30, 20, 90, 99.0]]
    )

    def as_mmyolo_outputs(level_logits, level_bins):
        module = reference_head.head_module
        return YOLOv8HeadModule.forward_single(
            module, level_bins, lambda _: level_logits, lambda x: x
        )

    outputs = zip(*map(as_mmyolo_outputs, logits, bins, strict=False), strict=True)
    expected = reference_head.loss_by_feat(*outputs, targets, [{}] * 3)
    actual = head.loss_by_feat(logits, bins, targets, [{}] * 3)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)
    gradients = [torch.autograd.grad(sum(x.values()), logits + bins) for x in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize('left', [7, 8, 10, 13.5, 14.5])
def test_a_three_pixel_box_is_assigned_at_any_offset(left):
    positives = assign([[0, 1, left, 5, left + 3, 45]])
    assert positives.score.max() > 0.01
    assert (POINTS[positives.cell, 0] - left - 1.5).abs().max() <= 4


def test_a_contested_cell_goes_to_the_box_it_overlaps_most():
    positives = assign([[0, 0, 9, 9, 47, 47], [0, 1, 18, 18, 38, 38]])
    owner = dict(zip(positives.cell.tolist(), positives.target.tolist(), strict=True))
    assert len(owner) == len(positives.cell)
    assert owner[3 * 8 + 3] == 1  # the cell at (28, 28) predicts the small box exactly
