"""The per-image output files: copies with drawn boxes, and LabelImg annotations."""

import itertools
from pathlib import Path

import numpy as np

from mmdefect.data.formats import voc
from mmdefect.inference.detector import Detector
from mmdefect.io.directories import normalize_name
from mmdefect.io.images import to_bgr, write_image
from mmdefect.io.sources import Frame
from mmdefect.ops.anomaly_map import smooth_distances
from mmdefect.ops.tiling import get_input_boxes
from mmdefect.structures.detections import Detections
from mmdefect.utils.files import write_file
from mmdefect.visualization.draw import draw_boxes, format_captions
from mmdefect.visualization.heat_map import highlight_heat_map, paste_heat_map

MAX_JPEG_SIDE = 65_500
MAX_STEM_BYTES = 200  # leaves room for an index and a suffix within the usual limit of 255


class StemAllocator:
    """Assigns each frame a file stem that is unique even on a case-insensitive file system."""

    def __init__(self) -> None:
        self.used_stems: set[str] = set()
        self.video_stems: dict[Path, str] = {}

    def allocate_stem(self, frame: Frame) -> str:
        if frame.number is None:
            return self._make_unique(frame.path)
        if frame.path not in self.video_stems:
            self.video_stems[frame.path] = self._make_unique(frame.path)
        return f'{self.video_stems[frame.path]}#{frame.number:06d}'

    def _make_unique(self, path: Path) -> str:
        stem = path.stem.encode(errors='replace')[:MAX_STEM_BYTES].decode(errors='ignore')
        stem = stem.replace('#', '_')  # reserved for video frames
        indexed = (f'{stem}-{index}' for index in itertools.count(len(self.used_stems)))
        candidates = itertools.chain([stem], indexed)
        stem = next(x for x in candidates if normalize_name(x) not in self.used_stems)
        self.used_stems.add(normalize_name(stem))
        return stem


def compute_anomaly_map(detector: Detector, frame: Frame) -> np.ndarray:
    """Return the anomaly score of each pixel of `frame`, from 0 to 1."""
    decoded, config = detector.decode_image(frame.image()), detector.manifest.anomaly
    assert config
    canvas = np.zeros(decoded.size[::-1], np.float32)
    boxes = get_input_boxes(decoded.transform, decoded.size)
    boxes = boxes[:-1] if decoded.is_tiled and detector.framing.whole_frame else boxes
    for box, pixels in zip(boxes, decoded.generate_inputs(), strict=False):
        distances = detector.backend.submit(to_bgr(pixels), latency_mode=False)().distances
        assert distances is not None
        paste_heat_map(canvas, config.compute_scores(smooth_distances(distances)), box)
    return canvas


def write_drawn(path: Path, frame: Frame, detections: Detections, detector: Detector) -> None:
    pixels = frame.read_pixels(detector.white_level, detector.bayer)
    if detector.manifest.anomaly:
        pixels = highlight_heat_map(pixels, compute_anomaly_map(detector, frame))
    texts = format_captions(detections.names, detections.scores)
    path.parent.mkdir(parents=True, exist_ok=True)
    path = path.with_suffix('.png') if max(pixels.shape) > MAX_JPEG_SIDE else path
    write_image(path, draw_boxes(pixels, detections.boxes, detections.labels.tolist(), texts))


def write_labelimg(directory: Path, stem: str, frame: Frame, detections: Detections) -> None:
    """Write the image and its VOC file, as LabelImg and `data import` expect them."""
    directory.mkdir(parents=True, exist_ok=True)
    image = frame.image()
    copy = directory / f'{stem}{image.suffix if isinstance(image, Path) else ".png"}'
    if isinstance(image, Path):
        write_file(copy, image.read_bytes())
    else:
        write_image(copy, image)
    # Round outwards, so that a thin box keeps a non-zero area.
    xyxy = np.hstack([np.floor(detections.boxes[:, :2]), np.ceil(detections.boxes[:, 2:])])
    annotations = zip(detections.names, xyxy.tolist(), strict=True)
    voc.write_annotations(directory / f'{stem}.xml', copy.name, detections.size, annotations)
