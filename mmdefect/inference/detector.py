"""The path from pixels to defects: decode, tile, infer, merge, threshold."""

import copy
import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, overload

import numpy as np

from mmdefect.inference.backends import Backend, ForkGuard, Prediction, open_model
from mmdefect.inference.bundle import Manifest
from mmdefect.inference.framing import Framer
from mmdefect.inference.image_quality import find_image_fault
from mmdefect.inference.tile_rows import ScreenedRows, TileTask
from mmdefect.io.images import (
    MAX_PIXELS,
    InMemoryFile,
    read_8_bit,
    to_8_bit,
    to_bgr,
    validate_array,
)
from mmdefect.io.sensor import parse_bayer_pattern
from mmdefect.ops.letterbox import Letterbox, Size, resize
from mmdefect.ops.merging import MERGE_SCORE, MIN_SCORE_RATIO, merge_duplicates, merge_frame
from mmdefect.ops.screening import TileScreen
from mmdefect.ops.tile_features import MIN_SIZE
from mmdefect.ops.tiling import Tiler
from mmdefect.structures.boxes import get_box_wh
from mmdefect.structures.detections import EMPTY, Detections
from mmdefect.utils import pretrained
from mmdefect.utils.errors import InputError, TooLargeError
from mmdefect.utils.parallel import prefetch_results, stream_in_threads

Image = str | os.PathLike | bytes | np.ndarray
SMALL_FILE_BYTES = 2**16
MIN_SCREENED_TILES = 48  # in a frame; the first rows always run


class DecodedImage(NamedTuple):
    pixels: np.ndarray  # 8-bit; at the source size if tiled, otherwise no larger than the input
    size: Size  # of the source
    transform: Letterbox | Tiler
    source: Path | weakref.ref | None

    @property
    def is_tiled(self) -> bool:
        return isinstance(self.transform, Tiler)

    def generate_inputs(self) -> Iterator[np.ndarray]:
        if isinstance(tiler := self.transform, Letterbox):
            yield tiler(self.pixels)
            return
        for top in tiler.get_row_tops(self.size[1]):
            yield from tiler.crop_tiles(tiler.resize_row(self.pixels, top))
        if tiler.config.whole_frame:
            yield self.get_whole_input()

    def get_whole_input(self) -> np.ndarray:
        assert isinstance(self.transform, Tiler)
        return Letterbox(self.size, self.transform.config.input_size)(self.pixels)


