"""The bundle format: a directory with `model.onnx` and `manifest.json`."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, field
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Interval
from pydantic import ConfigDict, Field, TypeAdapter
from pydantic.dataclasses import dataclass

from mmdefect import __version__
from mmdefect.io.checkpoint_file import find_checkpoint
from mmdefect.ops.anomaly_map import ANOMALY_CLASS, AnomalyConfig
from mmdefect.ops.image_statistics import ImageStatistics
from mmdefect.ops.letterbox import PAD_VALUE
from mmdefect.ops.nms import Fraction, PositiveInt, Suppression
from mmdefect.ops.screening import ScreenRecord
from mmdefect.ops.tiling import TilingConfig
from mmdefect.utils import pretrained
from mmdefect.utils.errors import InputError, require_readable_format
from mmdefect.utils.files import write_json
from mmdefect.utils.validation import describe_validation_error

# Format 2 adds `anomaly`. A bundle without it is written as format 1, which older releases read.
FORMAT_VERSION = 2
MANIFEST_FILE, NETWORK_FILE = 'manifest.json', 'model.onnx'
DEFAULT_THRESHOLD = 0.25
TRAINING_KEYS = ('config_name', 'configured', 'data_root', 'split_hash')
RUN_KEYS = ('img_scale', 'batch_size', 'max_epochs', 'seed')  # `export` records these too
INPUT_FORMAT = dict(dtype='uint8', layout='NHWC', channels='BGR', pad_value=PAD_VALUE)
HEADER = dict(mmdefect_format=FORMAT_VERSION, mmdefect_version=__version__, input=INPUT_FORMAT)
# For models that do not record these fields: their values on NEU-DET's training split.
NEU_DET_SPLIT_HASH = 'ed105b894d3d5a1ff31e5ef92a2557192ac3df37f8f0f5ba92657edf75cd2c86'
NEU_DET_FIELDS = dict(
    source_size=(200, 200),
    image_statistics=dict(
        brightness=(39.62, 241.09), contrast=(0.76, 11.76), sharpness=(0.77, 9.81),
        noise=(0.68, 11.59),
    ),
)  # fmt: skip


def _get_dataset_fields(stored: Mapping, split_hash: str | None) -> dict[str, Any]:
    defaults = NEU_DET_FIELDS if split_hash == NEU_DET_SPLIT_HASH else {}
    return {key: stored.get(key) or defaults.get(key) for key in NEU_DET_FIELDS}


@dataclass(config=ConfigDict(extra='forbid'), frozen=True)
class Manifest:
    """Everything that inference needs except the weights. The field names are the JSON keys.

    Args:
        precision: With `auto`, OpenVINO computes in 16 bits on CPUs that support it.
        sha256: The checksum of `model.onnx`.
        records: The results of training, export checks and calibration.
        source_size: The typical width and height of the training images, if known.
        image_statistics: What the training images look like, if known.
        anomaly: Set by `learn`. The last class is then `anomaly`, and has no `scores` column.
        screen: The export's check of the tile screen. Without it, every tile runs.
    """

    classes: tuple[str, ...]
    framing: TilingConfig
    white_level: Annotated[int, Interval(ge=1, le=65535)] | None
    suppression: Suppression
    thresholds: dict[str, Fraction]
    precision: Annotated[str, Field(pattern='^(auto|float32|int8)$')] = 'float32'
    sha256: str = ''
    records: dict[str, Any] = field(default_factory=dict)
    source_size: tuple[PositiveInt, PositiveInt] | None = None
    image_statistics: ImageStatistics | None = None
    anomaly: AnomalyConfig | None = None
    screen: ScreenRecord | None = None

    def __post_init__(self) -> None:
        if sorted(self.thresholds) != sorted(self.classes):
            raise ValueError('thresholds must have exactly one key for each of classes')
        if self.suppression.score_thr >= 1:
            raise ValueError('suppression.score_thr must be less than 1')
        if self.anomaly and self.classes[-1:] != (ANOMALY_CLASS,):
            raise ValueError(f'with anomaly, the last of classes must be {ANOMALY_CLASS!r}')
        if self.screen and not self.anomaly:
            lengths = list(map(len, self.screen.missed_scores))
            if lengths != [len(self.classes)] * len(self.screen.margins):
                raise ValueError('screen.missed_scores must have one score per margin and class')

    @property
    def known_class_count(self) -> int:
        """The number of columns of the network's `scores` output."""
        return len(self.classes) - bool(self.anomaly)

    @property
    def output_names(self) -> tuple[str, ...]:
        names = ('boxes', 'scores') if self.known_class_count else ()
        return (*names, 'distances') if self.anomaly else names

    @classmethod
    def from_checkpoint(cls, meta: Mapping) -> Manifest:
        classes = tuple(meta['dataset_meta']['classes'])
        return cls(
            classes,
            TilingConfig(tuple(meta['img_scale']), **meta.get('tiling', {})),
            meta['white_level'],
            Suppression(**meta['model'].get('test_cfg') or {}),
            dict.fromkeys(classes, DEFAULT_THRESHOLD),
            records=dict(trained={key: meta[key] for key in TRAINING_KEYS}),
            **_get_dataset_fields(meta, meta['split_hash']),
        )


