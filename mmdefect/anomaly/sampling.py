"""Read an evenly spaced sample of the frames in image files and videos."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mmdefect.io.images import TIFF_SUFFIXES, count_tiff_frames
from mmdefect.io.sources import Frame, count_frames, is_video, read_frames

FOLD_COUNT = 10
MAX_DECODED_RATIO = 4  # of decoded to sampled frames; a longer video is sampled in clips


class FrameSampler:
    """Indexes the frames of `paths` in order. The count of a video's frames is an estimate."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self.counts = [
            max(count_tiff_frames(x), 1) if x.suffix.lower() in TIFF_SUFFIXES else count_frames([x])
            for x in paths
        ]
        self.starts = [0, *itertools.accumulate(self.counts)]
        self.frame_count = self.starts[-1]

    def get_fold(self, index: int) -> int:
        """Folds are contiguous, because adjacent frames may show the same surface."""
        return index * FOLD_COUNT // self.frame_count % FOLD_COUNT

    def read_first_frames(self, count: int) -> Iterator[Frame]:
        """Yield about `count` frames from files across the input, without decoding whole videos."""
        paths = self.paths[:: max(len(self.paths) // count, 1)]
        for path in paths:
            yield from itertools.islice(read_frames(path), max(count // len(paths), 1))

    def read_sample(self, count: int) -> Iterator[tuple[int, Frame]]:
        """Yield the fold and the frame of up to `count` evenly spaced frames.

        The files are in a fixed random order, so that a caller may stop early without bias.
        """

        def is_selected(index: int) -> bool:
            return index * count % self.frame_count < count

        for path_index in np.random.default_rng(0).permutation(len(self.paths)):
            start, end = self.starts[path_index : path_index + 2]
            path, selected_count = self.paths[path_index], sum(map(is_selected, range(start, end)))
            if is_video(path) and 0 < selected_count * MAX_DECODED_RATIO < end - start:
                from mmdefect.io.video_clips import read_video_clips

                for fraction, content in read_video_clips(path, selected_count):
                    index = int(fraction * (end - start))
                    yield self.get_fold(start + index), Frame(path, index, content)
            elif selected_count:
                for index, frame in enumerate(read_frames(path), start):
                    if is_selected(index):
                        yield self.get_fold(index), frame