class Detector:
    """Detects defects in image files, encoded bytes and arrays. It is thread-safe.

    Arrays are (H, W) grey, (H, W, 3) BGR or (H, W, 4) BGRA, of uint8 or uint16.

    Args:
        model: A bundle, or a checkpoint, which needs PyTorch. By default the pretrained bundle.
        score_thr: One threshold instead of the model's per-class thresholds. 0 returns every
            candidate after NMS, duplicates included, as AP requires.
        backend: For a bundle: openvino (default) or onnxruntime.
        device: For a checkpoint: auto, cpu, cuda or cuda:N.
        white_level: The value of white in 16-bit images; by default the training data's.
        bayer: Demosaic one-channel images with this pattern: rggb, bggr, grbg or gbrg. By default
            a raw mosaic is an error; `'none'` reads it as grey.
        tile: The tile size in source pixels, or 0 to downscale every image whole. By default, an
            image over twice the size of the training images is tiled at the training scale.
        overlap: The minimum overlap of adjacent tiles, from 0.1 to 0.5.
        whole_frame: Also run on the whole of a tiled image, for defects larger than a tile.
        camera_checks: Raise an `InputError` for an image that is dark, saturated, blank or
            defocused, as `predict` and `serve` do by default.
        screen: In large frames and strips, skip the tiles that look like those which the network
            has just found clean, if the bundle's export verified that at these thresholds.

    Example:
        >>> import numpy as np
        >>> from mmdefect import Detector
        >>> image = np.random.default_rng(0).normal(70, 2, (200, 200)).astype(np.uint8)
        >>> image[20:180, 68:73] = 190
        >>> detector = Detector()
        >>> detector(image).names
        ['scratches']
        >>> [len(detections) for detections in detector.stream([image, image])]
        [1, 1]
    """

    def __init__(
        self,
        model: str | os.PathLike | tuple[Manifest, Backend] | None = None,
        *,
        score_thr: float | None = None,
        backend: str | None = None,
        device: str = 'auto',
        white_level: int | None = None,
        bayer: str | None = None,
        tile: int | None = None,
        overlap: float | None = None,
        whole_frame: bool | None = None,
        camera_checks: bool = False,
        screen: bool = True,
    ) -> None:
        if white_level is not None and not 1 <= white_level <= 65535:
            raise InputError(f'`white_level` must be from 1 to 65535, got {white_level}.')
        self.bayer, self.camera_checks = parse_bayer_pattern(bayer), camera_checks
        if not isinstance(model, tuple):
            model = open_model(pretrained.BUNDLE if model is None else Path(model), backend, device)
        manifest, self.backend = model
        self.classes, self.white_level = manifest.classes, white_level or manifest.white_level
        self.framer = Framer(manifest, tile, overlap, whole_frame)
        self.framing = self.framer.config
        self.manifest = replace(manifest, framing=self.framing, white_level=self.white_level)
        self._is_strip, self._fork_guard = False, ForkGuard()
        self.allows_screen = screen
        self._screen_record = manifest.screen if screen and not manifest.anomaly else None
        self._set_thresholds(score_thr)
        # A known defect replaces an anomaly only if it is certain to be reported, also by a copy
        # whose thresholds are lowered to collect low-confidence detections.
        stored = [manifest.thresholds[name] for name in self.classes]
        self._replacing_thresholds = np.maximum(self.thresholds, stored, dtype=np.float32)

    def __repr__(self) -> str:
        return f'Detector({self.description})'

    @property
    def description(self) -> str:
        tile = self.framer.training_tile
        suffix = f', large images in tiles of {tile} px' if tile else ''
        return f'{self.backend.description}, {self.framing}{suffix}'

    def _set_thresholds(self, score_thr: float | np.ndarray | None) -> None:
        if score_thr is None:
            score_thr = np.array([self.manifest.thresholds[name] for name in self.classes])
        elif not np.all((score_thr >= 0) & (score_thr <= 1)):
            raise InputError(f'`score_thr` must be from 0 to 1, got {score_thr}.')
        self.thresholds = np.full(len(self.classes), score_thr, np.float32)
        self._keep_duplicates = not self.thresholds.any()
        record, self._screen_thresholds = self._screen_record, self.thresholds
        self.screen_margin = record.select_margin(self.thresholds) if record else None
        # The lowest scores that can affect a detection that passes its threshold.
        lowest = float(self.thresholds.min())
        self._min_tile_score = MERGE_SCORE if lowest >= MERGE_SCORE else 0.0
        self._min_image_score = min(lowest, max(lowest * MIN_SCORE_RATIO, MERGE_SCORE))

    def with_threshold(self, score_thr: float | np.ndarray | None) -> Detector:
        """Return a copy that shares the back end. None selects the model's own thresholds."""
        detector = copy.copy(self)
        detector._set_thresholds(score_thr)
        return detector

    def with_low_confidence(self, score_thr: float | np.ndarray) -> Detector:
        """As `with_threshold`, but the screen still skips tiles by the present thresholds."""
        detector = self.with_threshold(score_thr)
        detector.screen_margin = self.screen_margin
        detector._screen_thresholds = self._screen_thresholds
        return detector

    def with_strip_tiling(self) -> Detector:
        """Return a copy that tiles every image as `StripInspector` tiles a strip of its width."""
        detector = copy.copy(self)
        detector._is_strip = True
        return detector

    def __call__(self, image: Image) -> Detections:
        """Detect defects in one image, with the lowest latency."""
        return self.detect(image, latency_mode=True)

    def detect(
        self, image: Image, latency_mode: bool = False, max_pixels: int = MAX_PIXELS
    ) -> Detections:
        """With `latency_mode`, use all CPU cores; otherwise one core per concurrent call."""
        decoded = self.decode_image(image, max_pixels)
        if decoded.source is None:  # keep the latest array alive for `Detections.plot`
            self._latest_array = array = image if isinstance(image, np.ndarray) else decoded.pixels
            decoded = decoded._replace(source=weakref.ref(array))
        if screen := self._create_frame_screen(decoded):
            return self._detect_screened(decoded, screen)
        if decoded.is_tiled:
            return self.postprocess(decoded, list(self.infer_tiles(decoded.generate_inputs())))
        return self._submit_image(decoded, latency_mode)()

    @overload
    def stream(
        self, images: Iterable[Image], keep_going: Literal[False] = False
    ) -> Iterator[Detections]: ...
    @overload
    def stream(
        self, images: Iterable[Image], keep_going: bool
    ) -> Iterator[Detections | InputError]: ...
    def stream(
        self, images: Iterable[Image], keep_going: bool = False
    ) -> Iterator[Detections | InputError]:
        """Detect defects in many images concurrently, and yield the results in order.

        With `keep_going`, an unreadable image yields its error instead of raising it.
        """
        if _is_single_image(images):
            raise InputError('stream takes an iterable of images. For one, call the detector.')
        tasks = self._submit_images(self._decode_images(iter(images)))
        for result in prefetch_results(tasks, self.backend.queue_depth):
            if isinstance(result, InputError) and not keep_going:
                raise result
            if result is not None:
                yield result

    def _decode_images(self, images: Iterator[Image]) -> Iterator[DecodedImage | InputError]:
        def try_decode(image: Image) -> DecodedImage | InputError:
            try:
                return self.decode_image(image)
            except InputError as error:
                return error

        size = self.framing.input_size
        is_untiled = self.framer.fits_one_input(size) or not self.framer.tile
        for image in images:
            if is_untiled and isinstance(image, np.ndarray) and image.shape[1::-1] == size:
                yield try_decode(image)  # submitted before the next is read, so it needs no copy
                continue
            # A camera may overwrite its buffer while the previous frame is still queued.
            remaining = itertools.chain([image], images)
            copies = (x.copy() if isinstance(x, np.ndarray) else x for x in remaining)
            yield from stream_in_threads(try_decode, copies, _is_fast_to_decode)

    def _submit_images(self, images: Iterable[DecodedImage | InputError]) -> Iterator[Callable]:
        """Yield a function that waits for each input. An image's last one returns its result."""
        for image in images:
            if isinstance(image, InputError):
                yield lambda error=image: error
            elif not image.is_tiled:
                yield self._submit_image(image, latency_mode=False)
            elif screen := self._create_frame_screen(image):
                yield partial(self._detect_screened, image, screen)
                # It keeps the back end busy by itself, so no further frame needs to be queued.
                yield from itertools.repeat(lambda: None, self.backend.queue_depth)
            else:
                outputs: list[Detections] = []
                for tile in image.generate_inputs():
                    wait = self._submit_input(tile, is_tile=True)
                    yield lambda wait=wait, outputs=outputs: outputs.append(wait())
                yield partial(self.postprocess, image, outputs)

    def _submit_image(self, image: DecodedImage, latency_mode: bool) -> Callable[[], Detections]:
        (pixels,) = image.generate_inputs()
        wait = self._submit_input(pixels, is_tile=False, latency_mode=latency_mode)
        return lambda: self.postprocess(image, [wait()])

    def _submit_input(
        self, pixels: np.ndarray, is_tile: bool, latency_mode: bool = False
    ) -> Callable[[], Detections]:
        self._fork_guard.check_process()
        wait = self.backend.submit(to_bgr(pixels), latency_mode)
        return lambda: self.suppress_boxes(wait(), is_tile)

    def _submit_tile(self, pixels: np.ndarray) -> TileTask:
        self._fork_guard.check_process()
        wait = self.backend.submit(to_bgr(pixels), False)
        return lambda: (self.suppress_boxes(output := wait(), is_tile=True), output.scores.max(0))

    def create_screen(self, tiler: Tiler) -> TileScreen | None:
        """Return the screen for one frame or strip segment, or None if every tile must run."""
        if self.screen_margin is None or tiler.scaled_width < MIN_SIZE:
            return None
        return TileScreen(self.screen_margin, self._screen_thresholds, len(tiler.lefts))

    def _create_frame_screen(self, image: DecodedImage) -> TileScreen | None:
        if isinstance(tiler := image.transform, Letterbox):
            return None
        tile_count = len(tiler.get_row_tops(image.size[1])) * len(tiler.lefts)
        return self.create_screen(tiler) if tile_count >= MIN_SCREENED_TILES else None

    def _detect_screened(self, image: DecodedImage, screen: TileScreen) -> Detections:
        tiler = image.transform
        assert isinstance(tiler, Tiler)
        rows = self.infer_rows(tiler, image.pixels, tiler.get_row_tops(image.size[1]), screen)
        outputs = [detections for _, tiles in rows for detections in tiles]
        if tiler.config.whole_frame:
            outputs += self.infer_tiles([image.get_whole_input()])
        return self.postprocess(image, outputs)

    def infer_rows(
        self, tiler: Tiler, pixels: np.ndarray, tops: Sequence[int], screen: TileScreen | None
    ) -> Iterator[tuple[np.ndarray, list[Detections]]]:
        """Yield each tile row at the model's scale, and its tiles' detections.

        The rows run as one stream, so that a narrow strip uses every core.
        """
        if screen:
            return ScreenedRows(tiler, screen, self._submit_tile).infer_rows(pixels, tops)
        rows, inputs = itertools.tee(tiler.resize_row(pixels, top) for top in tops)
        outputs = self.infer_tiles(tile for row in inputs for tile in tiler.crop_tiles(row))
        return ((row, list(itertools.islice(outputs, len(tiler.lefts)))) for row in rows)

    def decode_image(self, image: Image, max_pixels: int = MAX_PIXELS) -> DecodedImage:
        transform: Any = None

        def get_decoded_size(size: Size) -> Size:  # called before any pixel is decoded
            nonlocal transform
            if size[0] * size[1] > max_pixels:
                raise TooLargeError(f'The image is {size}, over {max_pixels:,} pixels.')
            transform = self.framer.select_transform(size, self._is_strip)
            if isinstance(transform, Tiler) or self.framer.is_anomaly_only:
                return size
            # Resampling would hide the sensor's noise from the checks.
            is_deferred = self.camera_checks and size[0] < 2 * transform.fitted[0]
            return size if is_deferred else min(size, transform.fitted)

        if isinstance(image, str | os.PathLike | bytes):
            file = InMemoryFile(image) if isinstance(image, bytes) else Path(image)
            pixels, size, _ = read_8_bit(file, self.white_level, get_decoded_size, self.bayer)
            source = file if isinstance(file, Path) else None
        else:
            array = validate_array(image)
            pixels = to_8_bit(array, self.white_level, 'The image array', self.bayer)
            size, source = (pixels.shape[1], pixels.shape[0]), None
            pixels = resize(pixels, get_decoded_size(size))
        record, downscale = self.manifest.image_statistics, size[1] / len(pixels)
        if self.camera_checks and (fault := find_image_fault(pixels, record, downscale)):
            raise InputError(f'{source or "The image"}: unusable ({fault.description}).')
        if isinstance(transform, Letterbox):
            fitted = transform.fitted
            pixels = resize(pixels, fitted if self.framer.is_anomaly_only else min(size, fitted))
        return DecodedImage(pixels, size, transform, source)

    def infer_tiles(self, tiles: Iterable[np.ndarray]) -> Iterator[Detections]:
        """Yield each tile's detections in its own pixels, with several tiles in flight."""
        tasks = (self._submit_input(tile, is_tile=True) for tile in tiles)
        return prefetch_results(tasks, self.backend.queue_depth)

    def suppress_boxes(self, prediction: Prediction, is_tile: bool) -> Detections:
        min_score = self._min_tile_score if is_tile else self._min_image_score
        detections = EMPTY
        if not self.framer.is_anomaly_only:
            detections = self.manifest.suppression(prediction.boxes, prediction.scores, min_score)
            detections = detections if self._keep_duplicates else merge_duplicates(detections)
        if not self.manifest.anomaly or prediction.distances is None:
            return detections
        thresholds = np.maximum(self._replacing_thresholds, self.thresholds)
        known_boxes = detections.boxes[detections.scores >= thresholds[detections.labels]]
        anomalies = self.manifest.anomaly.find_boxes(
            prediction.distances, len(self.classes) - 1, min_score, known_boxes
        )
        return Detections.concatenate([detections, anomalies]).sort_by_score()

    def postprocess(self, image: DecodedImage, outputs: Sequence[Detections]) -> Detections:
        """Map the detections of an image's inputs to source pixels, and apply the thresholds."""
        if isinstance(transform := image.transform, Tiler):
            if self.manifest.anomaly and transform.config.whole_frame:  # not the learned scale
                *tiles, whole = outputs
                outputs = [*tiles, whole[whole.labels < self.manifest.known_class_count]]
            result = self.apply_thresholds(merge_frame(transform, image.size[1], outputs))
        elif len(result := self.apply_thresholds(outputs[0])):
            result = Detections(transform.to_source(result.boxes), result.scores, result.labels)
            if transform.fitted != transform.target:  # drop boxes that lie in the padding
                result = result[get_box_wh(result.boxes).all(1)]
        arrays = result.boxes, result.scores, result.labels
        return Detections(*arrays, self.classes, image.size, image.source)

    def apply_thresholds(self, detections: Detections) -> Detections:
        if not len(detections):
            return detections
        return detections[detections.scores >= self.thresholds[detections.labels]]


def _is_single_image(images: object) -> bool:
    if isinstance(images, np.ndarray):  # its rows would be read as images three pixels wide
        return images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)
    return isinstance(images, str | os.PathLike | bytes)


def _is_fast_to_decode(image: Image) -> bool:
    """Return whether decoding `image` costs less than passing it to a worker thread."""
    if isinstance(image, np.ndarray | bytes):
        return (len(image) if isinstance(image, bytes) else image.size // 16) < SMALL_FILE_BYTES
    try:
        return Path(image).stat().st_size < SMALL_FILE_BYTES
    except OSError, TypeError, ValueError:
        return True  # `decode_image` reports the cause