def resolve_model_path(path: Path) -> Path:
    """Map the pretrained model's name, or either file of a bundle, to the bundle directory."""
    if pretrained.is_pretrained_name(path) and not path.exists():
        return pretrained.DIRECTORY / path
    return path.parent if path.name in (MANIFEST_FILE, NETWORK_FILE) and path.is_file() else path


def find_model(path: Path) -> Path:
    """Return an existing bundle or an intact checkpoint, without importing PyTorch."""
    path = resolve_model_path(path)
    if not path.exists():
        raise InputError(f'No bundle or checkpoint {path}.')
    return path if is_bundle(path) else find_checkpoint(path)


def is_bundle(path: str | Path) -> bool:
    return Path(path).is_dir()


def write_manifest(directory: Path, manifest: Manifest) -> None:
    stored: dict[str, Any] = HEADER | asdict(manifest)
    if not manifest.screen:
        del stored['screen']
    if not manifest.anomaly:
        del stored['anomaly']
        stored['mmdefect_format'] = 1
    write_json(directory / MANIFEST_FILE, stored, indent=2)


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST_FILE
    if not path.is_file():
        best = directory / 'best.pth'
        hint = f'Did you mean {best}?' if best.is_file() else 'Make one with `mmdefect export`.'
        raise InputError(f'{directory} is not a bundle: it has no {MANIFEST_FILE}. {hint}')
    try:
        stored = json.loads(path.read_bytes())
        require_readable_format(path, stored['mmdefect_format'], FORMAT_VERSION)
        split_hash = stored['records'].get('trained', {}).get('split_hash')
        stored |= _get_dataset_fields(stored, split_hash)
        stored = dict(anomaly=None, screen=None) | stored
        if stored.get('input', INPUT_FORMAT) != INPUT_FORMAT:
            raise ValueError(f'input must be {INPUT_FORMAT}')
        fields = json.dumps({key: stored[key] for key in Manifest.__dataclass_fields__})
        return TypeAdapter(Manifest).validate_json(fields, strict=True)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = describe_validation_error(error)
        raise InputError(f'{path} is not a valid manifest ({cause}).') from error


def require_matching_shapes(manifest: Manifest, shapes: Mapping[str, Sequence]) -> None:
    """Compare `manifest` with the shapes of the network's input and outputs, by name."""
    image, outputs = shapes['image'], sorted(shapes.keys() - {'image'})
    if (size := (image[2], image[1])) != manifest.framing.input_size:
        mismatch = f'input_size is {manifest.framing.input_size}, but the network takes {size}'
    elif outputs != sorted(manifest.output_names):
        mismatch = f'it needs the outputs {manifest.output_names}, but the network has {outputs}'
    elif 'scores' in shapes and (count := shapes['scores'][-1]) != manifest.known_class_count:
        mismatch = f'it lists {manifest.known_class_count} classes, but the network has {count}'
    else:
        return
    raise InputError(f'{MANIFEST_FILE} does not match {NETWORK_FILE}: {mismatch}. Export it again.')


def read_network(directory: Path, manifest: Manifest) -> bytes:
    """Verify the checksum, because a corrupt network can load and detect nothing."""
    path = directory / NETWORK_FILE
    network = path.read_bytes() if path.is_file() else b''
    if hashlib.sha256(network).hexdigest() != manifest.sha256:
        raise InputError(f'{path} is missing, damaged or from another bundle. Copy it again.')
    return network
