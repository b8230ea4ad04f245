"""Choose how an image of a given size becomes model inputs: letterboxed, stretched or tiled."""

import logging
import math
from dataclasses import replace
from functools import lru_cache

from mmdefect.inference.bundle import Manifest
from mmdefect.io.images import MAX_PIXELS
from mmdefect.ops.letterbox import Letterbox, Size, fit_size
from mmdefect.ops.tiling import Tiler
from mmdefect.utils.errors import InputError, TooLargeError

MAX_SIZE_RATIO = 2  # to the training images; a larger image is tiled
WARNING_DOWNSCALE = 4  # for a model whose training image size is unknown

logger = logging.getLogger(__name__)
create_letterbox = lru_cache(64)(Letterbox)


class Framer:
    """Applies a model's framing, with the overrides that `Detector` documents."""

    def __init__(
        self, manifest: Manifest, tile: int | None, overlap: float | None, whole_frame: bool | None
    ) -> None:
        config, size = manifest.framing, manifest.source_size
        if manifest.anomaly and tile is not None and tile != config.tile:
            raise InputError(
                f'An anomaly model works only at the scale that it learned, so `tile` cannot be '
                f'{tile}. Give that value to `mmdefect learn` instead.'
            )
        is_automatic = tile is None and config.tile is None
        self.training_tile = config.get_covering_tile(size) if is_automatic and size else None
        self.is_anomaly_only, self._anomaly = not manifest.known_class_count, manifest.anomaly
        if self.is_anomaly_only and is_automatic and size:  # one tile spans a strip of this width
            self.training_tile = math.ceil(size[0] * max(config.input_size) / config.input_size[0])
        config = config.with_overrides(
            tile=self.training_tile or tile, overlap=overlap, whole_frame=whole_frame
        )
        self.config = replace(config, tile=None) if is_automatic else config
        # Grey letterbox padding is safe only for a model whose training images had it.
        self._pad_with_mean = bool(size and fit_size(size, config.input_size) == config.input_size)
        self._warn_on_downscale = is_automatic and not size and 'trained' in manifest.records

    @property
    def tile(self) -> int | None:
        """The tile size for an image that does not fit one input."""
        return self.config.tile or self.training_tile

    def fits_one_input(self, size: Size) -> bool:
        """Return whether an image of `size` is close enough to the training size to letterbox."""
        if self.is_anomaly_only and self._anomaly:
            return self._anomaly.is_stretched(size)
        (width, height), tile = self.config.input_size, self.training_tile or 0
        limit = MAX_SIZE_RATIO * tile / max(width, height)
        return size[0] / width <= limit and size[1] / height <= limit

    def create_strip_tiler(self, width: int, tile: int | None = None) -> Tiler:
        """Return the tiler for a strip. Without a tile size, one tile spans the `width`."""
        self._check_downscale((width, 1))
        tile = tile or self.tile or self.config.get_covering_tile((width, 1))
        return Tiler(
            replace(self.config, tile=tile, whole_frame=False), width, self.is_anomaly_only
        )

    def select_transform(self, size: Size, is_strip: bool) -> Letterbox | Tiler:
        if self.is_anomaly_only and self.fits_one_input(size):
            return create_letterbox(size, self.config.input_size, stretch=True)
        if is_strip:
            return self.create_strip_tiler(size[0])
        if (tile := self.tile) and not self.fits_one_input(size):
            if max(size[0], tile) * max(size[1], tile) > MAX_PIXELS:
                raise TooLargeError(f'Padded to tiles, {size} exceeds {MAX_PIXELS:,} pixels.')
            return Tiler(replace(self.config, tile=tile), size[0], self.is_anomaly_only)
        self._check_downscale(size)
        return create_letterbox(size, self.config.input_size, self._pad_with_mean)

    def _check_downscale(self, size: Size) -> None:
        config = self.config
        max_tile = WARNING_DOWNSCALE * max(config.input_size)
        if self._warn_on_downscale and config.get_covering_tile(size) > max_tile:
            self._warn_on_downscale = False
            logger.warning(
                f'Images are downscaled over {WARNING_DOWNSCALE} times to fit {config}, and this '
                'model does not record the size of its training images. If those were smaller, '
                'set `tile` to their size; if not, `tile=0` disables this warning.'
            )
