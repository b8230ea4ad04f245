"""Select the unlabelled images that are most worth labelling, as `mmdefect select` does."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmdefect.data.content_hashes import HASH_LENGTH, read_content_hashes
from mmdefect.data.duplicates import filter_fixed_scenes, find_near_duplicates
from mmdefect.data.image_metadata import ImageMetadata, build_metadata
from mmdefect.data.versions import DatasetVersion
from mmdefect.evaluation.selection import measure_uncertainty, order_candidates
from mmdefect.inference.detector import Detector
from mmdefect.inference.image_outputs import StemAllocator, write_labelimg
from mmdefect.io.images import DecodedImage, decode_image, is_grey
from mmdefect.io.sources import Frame, count_frames, list_inputs, read_frames
from mmdefect.io.spreadsheet import open_spreadsheet
from mmdefect.ops.merging import MERGE_SCORE
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import create_output_directory
from mmdefect.utils.messages import format_count, format_list
from mmdefect.utils.parallel import show_progress, stream_in_threads
from mmdefect.workflows.info import read_model_info
from mmdefect.workflows.predict import detect_frames

logger = logging.getLogger(__name__)

TABLE_FILE = 'selection.csv'
MIN_BATCH_SIZE, MAX_BATCH_SIZE = 32, 2048  # of the candidates that are compared at once

type FrameKey = tuple[Path, int | None]  # a `Frame` without its pixels


@dataclass(frozen=True)
class SelectionResult:
    """The result of `select`.

    Args:
        sources: The selected inputs, the most valuable first.
        image_count: The readable inputs.
        errors: Why each of the others is unusable.
    """

    directory: Path
    sources: list[str]
    image_count: int
    errors: list[str]


def select_images(
    inputs: str | Path | Sequence[str | Path],
    model: str | Path,
    count: int,
    output_directory: str | Path,
    *,
    data: str | Path | None = None,
    camera_checks: bool = True,
    **detector_options: Any,
) -> SelectionResult:
    """Copy the `count` images that `model` is least sure of, each with its boxes for LabelImg.

    Near-duplicates of a selected image, and images that `model` was trained on, are skipped.

    Args:
        inputs: Images, videos, directories or globs.
        output_directory: A new or empty directory.
        data: A dataset whose images are skipped too, since they have labels.
        camera_checks: Skip dark, saturated, blank and defocused images.
        detector_options: As for `Detector`.

    Example:
        >>> import mmdefect
        >>> result = mmdefect.select('data/neu-det/images', 'steel_neu', 5, 'to_label')
        >>> len(list(result.directory.glob('*.xml')))
        5
    """
    if count < 1:
        raise InputError(f'`count` must be at least 1, got {count}.')
    directory = Path(output_directory)
    paths = list_inputs([inputs] if isinstance(inputs, str | Path) else inputs)
    detector = Detector(model, camera_checks=camera_checks, **detector_options)
    labelled_hashes = set(read_model_info(model).provenance.image_hashes)
    if data:
        images = [image for _, image in DatasetVersion.read(Path(data)).images.values()]
        labelled_hashes.update(read_content_hashes(Path(data), images))
    with create_output_directory(directory) as staging:
        keys, uncertainty, errors = _measure_inputs(detector, paths)
        selected = _select_distinct(detector, keys, uncertainty, count, labelled_hashes)
        if not selected:
            raise InputError('Every input is already labelled: `model` or `data` has its pixels.')
        totals = {keys[index]: float(uncertainty[index].sum()) for index in selected}
        sources = _write_selection(staging, detector, totals)
    if len(sources) < count:
        logger.warning(f'Only {len(sources):,} of the inputs are unlabelled and unlike each other.')
    logger.info(
        f'Selected {len(sources):,} of {format_count(len(keys), "image")} into {directory}.\n'
        'Correct and save each in LabelImg, then add them with `mmdefect data import --base`.'
    )
    return SelectionResult(directory, sources, len(keys), errors)


def _measure_inputs(
    detector: Detector, paths: Sequence[Path]
) -> tuple[list[FrameKey], np.ndarray, list[str]]:
    keys, rows, errors = [], [], []
    frames = (frame for path in paths for frame in read_frames(path))
    outcomes = detect_frames(detector.with_threshold(MERGE_SCORE), frames)
    for frame, outcome in show_progress(outcomes, 'Detecting', count_frames(paths)):
        if isinstance(outcome, InputError):
            errors.append(str(outcome))
        else:
            keys.append(frame[:2])
            rows.append(measure_uncertainty(outcome))
    if not keys:
        raise InputError(format_list(errors, 3) or '`inputs` names no image.')
    if errors:
        logger.warning(f'Skipped {format_count(len(errors), "input")}: {format_list(errors, 3)}')
    return keys, np.array(rows), errors


def _read_selected_frames(keys: Sequence[FrameKey]) -> Iterator[Frame]:
    """Yield the frames in file order, so that each video is decoded once."""
    numbers = defaultdict(set)
    for path, number in keys:
        numbers[path].add(number)
    for path, expected in numbers.items():
        frames = (frame for frame in read_frames(path) if frame.number in expected)
        yield from itertools.islice(frames, len(expected))


def _select_distinct(
    detector: Detector,
    keys: Sequence[FrameKey],
    uncertainty: np.ndarray,
    count: int,
    labelled_hashes: set[str],
) -> list[int]:
    """Take the best candidates in batches, because only those need to be compared by content."""

    def read_metadata(frame: Frame) -> tuple[FrameKey, ImageMetadata]:
        if isinstance(image := frame.image(), Path):
            decoded = decode_image(image)
        else:
            pixels = image[..., 0].copy() if image.ndim == 3 and is_grey(image) else image
            decoded = DecodedImage(pixels, (image.shape[1], image.shape[0]), 1)
        return frame[:2], build_metadata(decoded, detector.bayer, frame.name)

    candidates = np.random.default_rng(0).permutation(len(keys))  # spreads ties over the inputs
    selected: dict[int, ImageMetadata] = {}
    batch_size = max(MIN_BATCH_SIZE, count + count // 2)
    while len(candidates) and len(selected) < count:
        batch = order_candidates(uncertainty, candidates, list(selected), batch_size)
        candidates = candidates[~np.isin(candidates, batch)]
        batch_size = max(batch_size, min(2 * batch_size, MAX_BATCH_SIZE))
        frames = _read_selected_frames([keys[index] for index in batch])
        by_key = dict(
            stream_in_threads(read_metadata, show_progress(frames, 'Reading', len(batch)))
        )
        entries = [(index, by_key[keys[index]]) for index in batch]
        entries = [x for x in entries if x[1].digest[:HASH_LENGTH] not in labelled_hashes]
        entries[:0] = selected.items()
        pairs = find_near_duplicates(
            [x.features for _, x in entries], [x.digest for _, x in entries]
        )
        earlier_duplicates = defaultdict(list)
        for pair in filter_fixed_scenes(pairs, len(entries))[0]:
            earlier_duplicates[max(pair[:2])].append(entries[min(pair[:2])][0])
        seen_digests = set()
        for position, (index, metadata) in enumerate(entries):
            is_duplicate = any(x in selected for x in earlier_duplicates[position])
            if len(selected) < count and not is_duplicate and metadata.digest not in seen_digests:
                selected[index] = metadata
            seen_digests.add(metadata.digest)
    return list(selected)


def _write_selection(
    directory: Path, detector: Detector, totals: dict[FrameKey, float]
) -> list[str]:
    """Write each frame with the detections that `predict` gives, and return the frames' names."""
    allocator, rows = StemAllocator(), {}
    outcomes = detect_frames(detector, _read_selected_frames(list(totals)))
    for frame, outcome in show_progress(outcomes, 'Writing', len(totals)):
        if isinstance(outcome, InputError):
            raise outcome
        write_labelimg(directory, stem := allocator.allocate_stem(frame), frame, outcome)
        rows[frame[:2]] = f'{stem}.xml', frame.name, round(totals[frame[:2]], 3), len(outcome)
    header = 'rank', 'label_file', 'source', 'uncertainty', 'boxes'
    with open_spreadsheet(directory / TABLE_FILE, header) as write_row:
        for rank, key in enumerate(totals, 1):
            write_row([rank, *rows[key]])
    return [rows[key][1] for key in totals]
