"""Task-aligned label assignment (Feng et al., TOOD, arXiv:2108.07755)."""

from typing import NamedTuple

import torch
from mmyolo.models.losses import bbox_overlaps
from mmyolo.registry import TASK_UTILS
from torch import Tensor


class Positives(NamedTuple):
    """P cells that must detect a box; each field is (P,)."""

    target: Tensor  # row of the box in `targets`
    cell: Tensor
    score: Tensor  # the target class score


@TASK_UTILS.register_module()
class SparseTaskAlignedAssigner:
    """Assign to each box the cells inside it whose predictions match it best.

    MMYOLO's assigner pads each image to the most boxes of any, and leaves a box thinner than the
    stride without a cell. This one takes a flat list of boxes, and widens each to one cell.

    Args:
        topk: Cells per box.
        alpha: Exponent of the class score in the ranking.
        beta: Exponent of CIoU in the ranking.
    """

    def __init__(self, topk: int = 10, alpha: float = 0.5, beta: float = 6.0) -> None:
        self.topk, self.alpha, self.beta = topk, alpha, beta

    @torch.no_grad()
    def __call__(
        self,
        boxes: Tensor,
        logits: Tensor,
        points: Tensor,
        targets: Tensor,
        min_side: float,
        is_padded: bool = False,
    ) -> Positives:
        """Assign cells to targets.

        Args:
            boxes: (B, N, 4) predicted xyxy.
            logits: (B, N, classes).
            points: (N, 2) cell centres.
            targets: (G, 6) rows of image index, label and xyxy.
            min_side: The finest stride.
            is_padded: `targets` come from `pad_targets`. No shape then depends on values: the
                result has G * topk entries, and the unassigned ones have a score of 0.
        """
        image, label, xyxy = targets[:, 0].long(), targets[:, 1].long(), targets[:, 2:]
        centre = (xyxy[:, :2] + xyxy[:, 2:]) / 2  # (G, 2)
        half_size = (xyxy[:, 2:] - xyxy[:, :2]).clamp(min=min_side + 0.01) / 2
        inside = (points[:, 0] - centre[:, :1]).abs_() < half_size[:, :1]  # (G, N)
        inside &= (points[:, 1] - centre[:, 1:]).abs_() < half_size[:, 1:]

        def compute_alignment(target: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
            predicted = boxes[image[target], cell]
            overlap = bbox_overlaps(predicted, xyxy[target], 'ciou', 'xyxy').clamp(min=0)
            score = logits[image[target], cell, label[target]].sigmoid()
            return overlap, score.pow(self.alpha) * overlap.pow(self.beta)

        rows = torch.arange(len(targets), device=targets.device)[:, None]  # (G, 1)
        if is_padded:
            alignment = compute_alignment(rows, torch.arange(len(points), device=rows.device))[1]
            ranking = alignment.where(inside & (label[:, None] >= 0), -1)  # (G, N)
        else:
            target, cell = inside.nonzero().T
            ranking = boxes.new_full(inside.shape, -1)
            ranking[target, cell] = compute_alignment(target, cell)[1]
        alignment, cell = ranking.topk(min(self.topk, len(points)), sorted=False)  # (G, topk)
        overlap = compute_alignment(rows, cell)[0].where(alignment >= 0, -1)

        # A cell that several boxes claim goes to the first of those that it overlaps most.
        claim = image[:, None] * len(points) + cell

        def is_maximum_of_cell(values: Tensor) -> Tensor:
            maxima = values.new_empty(boxes.shape[:2].numel())
            maxima.scatter_reduce_(0, claim.flatten(), values.flatten(), 'amax', include_self=False)
            return values == maxima[claim]

        is_positive = is_maximum_of_cell(overlap) & (alignment >= 0)
        is_positive &= is_maximum_of_cell((-rows).where(is_positive, -len(targets)))
        alignment, overlap = alignment * is_positive, overlap * is_positive
        # No additive epsilon: the alignments of a thin box are far below any usual one.
        fraction = alignment / alignment.amax(1, keepdim=True).clamp(min=1e-30)
        fields = rows.expand_as(cell), cell, fraction * overlap.amax(1, keepdim=True)
        return Positives(*(x.flatten() if is_padded else x[is_positive] for x in fields))
