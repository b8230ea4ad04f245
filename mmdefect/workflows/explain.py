"""Draw the heat maps of one or more models, as `mmdefect explain` does."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmdefect.engine.backend import TorchBackend
from mmdefect.engine.checkpoint import read_checkpoint
from mmdefect.engine.model_loading import restore_model
from mmdefect.inference.detector import Detector
from mmdefect.inference.image_outputs import StemAllocator
from mmdefect.io.images import read_image, to_bgr, write_image
from mmdefect.io.sources import Frame, compile_output_pattern, list_inputs
from mmdefect.models.heat_maps import GRADIENT_METHODS, METHODS, compute_heat_maps
from mmdefect.ops.letterbox import Size, fit_size, resize
from mmdefect.ops.tiling import get_input_boxes
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import (
    archive_previous_run,
    check_output_directory,
    lock_directory,
    write_json,
)
from mmdefect.utils.messages import format_count
from mmdefect.utils.parallel import show_progress
from mmdefect.visualization.draw import MIN_SIDE, add_title, draw_boxes, format_captions
from mmdefect.visualization.heat_map import normalize_range, overlay_heat_map, paste_heat_map

logger = logging.getLogger(__name__)

OUTPUTS = SETTINGS_FILE, IMAGE_DIRECTORY = 'explain.json', 'heat_maps'
MAX_PANEL_SIDE = 2048


class Explainer:
    """Gives a model the inputs that `Detector` does, and assembles their heat maps."""

    def __init__(
        self, path: str | Path, config: str | Path | None, layer: str, method: str, **options: Any
    ) -> None:
        self.name, self.layer, self.method = Path(*Path(path).parts[-2:]).as_posix(), layer, method
        self.model, manifest = restore_model(read_checkpoint(path), path, config)
        backend = TorchBackend(self.model, manifest.framing.input_size)
        self.detector = Detector((manifest, backend), **options)
        self.compute_levels(np.zeros((64, 64), np.uint8))  # validates `layer`

    def compute_levels(self, pixels: np.ndarray) -> list[torch.Tensor]:
        image = torch.tensor(to_bgr(pixels)).permute(2, 0, 1)
        inputs = self.model.data_preprocessor(dict(inputs=[image], data_samples=None))['inputs']
        thresholds = torch.from_numpy(self.detector.thresholds)
        return compute_heat_maps(self.model, inputs, self.layer, self.method, thresholds)

    def compute_heat_map(self, image: Path | np.ndarray, size: Size) -> np.ndarray:
        """Return the whole image's heat map at `size`, scaled from 0 to 1."""
        decoded, canvases = self.detector.decode_image(image), dict[int, np.ndarray]()
        scale = np.tile(np.divide(size, decoded.size), 2)
        boxes = get_input_boxes(decoded.transform, decoded.size)
        for pixels, box in zip(decoded.generate_inputs(), boxes, strict=True):
            for level, heat_map in enumerate(self.compute_levels(pixels)):
                canvas = canvases.setdefault(level, np.zeros(size[::-1], np.float32))
                paste_heat_map(canvas, heat_map.numpy(), box * scale)
        has_common_unit = self.method in GRADIENT_METHODS
        levels = [x if has_common_unit else normalize_range(x) for x in canvases.values()]
        return normalize_range(np.sum(levels, 0))

    def draw_panel(self, path: Path, image: np.ndarray) -> np.ndarray:
        """Draw the heat map and detections of `path` on `image`, a resized copy of it."""
        size, detections = (image.shape[1], image.shape[0]), self.detector(path)
        overlay = overlay_heat_map(image, self.compute_heat_map(path, size))
        boxes = detections.boxes * np.tile(np.divide(size, detections.size), 2)
        texts = format_captions(detections.names, detections.scores)
        panel = draw_boxes(overlay, boxes, detections.labels.tolist(), texts)
        count = format_count(len(detections), 'detection')
        return add_title(panel, f'{self.name}\n{self.method} of {self.layer}, {count}')


def draw_panels(path: Path, explainers: Sequence[Explainer]) -> np.ndarray:
    """Return the image and each model's heat map, side by side or, if it is wide, stacked."""
    image = read_image(path, explainers[0].detector.white_level)
    side = int(np.clip(max(image.shape[:2]), MIN_SIDE, MAX_PANEL_SIDE))
    image = to_bgr(resize(image, fit_size(image.shape[1::-1], (side, side))))
    panels = [add_title(image, path.name), *(x.draw_panel(path, image) for x in explainers)]
    return np.concatenate(panels, 0 if image.shape[1] > 2 * image.shape[0] else 1)


def explain(
    model: str | Path,
    inputs: str | Path | Sequence[str | Path],
    output_directory: str | Path,
    *,
    compare: Sequence[str | Path] = (),
    layer: str = 'neck',
    method: str = 'gradcam',
    config: str | Path | None = None,
    score_thr: float | None = None,
    white_level: int | None = None,
    tile: int | None = None,
    overlap: float | None = None,
    whole_frame: bool | None = None,
) -> list[Path]:
    """Write each image beside its heat maps to `heat_maps/`, and return the files.

    Args:
        model: A checkpoint, or steel_neu.
        inputs: Images, directories or globs.
        compare: More checkpoints, each of which adds a panel.
        layer: A name from the model's `named_modules`.
        method: gradcam, layercam, eigencam or featmap.
        config: The training config of `model`; required only if it imports custom components.
        score_thr, white_level, tile, overlap, whole_frame: As for `Detector`.

    Example:
        >>> from mmdefect import explain
        >>> files = explain('steel_neu', 'data/neu-det/images/scratches_1.jpg', 'explained')
        >>> [file.as_posix() for file in files]
        ['explained/heat_maps/scratches_1.png']
    """
    if method not in METHODS:
        raise InputError(f'`method` must be one of {", ".join(METHODS)}, got {method!r}.')
    directory = Path(output_directory)
    check_output_directory(directory, 'heat map run', OUTPUTS, overwrite=True, is_shared=True)
    sources = [inputs] if isinstance(inputs, str | Path) else inputs
    paths = list_inputs(sources, compile_output_pattern(directory, [IMAGE_DIRECTORY]))
    for path in paths:
        if not path.is_file():
            raise InputError(f'{path}: no such image.')
    options: dict[str, Any] = dict(layer=layer, method=method, score_thr=score_thr)
    options.update(white_level=white_level, tile=tile, overlap=overlap, whole_frame=whole_frame)
    models = [model, *([compare] if isinstance(compare, str | Path) else compare)]
    explainers = [
        Explainer(path, None if index else config, **options) for index, path in enumerate(models)
    ]

    with lock_directory(directory):
        archive_previous_run(directory, OUTPUTS)
        write_json(directory / SETTINGS_FILE, dict(models=list(map(str, models)), **options))
        (directory / IMAGE_DIRECTORY).mkdir()
        stems, files = StemAllocator(), []
        for path in show_progress(paths, 'Explaining'):
            stem = stems.allocate_stem(Frame(path, None, path))
            files.append(directory / IMAGE_DIRECTORY / f'{stem}.png')
            write_image(files[-1], draw_panels(path, explainers))
    logger.info('Wrote %s in %s', format_count(len(files), 'image'), directory / IMAGE_DIRECTORY)
    return files
