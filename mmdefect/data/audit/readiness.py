"""Decide which findings must be fixed before training."""

from mmdefect.data.audit.kinds import WARNING
from mmdefect.data.audit.schema import Audit

# A warning blocks training once its count exceeds this fraction of the images.
DEFAULT_TOLERANCE = 0.02
TOLERANCES = dict(
    class_typo=0,
    # The import repaired these. Only a high count suggests a systematic error.
    **dict.fromkeys(['box_clipped', 'repeated_box', 'listed_twice', 'merged_labels'], 0.25),
)
# These concern the training options or the split, not the labels.
ADVISORY_KINDS = frozenset({'too_small', 'fixed_scene', 'large_group', 'unnamed_classes'})


def find_blocking_kinds(audit: Audit) -> list[str]:
    """Return the kinds of finding that would spoil a model or its scores, most serious first."""
    train, val = audit.splits['train'], audit.splits['val']

    def is_blocking(kind: str, count: int) -> bool:
        if kind == 'empty_split':
            return not (train.box_count and val.box_count)
        if kind == 'class_missing':
            return not all(train.boxes_by_class.values())
        total = audit.image_count - train.image_count if kind == 'leak' else audit.image_count
        return count > TOLERANCES.get(kind, DEFAULT_TOLERANCE) * total

    return [
        kind
        for kind, finding in audit.findings.items()
        if finding.level == WARNING
        and kind not in ADVISORY_KINDS
        and is_blocking(kind, finding.count)
    ]
