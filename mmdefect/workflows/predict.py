"""Detect defects in files, directories and videos."""

import logging
import time
from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmdefect.inference.detector import Detector
from mmdefect.inference.image_outputs import StemAllocator, write_drawn, write_labelimg
from mmdefect.io.sources import (
    Frame,
    compile_output_pattern,
    count_frames,
    list_inputs,
    read_frames,
)
from mmdefect.structures.detections import Detections
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import archive_previous_run, lock_directory
from mmdefect.utils.messages import format_count, format_list
from mmdefect.utils.parallel import show_progress, stream_in_threads
from mmdefect.workflows import prediction_tables as tables
from mmdefect.workflows.prediction_tables import Outcome

JSONL_FILE, CSV_FILE, COCO_FILE = 'detections.jsonl', 'detections.csv', 'detections.coco.json'
IMAGE_DIRECTORIES = DRAWN_DIRECTORY, LABELIMG_DIRECTORY = 'drawn', 'labelimg'

logger = logging.getLogger(__name__)


@dataclass
class PredictionResult:
    """The result of `predict`. `counts` is keyed by class name, and `detections` by source."""

    output_directory: Path
    image_count: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)
    detections: dict[str, Detections] = field(default_factory=dict, repr=False)


def detect_frames(detector: Detector, frames: Iterable[Frame]) -> Generator[tuple[Frame, Outcome]]:
    in_flight: deque[Frame] = deque()

    def generate_images() -> Iterator[Any]:
        for frame in frames:
            in_flight.append(frame)
            yield frame.content

    for outcome in detector.stream(generate_images(), keep_going=True):
        frame = in_flight.popleft()
        # A frame that failed before decoding has a more specific error.
        yield frame, frame.content if isinstance(frame.content, InputError) else outcome


def predict(
    inputs: str | Path | Sequence[str | Path],
    output_directory: str | Path,
    *,
    draw: bool = False,
    csv: bool = False,
    coco: bool | str | Path = False,
    labelimg: bool = False,
    keep_going: bool = False,
    keep_detections: bool = True,
    camera_checks: bool = True,
    **detector_options: Any,
) -> PredictionResult:
    """Detect defects in every input, and write `detections.jsonl`.

    Args:
        inputs: Images, videos, directories or globs.
        output_directory: Results that it already holds move to `earlier-run-N/`.
        draw, csv, labelimg: Also write `drawn/`, `detections.csv` or `labelimg/`.
        coco: Also write `detections.coco.json`; with a path, using that annotation file's ids.
        keep_going: Return unreadable inputs in `errors`, instead of raising at the end.
        keep_detections: Fill the result's `detections`. Without it, memory use is constant.
        camera_checks: Report a dark, saturated, blank or defocused image as an error.
        detector_options: As for `Detector`, including `model`.

    Example:
        >>> import cv2, numpy as np, mmdefect
        >>> image = np.random.default_rng(0).normal(70, 2, (200, 200)).astype(np.uint8)
        >>> image[20:180, 68:73] = 190
        >>> _ = cv2.imwrite('steel.png', image)
        >>> result = mmdefect.predict('steel.png', 'predictions', csv=True)
        >>> result.detections['steel.png'].names
        ['scratches']
    """
    inputs, directory = (
        [inputs] if isinstance(inputs, str | Path) else inputs,
        Path(output_directory),
    )
    is_output = compile_output_pattern(directory, IMAGE_DIRECTORIES)
    paths = list_inputs(inputs, is_output)
    if conflicts := [text for text in inputs if is_output.match(str(Path(text).absolute() / 'x'))]:
        raise InputError(f'{conflicts[0]} is an output of this run. Change `output_directory`.')
    detector = Detector(camera_checks=camera_checks, **detector_options)
    ids = tables.CocoIds(None if isinstance(coco, bool) else Path(coco), detector.classes, paths)

    def write_images(job: tuple[Frame, Outcome, str]) -> tuple[Frame, Outcome]:
        frame, outcome, stem = job
        try:
            if draw and isinstance(outcome, Detections):
                path = directory / DRAWN_DIRECTORY / f'{stem}.jpg'
                write_drawn(path, frame, outcome, detector)
            if labelimg and isinstance(outcome, Detections):
                write_labelimg(directory / LABELIMG_DIRECTORY, stem, frame, outcome)
        except InputError as error:
            return frame, error
        return frame, outcome

    outcomes = detect_frames(detector, (frame for path in paths for frame in read_frames(path)))
    if draw or labelimg:
        stems = StemAllocator()
        jobs = ((frame, outcome, stems.allocate_stem(frame)) for frame, outcome in outcomes)
        outcomes = stream_in_threads(write_images, jobs)
    start_time, result = time.perf_counter(), PredictionResult(directory)
    with lock_directory(directory), ExitStack() as stack:
        names = JSONL_FILE, f'{JSONL_FILE}.partial', CSV_FILE, COCO_FILE, *IMAGE_DIRECTORIES
        archive_previous_run(directory, names)
        # The first is published last, so its presence shows that the run is complete.
        contexts = [tables.open_jsonl_writer(directory / JSONL_FILE)]
        contexts += [tables.open_csv_writer(directory / CSV_FILE)] if csv else []
        contexts += [tables.open_coco_writer(directory / COCO_FILE, ids)] if coco else []
        writers = list(map(stack.enter_context, contexts))
        stack.enter_context(closing(outcomes))  # stop writing images before the lock is released
        for frame, outcome in show_progress(outcomes, 'Detecting', count_frames(paths)):
            for write_outcome in writers:
                write_outcome(frame, outcome)
            if isinstance(outcome, InputError):
                result.errors.append(str(outcome))
                continue
            result.image_count += 1
            result.counts.update(outcome.names)
            if keep_detections:
                result.detections[frame.name] = outcome
    if result.image_count:
        logger.info(
            f'Found {format_count(result.counts.total(), "defect")} in '
            f'{format_count(result.image_count, "image")} in '
            f'{time.perf_counter() - start_time:.1f} s ({detector.description}). '
            f'Results: {directory / JSONL_FILE}'
        )
    if (errors := result.errors) and not keep_going:
        prefix = f'{len(errors):,} could not be read: ' if len(errors) > 1 else ''
        raise InputError(prefix + format_list(errors, 3))
    return result
