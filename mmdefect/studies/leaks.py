"""Reject initial weights that were trained on the images that a fold scores."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from mmdefect.data.content_hashes import read_content_hashes
from mmdefect.data.provenance import Provenance
from mmdefect.engine.fine_tuning import read_weights
from mmdefect.studies.folds import Fold, pool_folds
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import format_count


def require_unseen_images(checkpoints: Iterable[str], root: Path, folds: Sequence[Fold]) -> None:
    for checkpoint in checkpoints:
        provenance = Provenance.from_checkpoint(read_weights(checkpoint)['meta'], [root])
        hashes = set(read_content_hashes(root, pool_folds(folds).images))
        if seen_count := len(hashes.intersection(provenance.image_hashes)):
            raise InputError(
                f'{checkpoint} was trained on {format_count(seen_count, "image")} of {root}, and '
                '`folds` scores every image. Give `load_from` weights from other data.'
            )
