"""Split a frame or a strip into model inputs."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cv2
import numpy as np

from mmdefect.ops.letterbox import Letterbox, Size, fit_size, pad, resize
from mmdefect.ops.nms import PositiveInt
from mmdefect.utils.errors import InputError

MAX_UPSCALE = 4
TILING_KEYS = ('tile', 'overlap', 'whole_frame')


@dataclass(frozen=True)
class TilingConfig:
    """Selects between letterboxing an image and splitting it into overlapping tiles.

    Args:
        input_size: The model's input width and height.
        tile: Source pixels that the input's longer side covers. 0 disables tiling. With None, a
            `Detector` tiles only images that are much larger than the training images.
        overlap: The minimum fraction of a tile that its neighbour also covers.
        whole_frame: Also run on the letterboxed image, for defects larger than a tile.
    """

    input_size: tuple[PositiveInt, PositiveInt]
    tile: int | None = None
    overlap: float = 0.2
    whole_frame: bool = False

    def __post_init__(self) -> None:
        if self.tile and not (isinstance(self.tile, int) and self.tile >= self.min_tile):
            raise InputError(
                f'With an input of {max(self.input_size)} px, `tile` must be an integer of at '
                f'least {self.min_tile} pixels; got {self.tile}.'
            )
        if not 0.1 <= self.overlap <= 0.5:
            raise InputError(f'`overlap` must be from 0.1 to 0.5, got {self.overlap}.')

    def with_overrides(self, **settings: Any) -> TilingConfig:
        """Return a copy with those `settings` that are not None."""
        config = replace(self, **{key: x for key, x in settings.items() if x is not None})
        if not config.tile and (settings.get('overlap') or settings.get('whole_frame')):
            raise InputError('`overlap` and `whole_frame` apply to tiles. Add `tile=N`.')
        return config

    @property
    def min_tile(self) -> int:
        return math.ceil(max(self.input_size) / MAX_UPSCALE)

    @property
    def tiling(self) -> dict[str, Any]:
        """The settings that a checkpoint trained on tiles stores."""
        return {key: getattr(self, key) for key in TILING_KEYS} if self.tile else {}

    def __str__(self) -> str:
        size = 'x'.join(map(str, self.input_size))
        suffix = ' and whole' if self.whole_frame else ''
        return f'{size}, in tiles of {self.tile} px{suffix}' if self.tile else size

    def get_covering_tile(self, source: Size) -> int:
        """Return the smallest `tile` for which one tile covers an image of size `source`."""
        tile = np.divide(np.multiply(source, max(self.input_size)), self.input_size).max()
        return max(math.ceil(tile), self.min_tile)

    def get_working_size(self, source: Size) -> Size:
        """Return the size of an image from which model inputs are cropped or padded."""
        if not self.tile:
            return min(source, fit_size(source, self.input_size))
        scale = max(self.input_size) / self.tile
        return max(round(source[0] * scale), 1), max(round(source[1] * scale), 1)

    def get_scale(self, source: Size) -> np.ndarray:
        """Return the input pixels per source pixel, in x and y."""
        scaled = self.get_working_size(source) if self.tile else fit_size(source, self.input_size)
        return np.divide(scaled, source)

    def crop_tile(self, origin: Size, image: np.ndarray, use_mean: bool = False) -> np.ndarray:
        (left, top), (width, height) = origin, self.input_size
        return pad(image[top : top + height, left : left + width], 0, 0, self.input_size, use_mean)

    def get_input_transforms(self, source: Size) -> list[Callable[[np.ndarray], np.ndarray]]:
        """Return, for each model input, a function that crops it from the working-size image."""
        letterbox = Letterbox(source, self.input_size)
        if not self.tile:
            return [letterbox]
        tiler = Tiler(self, source[0])
        max_top = max(self.get_working_size(source)[1] - self.input_size[1], 0)
        tops = (min(round(top * tiler.scale[1]), max_top) for top in tiler.get_row_tops(source[1]))
        origins = [(left, top) for top in tops for left in tiler.lefts]
        tiles: list[Callable] = [partial(self.crop_tile, x, use_mean=True) for x in origins]
        return tiles + [letterbox] * self.whole_frame


class Tiler:
    """Splits a frame or a strip segment of `width` source pixels into tile rows.

    Tile rows start at multiples of `row_step` and are resized independently, so the tiles do not
    depend on how the rows arrive. The last tile row is aligned with the bottom edge, so only a
    segment that is smaller than one tile is padded: with its mean colour, or by reflection if
    `reflect` is set, because an anomaly model detects any uniform area.
    """

    def __init__(self, config: TilingConfig, width: int, reflect: bool = False) -> None:
        assert config.tile
        self.config, self.width, self.reflect = config, width, reflect
        input_width, input_height = config.input_size
        self.row_height = round(input_height * config.tile / max(config.input_size))
        self.row_step = max(int(self.row_height * (1 - config.overlap)), 1)
        self.scaled_width = config.get_working_size((width, width))[0]
        self.scale = np.array([self.scaled_width / width, input_height / self.row_height] * 2)
        max_left = max(self.scaled_width - input_width, 0)
        step_count = math.ceil(max_left / (input_width * (1 - config.overlap)))
        self.lefts = [round(max_left * i / max(step_count, 1)) for i in range(step_count + 1)]

    def get_row_tops(self, height: int, first_top: int = 0) -> list[int]:
        """Return the first source row of each tile row. Only the last changes as `height` grows."""
        last_top = max(height - self.row_height, 0)
        return [*range(first_top, last_top, self.row_step), last_top]

    def resize_row(self, pixels: np.ndarray, top: int) -> np.ndarray:
        """Return the tile row that starts at `pixels[top]`, at the model's scale."""
        rows = pixels[top : top + self.row_height]
        size = self.scaled_width, math.ceil(len(rows) * self.scale[1] - 1e-6)
        # OpenCV halves an image many times faster than it downscales by a fractional ratio.
        while rows.shape[1] >= 2 * size[0] and not (len(rows) % 2 or rows.shape[1] % 2):
            rows = resize(rows, (rows.shape[1] // 2, len(rows) // 2))
        return resize(rows, size)

    def crop_tiles(self, tile_row: np.ndarray) -> Iterator[np.ndarray]:
        if self.reflect:
            right, bottom = np.subtract(self.config.input_size, tile_row.shape[1::-1]).clip(0)
            tile_row = cv2.copyMakeBorder(tile_row, 0, bottom, 0, right, cv2.BORDER_REFLECT)
        return (self.config.crop_tile((left, 0), tile_row, use_mean=True) for left in self.lefts)


def get_input_boxes(transform: Letterbox | Tiler, size: Size) -> list[np.ndarray]:
    """Return the xyxy region, in source pixels, of each of `DecodedImage.generate_inputs`."""
    if isinstance(transform, Letterbox):
        return [((0, 0, *transform.target) - transform.offset) / transform.scale]
    input_size = transform.config.input_size
    boxes = [
        np.array([left, 0, left + input_size[0], input_size[1]]) / transform.scale + (0, top) * 2
        for top in transform.get_row_tops(size[1])
        for left in transform.lefts
    ]
    return boxes + get_input_boxes(Letterbox(size, input_size), size) * transform.config.whole_frame
