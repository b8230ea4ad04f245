"""Learn an anomaly model from good images, as `mmdefect learn` does."""

import hashlib
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

import numpy as np

from mmdefect.anomaly.fitting import AnomalyFit, fit_anomaly_model
from mmdefect.anomaly.framing import choose_framing
from mmdefect.anomaly.good_images import GoodImages, require_enough_images
from mmdefect.anomaly.network import build_network
from mmdefect.anomaly.sampling import FrameSampler
from mmdefect.data.provenance import PROVENANCE_FILE, Provenance, read_provenance, write_provenance
from mmdefect.inference.backends import Backend
from mmdefect.inference.bundle import (
    MANIFEST_FILE,
    NETWORK_FILE,
    Manifest,
    read_network,
    resolve_model_path,
    write_manifest,
)
from mmdefect.inference.detector import Detector
from mmdefect.inspection.thresholds import CONFIDENCE, get_binomial_bound
from mmdefect.io.sensor import NO_MOSAIC, parse_bayer_pattern
from mmdefect.io.sources import list_inputs
from mmdefect.ops.anomaly_map import (
    ANOMALY_CLASS,
    ANOMALY_THRESHOLD,
    PATCH_SIZE,
    AnomalyConfig,
)
from mmdefect.ops.letterbox import Size
from mmdefect.ops.nms import Suppression
from mmdefect.ops.tiling import get_input_boxes
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import create_output_directory, write_file
from mmdefect.utils.messages import format_count, format_list

SIZE_SAMPLE_COUNT = 64
MAX_SIZE_RATIO = 3  # to the median side, for an image to be stretched like the others

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class LearningResult:
    """The result of `learn`, which displays as a summary.

    Args:
        directory: The bundle.
        good_count: The images that set the threshold. Each was held out when it was scored.
        flagged_count: Those of them that score above the threshold.
        suspects: The names of further images that seem defective, the most abnormal first.
        errors: Why each unusable input was skipped.
    """

    directory: Path
    false_alarm_rate: float
    good_count: int
    flagged_count: int
    suspects: list[str]
    errors: list[str]

    @property
    def false_alarm_bound(self) -> float:
        """The upper bound, at 95% confidence, on the fraction of good images that are flagged.

        It counts the suspects as false alarms, so it also holds if they are good.
        """
        count = len(self.suspects)
        return get_binomial_bound(self.flagged_count + count, self.good_count + count)

    def __repr__(self) -> str:
        count = len(self.suspects)
        text = (
            f'The threshold aims at false alarms on {100 * self.false_alarm_rate:g}% of good '
            f'images. It flags {self.flagged_count + count} of {self.good_count + count:,} '
            f'held-out ones: at most {self.false_alarm_bound:.1%}, '
            f'with {CONFIDENCE:.0%} confidence.'
        )
        if count:
            bound = get_binomial_bound(self.flagged_count, self.good_count)
            text += (
                f'\nOf those, {count} seemed defective and were not learned: '
                f'{format_list(self.suspects)}. If they are defective, the bound is {bound:.1%}.'
            )
        return text


def learn(
    inputs: str | Path | Sequence[str | Path],
    output_directory: str | Path,
    *,
    model: str | Path | None = None,
    minutes: float = 4.0,
    false_alarm_rate: float = 0.005,
    tile: int | None = None,
    white_level: int | None = None,
    bayer: str | None = None,
    overwrite: bool = False,
) -> LearningResult:
    """Learn from good images, and write a bundle that detects anything else as `anomaly`.

    Args:
        inputs: Images, videos, directories or globs. Up to a tenth may be defective.
        model: A detector's bundle to include. The defects that it detects keep their classes.
        minutes: The time limit. An input that would take longer is sampled evenly.
        false_alarm_rate: The fraction of good images that may have a detection.
        tile: The tile size in source pixels, or 0 to downscale every image whole.
        white_level, bayer: As for `Detector`.
        overwrite: Replace a bundle in `output_directory`.

    Example:
        >>> import cv2, numpy as np, mmdefect
        >>> from mmdefect.data.synthetic import make_surface
        >>> surfaces = [make_surface(np.random.default_rng(i), 96, True) for i in range(21)]
        >>> image, *good = np.uint8(surfaces)
        >>> _ = [cv2.imwrite(f'good_{index}.png', x) for index, x in enumerate(good)]
        >>> result = mmdefect.learn('good_*.png', 'bundle')
        >>> image[40:56, 30:60] = 40
        >>> mmdefect.Detector(result.directory)(image).names
        ['anomaly']
    """
    start, started = time.monotonic(), datetime.now(UTC).isoformat(timespec='seconds')
    if not 0 < false_alarm_rate <= 0.2:
        raise InputError(
            f'`false_alarm_rate` must be above 0 and at most 0.2, got {false_alarm_rate}.'
        )
    if not 0 < minutes <= 10**5:
        raise InputError(f'`minutes` must be above 0 and at most 100,000, got {minutes}.')
    if white_level is not None and not 1 <= white_level <= 65535:
        raise InputError(f'`white_level` must be from 1 to 65535, got {white_level}.')
    bayer = parse_bayer_pattern(bayer)
    directory, bundle = Path(output_directory), resolve_model_path(Path(model)) if model else None
    paths = list_inputs([inputs] if isinstance(inputs, str | Path) else inputs)
    if missing := [path for path in paths if not path.is_file()]:
        raise InputError(f'No image or video at {format_list(missing)}.')
    entries = MANIFEST_FILE, NETWORK_FILE, PROVENANCE_FILE
    with create_output_directory(
        directory, 'bundle', entries, overwrite=overwrite, source=bundle
    ) as staging:
        sampler = FrameSampler(paths)
        detector = _open_detector(bundle, tile, white_level) if bundle else None
        sizes = _read_sizes(sampler, detector.white_level if detector else white_level, bayer)
        detector = detector or _create_framing_detector(sizes, tile, white_level)
        images = GoodImages(sampler, detector, bayer)
        patch_count = _count_patches(detector, sizes)
        fit = fit_anomaly_model(images, patch_count, false_alarm_rate, start, 60 * minutes)
        flagged_count = int((fit.peaks >= fit.threshold_distance).sum())
        result = LearningResult(
            directory,
            false_alarm_rate,
            len(fit.peaks),
            flagged_count,
            fit.suspects,
            [*images.errors],
        )
        base = detector.manifest
        network = build_network(
            fit.bank, base.framing.input_size, read_network(bundle, base) if bundle else None
        )
        manifest = _build_manifest(base, fit, result, hashlib.sha256(network).hexdigest())
        provenance = Provenance(
            started=started, image_count=len(fit.image_hashes), has_all_hashes=True
        )
        if bundle:
            provenance = read_provenance(bundle, base.sha256) or Provenance()
        provenance.image_hashes = sorted(fit.image_hashes.union(provenance.image_hashes))
        write_file(staging / NETWORK_FILE, network)
        write_provenance(staging, provenance, manifest.sha256)
        write_manifest(staging, manifest)
    if result.errors:
        count = format_count(len(result.errors), 'input')
        logger.warning(f'Skipped {count}: {format_list(result.errors, 3)}')
    logger.info(f'{result}\nWrote the bundle {directory} ({manifest.framing})')
    return result


