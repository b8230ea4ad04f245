"""Sample training crops from a large frame."""

import numpy as np

from mmdefect.datasets.transforms.geometry import is_visible_after_crop
from mmdefect.ops.letterbox import Size, fit_size, pad, resize
from mmdefect.ops.tiling import TilingConfig
from mmdefect.planning.sample_weights import DEFECT_CROP_PROB
from mmdefect.structures.boxes import clip_boxes, get_box_wh

WHOLE_FRAME_PROB = 0.25  # of the frames that have a defect larger than a tile


def sample_crop(frame: dict, framing: TilingConfig, crop_size: Size) -> dict:
    """Return a sample of at most `crop_size`, from a frame that is at its working size."""
    image, size = frame['img'], np.array(crop_size)
    if not framing.tile:  # the cache holds an image that is smaller than the input as it is
        image = resize(image, fit_size(frame['ori_shape'][::-1], framing.input_size))
    frame = dict(frame, img_scale=crop_size)
    extent = np.array(image.shape[1::-1])
    boxes = frame['gt_bboxes'] * np.tile(extent / frame['ori_shape'][::-1], 2)
    has_large = framing.whole_frame and (get_box_wh(boxes) > size).any()
    if has_large and np.random.random() < WHOLE_FRAME_PROB:
        fitted = fit_size(frame['ori_shape'][::-1], crop_size)
        return dict(frame, img=resize(image, fitted))

    if len(boxes) and np.random.random() < DEFECT_CROP_PROB:
        box = boxes[np.random.randint(len(boxes))]
        # Anywhere in the tile, up to half cut off, as tiles meet defects at inference.
        origin = np.random.uniform(box[:2], box[2:]) - np.random.random(2) * size
    else:
        origin = np.random.random(2) * extent - size / 2
    left, top = origin.clip(0, np.maximum(extent - size, 0)).astype(int)
    moved = boxes - (left, top, left, top)
    visible = clip_boxes(moved, *size)
    # A long scratch counts however small a fraction of it one tile holds.
    keep = is_visible_after_crop(np.minimum(get_box_wh(moved), size), get_box_wh(visible))
    crop = image[top : top + size[1], left : left + size[0]]
    return dict(
        frame,
        img=pad(crop, 0, 0, crop_size, use_mean=bool(framing.tile)),  # as at inference
        ori_shape=crop_size[::-1],
        gt_bboxes=visible[keep].astype(np.float32),
        gt_bboxes_labels=frame['gt_bboxes_labels'][keep],
    )
