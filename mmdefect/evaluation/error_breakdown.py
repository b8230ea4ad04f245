"""Attribute lost AP50 to kinds of error, by the method of the TIDE toolbox."""

import numpy as np

from mmdefect.evaluation.matching import UNMATCHED, MatchTable
from mmdefect.evaluation.precision import Curve, compute_coco_ap, get_coco_mask

DETECTION_ERRORS = ('localization', 'classification', 'duplicate', 'background', 'both')
ERROR_KINDS = ('classification', 'localization', 'both', 'duplicate', 'background', 'missed')
FOREGROUND_IOU, BACKGROUND_IOU = 0.5, 0.1


def classify_errors(table: MatchTable, matches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each detection's error kind, or '', and the box that correcting it would match."""
    # Per detection: the highest IoU and its box, among boxes of its class and of other classes.
    ious, boxes = np.zeros((2, len(matches))), np.full((2, len(matches)), UNMATCHED)
    row = column = 0
    for image_ious in table.ious:
        row_count, column_count = image_ious.shape
        rows, labels = (
            slice(row, row + row_count),
            table.ground_truth.labels[column:][:column_count],
        )
        if image_ious.size:
            is_same_class = table.detections.labels[rows, None] == labels
            by_group = image_ious * np.stack([is_same_class, ~is_same_class])
            ious[:, rows], boxes[:, rows] = by_group.max(2), by_group.argmax(2) + column
        row, column = rows.stop, column + column_count
    same, other = ious
    conditions = [  # the first that holds applies
        matches != UNMATCHED,
        (same >= BACKGROUND_IOU) & (same < FOREGROUND_IOU),
        other >= FOREGROUND_IOU,
        same >= FOREGROUND_IOU,
        other <= BACKGROUND_IOU,
    ]
    kinds = np.select(conditions, ['', *DETECTION_ERRORS[:-1]], DETECTION_ERRORS[-1])
    return kinds, np.select([kinds == 'localization', kinds == 'classification'], boxes, UNMATCHED)


def compute_error_costs(table: MatchTable, matches: np.ndarray) -> dict[str, float]:
    """Return the gain in COCO AP50 from correcting each kind of error alone."""
    is_counted, box_labels = get_coco_mask(table), table.ground_truth.labels
    order = np.argsort(-table.detections.scores, kind='stable')
    order = order[is_counted[order]]
    kinds, targets = (x[order] for x in classify_errors(table, matches))
    labels, matches = table.detections.labels[order], matches[order]
    # A correction matches a box only if no detection does, and no such error scores higher.
    is_correctable = np.zeros(len(order), bool)
    is_correctable[np.unique(targets, return_index=True)[1]] = True
    is_correctable &= (targets != UNMATCHED) & ~np.isin(targets, matches)
    is_missed = ~np.isin(np.arange(len(box_labels)), np.concatenate([matches, targets]))

    def compute_ap_without(kind: str | None) -> float:
        is_corrected = is_correctable & (kinds == kind)
        is_kept, is_matched = (kinds != kind) | is_corrected, (matches != UNMATCHED) | is_corrected
        corrected_labels = np.where(is_corrected, box_labels[targets], labels)
        counts = np.bincount(box_labels[~is_missed] if kind == 'missed' else box_labels)
        ap = [
            compute_coco_ap(Curve.from_matches(is_matched[is_kept & (corrected_labels == x)], n))
            for x, n in enumerate(counts.tolist())
            if n
        ]
        return float(np.mean(ap)) if ap else 1.0  # every box was missed

    baseline = compute_ap_without(None)
    return {kind: compute_ap_without(kind) - baseline for kind in ERROR_KINDS}
