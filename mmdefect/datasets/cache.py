"""Decoded images, kept in memory up to a budget."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from mmdefect.io.images import read_8_bit
from mmdefect.ops.letterbox import Size
from mmdefect.ops.tiling import TilingConfig
from mmdefect.utils.errors import InputError
from mmdefect.utils.parallel import map_in_threads

Spans = dict[int, tuple[slice, tuple[int, ...]]]  # index -> byte range and shape of an image


class ImageCache:
    """Read every image once, at its working size, so that an invalid one fails early.

    Those over the budget are read again from disk on access, with the same result. Frames
    that are cut into tiles go to a temporary file instead, from which a crop reads only its rows.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        sizes: Sequence[Size],
        framing: TilingConfig,
        white_level: int | None,
        budget_bytes: int,
    ) -> None:
        self.paths, self.sizes, self.framing, self.white_level = paths, sizes, framing, white_level
        max_bytes = sum(3 * math.prod(framing.get_working_size(size)) for size in sizes)
        # One tensor, which PyTorch shares with loader workers instead of copying, even on
        # Windows. Pages that are never written cost nothing.
        self.arena = torch.empty(min(max_bytes, budget_bytes), dtype=torch.uint8)
        self.spans: Spans = {}
        self.spilled: Spans = {}
        used_bytes = 0
        with tempfile.TemporaryFile(buffering=2**16) as spill:  # deleted once it is unmapped
            images = map_in_threads(self._read, range(len(paths)), 'Reading images')
            for index, image in enumerate(images):
                if used_bytes + image.size <= len(self.arena):
                    self.spans[index] = slice(used_bytes, used_bytes + image.size), image.shape
                    self.arena.numpy()[used_bytes : used_bytes + image.size] = image.ravel()
                    used_bytes += image.size
                elif framing.tile:
                    start = spill.tell()
                    self.spilled[index] = slice(start, start + image.size), image.shape
                    try:
                        spill.write(image.tobytes())
                        spill.flush()
                    except OSError as error:
                        raise OSError(
                            f'No space for decoded frames in {tempfile.gettempdir()} ({error}). '
                            'Point TMPDIR at a larger disk, or raise cache_megabytes.'
                        ) from error
            self.spill = np.asarray(np.memmap(spill, mode='r') if self.spilled else [])

    def __getstate__(self) -> dict:
        """A spawned worker cannot share the file, and reads those frames again."""
        return dict(vars(self), spilled={}, spill=None)

    def _read(self, index: int) -> np.ndarray:
        image, size, _ = read_8_bit(
            self.paths[index], self.white_level, self.framing.get_working_size
        )
        if size != self.sizes[index]:
            raise InputError(
                f'{self.paths[index]}: is {size} pixels, but its boxes were made '
                f'for {self.sizes[index]}. Import the data again with `mmdefect data import`.'
            )
        return image

    def __getitem__(self, index: int) -> np.ndarray:
        """Return a read-only (H, W) or (H, W, 3) image."""
        if index in self.spilled:
            span, shape = self.spilled[index]
            return self.spill[span].reshape(shape)
        if index not in self.spans:
            return self._read(index)
        span, shape = self.spans[index]
        image = self.arena.numpy()[span].reshape(shape)
        image.flags.writeable = False
        return image
