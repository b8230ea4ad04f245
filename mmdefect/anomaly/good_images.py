"""Turn the good images into patch features, with the model inputs that inference will use."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mmdefect.anomaly.network import FeatureExtractor
from mmdefect.anomaly.sampling import FrameSampler
from mmdefect.data.content_hashes import HASH_LENGTH, compute_digest, hash_image_file
from mmdefect.inference.detector import Detector
from mmdefect.inspection.camera import CameraMonitor
from mmdefect.io.images import to_bgr
from mmdefect.io.sources import Frame
from mmdefect.ops.image_statistics import to_grey
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import format_count, format_list
from mmdefect.utils.parallel import show_progress, stream_in_threads

MIN_IMAGE_COUNT = 10
MIN_SIDE = 32
MIN_STANDARD_DEVIATION, MIN_BRIGHTNESS = 0.3, 8  # in grey levels

logger = logging.getLogger(__name__)


class GoodImage[Result](NamedTuple):
    name: str
    fold: int
    content_hash: str
    result: Result


def read_good_pixels(frame: Frame, white_level: int | None, bayer: str | None) -> np.ndarray:
    """Return 8-bit pixels, or raise an `InputError` if they must not be learned as good."""
    pixels = frame.read_pixels(white_level, bayer)
    if min(pixels.shape[:2]) < MIN_SIDE:
        raise InputError(f'{frame.name}: a side is shorter than {MIN_SIDE} pixels.')
    mean, deviation = cv2.meanStdDev(to_grey(pixels))
    if deviation < MIN_STANDARD_DEVIATION or mean + 2 * deviation < MIN_BRIGHTNESS:
        raise InputError(f'{frame.name}: blank or black.')
    return pixels


def require_enough_images(count: int, errors: list[str]) -> None:
    if count < MIN_IMAGE_COUNT:
        cause = f' Skipped: {format_list(errors, 3)}' if errors else ''
        raise InputError(
            f'`inputs` must hold at least {MIN_IMAGE_COUNT} different images or frames, and '
            f'preferably 300; got {count}.{cause}'
        )


class GoodImages:
    """Reads samples of the frames. `detector` supplies only the framing and the decoding."""

    def __init__(self, sampler: FrameSampler, detector: Detector, bayer: str | None) -> None:
        self.sampler, self.detector, self.bayer = sampler, detector, bayer
        self.extractor = FeatureExtractor(detector.framing.input_size)
        self.errors: dict[str, None] = {}  # an ordered set

    def generate_inputs(self, pixels: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each distinct model input that `predict` or `inspect` makes of `pixels`."""
        detector = self.detector
        images = [detector.decode_image(pixels)]
        if detector.manifest.known_class_count:  # `inspect` fills the background, and always tiles
            checked = CameraMonitor(detector.manifest.image_statistics).check_frame(pixels)
            filled = np.concatenate([rows for rows, *_ in checked])
            images.append(detector.with_strip_tiling().decode_image(filled))
        digests = set()
        for image in images:
            inputs = list(image.generate_inputs())
            has_whole_frame = image.is_tiled and image is images[0] and detector.framing.whole_frame
            for model_input in inputs[: len(inputs) - has_whole_frame]:
                model_input = np.ascontiguousarray(to_bgr(model_input))
                if (digest := compute_digest(model_input)) not in digests:
                    digests.add(digest)
                    yield model_input

    def process_sample[Result](
        self,
        process: Callable[[int, np.ndarray, Iterator[np.ndarray]], Result],
        count: int,
        deadline: float,
        description: str,
    ) -> Iterator[GoodImage[Result]]:
        """Call `process` with the fold, pixels and input features of up to `count` frames.

        Unusable frames and exact copies are skipped. `deadline` is in `time.monotonic` seconds.
        """
        detector = self.detector

        def process_frame(job: tuple[int, Frame]) -> GoodImage[Result] | InputError:
            fold, frame = job
            try:
                pixels = read_good_pixels(frame, detector.white_level, self.bayer)
                features = map(self.extractor.extract_features, self.generate_inputs(pixels))
                result = process(fold, pixels, features)
            except InputError as error:
                return error
            if isinstance(frame.content, Path) and (detector.white_level or self.bayer):
                content_hash = hash_image_file(frame.content)  # of the unconverted pixels
            else:
                content_hash = compute_digest(np.ascontiguousarray(pixels))[:HASH_LENGTH]
            return GoodImage(frame.name, fold, content_hash, result)

        hashes: set[str] = set()
        folds: set[int] = set()
        total = min(count, self.sampler.frame_count)
        with closing(stream_in_threads(process_frame, self.sampler.read_sample(count))) as images:
            for image in show_progress(images, description, total):
                if isinstance(image, InputError):
                    self.errors[str(image)] = None
                elif image.content_hash not in hashes:  # a copy would not be held out
                    hashes.add(image.content_hash)
                    folds.add(image.fold)
                    yield image
                if (
                    len(hashes) >= MIN_IMAGE_COUNT
                    and len(folds) > 1
                    and time.monotonic() > deadline
                ):
                    used = format_count(len(hashes), 'image')
                    logger.info(f'{description}: stopped after {used}, to finish within `minutes`.')
                    break
        require_enough_images(len(hashes), list(self.errors))
