"""What a model was trained on: `meta['provenance']` of a checkpoint, or a file in a bundle."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel, NonNegativeInt

from mmdefect.data.content_hashes import read_content_hashes
from mmdefect.data.store import StoredSplit, get_annotation_path, read_split
from mmdefect.utils.errors import InputError, require_readable_format
from mmdefect.utils.files import write_json
from mmdefect.utils.validation import describe_validation_error

FORMAT_VERSION = 1
PROVENANCE_FILE = 'provenance.json'
# By split hash, the training images of NEU-DET's benchmark split, for models without a record.
KNOWN_SPLITS_FILE = Path(__file__).with_name('known_splits.json')


class Provenance(BaseModel, defer_build=True):
    """The field names are stored keys. Models of version 0.1.0 recorded none of them.

    Args:
        started: When the run began, in ISO 8601.
        initial_weights: The run's `load_from`.
        image_count, box_counts: The run's training images, and their boxes per class.
        best: The `epoch` and validation metrics of the run's best weights.
        image_hashes: The content hashes of the training images, and of those of `initial_weights`.
        has_all_hashes: False if the hashes of some of those images are unknown.
    """

    started: str | None = None
    initial_weights: str | None = None
    image_count: NonNegativeInt | None = None
    box_counts: dict[str, NonNegativeInt] = {}
    best: dict[str, int | float] | None = None
    has_all_hashes: bool = False
    image_hashes: list[str] = []

    @classmethod
    def from_splits(cls, splits: Iterable[tuple[Path, StoredSplit]]) -> Provenance:
        """`splits` has the dataset directory of each split."""
        hashes: list[str] = []
        box_counts: Counter[str] = Counter()
        for root, split in splits:
            hashes += read_content_hashes(root, split.images)
            box_counts.update(split.classes[i] for image in split.images for i in image.labels)
        return cls(
            image_count=len(hashes) or None,
            box_counts=dict(sorted(box_counts.items())),
            has_all_hashes=bool(hashes),
            image_hashes=sorted(set(hashes)),
        )

    @classmethod
    def look_up(cls, trained: Mapping) -> Provenance:
        """Return the record of a public split with this `split_hash`, or an empty one."""
        return cls(**json.loads(KNOWN_SPLITS_FILE.read_bytes()).get(trained.get('split_hash'), {}))

    @classmethod
    def recover(cls, trained: Mapping, roots: Iterable[Path] = ()) -> Provenance:
        """Read an old model's training images from its dataset, if that is unchanged.

        Args:
            trained: The model's `data_root` and `split_hash`.
            roots: Other directories in which the dataset may be.
        """
        if (known := cls.look_up(trained)).image_hashes:
            return known
        for root in map(Path, filter(None, [*roots, trained.get('data_root')])):
            with contextlib.suppress(InputError):
                split = read_split(get_annotation_path(root, 'train'))
                if split.split_hash and split.split_hash == trained.get('split_hash'):
                    return cls.from_splits([(root, split)])
        return cls()

    @classmethod
    def from_checkpoint(cls, meta: Mapping, roots: Iterable[Path] = ()) -> Provenance:
        stored = meta.get('provenance')
        provenance = cls.model_validate(stored) if stored else cls.recover(meta, roots)
        return provenance.model_copy(update=dict(best=meta.get('best')))


def write_provenance(directory: Path, provenance: Provenance, sha256: str) -> None:
    """`sha256` is the checksum of the bundle's network."""
    header = dict(mmdefect_format=FORMAT_VERSION, sha256=sha256)
    write_json(directory / PROVENANCE_FILE, header | provenance.model_dump())


def read_provenance(directory: Path, sha256: str) -> Provenance | None:
    """Return None for a bundle without the file."""
    path = directory / PROVENANCE_FILE
    if not path.is_file():
        return None
    try:
        stored = json.loads(path.read_bytes())
        require_readable_format(path, stored['mmdefect_format'], FORMAT_VERSION)
        if stored['sha256'] != sha256:
            raise ValueError('its sha256 is that of another network')
        return Provenance.model_validate(stored)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        cause = describe_validation_error(error)
        raise InputError(f'{path} is damaged ({cause}). Export the bundle again.') from error
