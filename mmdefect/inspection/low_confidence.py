"""Export the frames with low-confidence detections for labelling."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmdefect.inference.image_outputs import StemAllocator, write_labelimg
from mmdefect.inspection.store import FrameRecord
from mmdefect.io.sources import read_frames
from mmdefect.structures.boxes import clip_boxes, get_box_wh
from mmdefect.structures.detections import Detections

HIGH_CONFIDENCE_FRACTION = 1 / 3  # of the interval from the threshold to 1


def write_low_confidence_frames(
    directory: Path, records: Iterable[FrameRecord], detections: Detections, thresholds: np.ndarray
) -> int:
    """Write each frame that has a detection near its threshold, and return the frame count.

    Existing files are kept, because they may contain corrections.
    """
    limits = thresholds + HIGH_CONFIDENCE_FRACTION * (1 - thresholds)
    is_low_confidence = detections.scores < limits[detections.labels]
    stems, frame_count = StemAllocator(), 0
    readable = (record for record in records if not record.error and Path(record.source).is_file())
    for source, file_records in itertools.groupby(readable, lambda record: record.source):
        by_index = {record.video_index: record for record in file_records}
        for frame in read_frames(Path(source)):
            record, stem = by_index.get(frame.number), stems.allocate_stem(frame)
            if record is None:
                continue
            size = detections.size[0], record.height
            boxes = clip_boxes(detections.boxes - (0, record.top) * 2, *size)
            is_visible = (get_box_wh(boxes) >= 1).all(1)
            if is_low_confidence[is_visible].any():
                frame_count += 1
                if not (directory / f'{stem}.xml').exists():
                    visible = replace(detections, boxes=boxes, size=size)[is_visible]
                    write_labelimg(directory, stem, frame, visible)
    return frame_count