def _open_detector(bundle: Path, tile: int | None, white_level: int | None) -> Detector:
    if bundle.is_file():
        raise InputError(f'`model` must be a bundle. Make one: mmdefect export {bundle}')
    detector = Detector(bundle, tile=tile, white_level=white_level, bayer=NO_MOSAIC)
    if ANOMALY_CLASS in detector.classes:
        raise InputError(
            f'{bundle} already has the class {ANOMALY_CLASS}. For `model`, give the bundle of a '
            'detector without it.'
        )
    return detector


def _read_sizes(sampler: FrameSampler, white_level: int | None, bayer: str | None) -> np.ndarray:
    """Return the (N, 2) widths and heights of a sample of the frames."""
    sizes, errors = [], []
    for frame in sampler.read_first_frames(SIZE_SAMPLE_COUNT):
        try:
            sizes.append(frame.read_pixels(white_level, bayer).shape[1::-1])
        except InputError as error:
            errors.append(str(error))
    if not sizes:
        require_enough_images(0, errors)
    return np.array(sizes)


def _get_median_size(sizes: np.ndarray) -> Size:
    width, height = np.median(sizes, axis=0).astype(int).tolist()
    return width, height


def _create_framing_detector(
    sizes: np.ndarray, tile: int | None, white_level: int | None
) -> Detector:
    """Return a detector without a network, which frames images as the bundle will."""
    size = _get_median_size(sizes)
    framing, size_range = choose_framing(size, tile), None
    if not framing.tile:
        max_ratio = math.inf if tile == 0 else MAX_SIZE_RATIO
        clipped = sizes.clip(np.divide(size, max_ratio), np.multiply(size, max_ratio)).astype(int)
        size_range = tuple(clipped.min(0).tolist()), tuple(clipped.max(0).tolist())
    manifest = Manifest(
        (ANOMALY_CLASS,),
        framing,
        white_level,
        Suppression(),
        {ANOMALY_CLASS: ANOMALY_THRESHOLD},
        source_size=size,
        anomaly=AnomalyConfig(1.0, 2.0, size_range, has_outline=False),  # distances not yet fitted
    )
    return Detector((manifest, cast(Backend, None)), bayer=NO_MOSAIC)


def _count_patches(detector: Detector, sizes: np.ndarray) -> int:
    """Return the number of patches in the model inputs of an image of the median size."""
    image = detector.decode_image(np.zeros(_get_median_size(sizes)[::-1], np.uint8))
    input_count = len(get_input_boxes(image.transform, image.size))
    return input_count * math.prod(detector.framing.input_size) // PATCH_SIZE**2


def _build_manifest(
    base: Manifest, fit: AnomalyFit, result: LearningResult, sha256: str
) -> Manifest:
    records = {key: value for key, value in base.records.items() if key != 'cost'}
    records['learned'] = dict(
        false_alarm_rate=result.false_alarm_rate,
        false_alarm_bound=result.false_alarm_bound,
        good_images=result.good_count,
        flagged_images=result.flagged_count,
        suspects=[Path(name).name for name in result.suspects],
    )
    size_range = base.anomaly.size_range if base.anomaly else None
    median = float(np.median(fit.peaks))
    return replace(
        base,
        classes=(*base.classes[: base.known_class_count], ANOMALY_CLASS),
        thresholds=base.thresholds | {ANOMALY_CLASS: ANOMALY_THRESHOLD},
        # 16-bit arithmetic would change the distances, and with them the false alarm rate.
        precision='int8' if base.precision == 'int8' else 'float32',
        sha256=sha256,
        records=records,
        image_statistics=base.image_statistics or fit.image_statistics,
        anomaly=AnomalyConfig(median, fit.threshold_distance, size_range, fit.has_outline),
    )
