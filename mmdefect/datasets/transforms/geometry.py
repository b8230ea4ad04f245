"""Move an image and its boxes. A pipeline starts by bringing them to the input size, in BGR."""

from collections.abc import Sequence

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmyolo.registry import TRANSFORMS
from torch import Tensor

from mmdefect.datasets.transforms.deferred import DeferrableTransform, DeferredImage
from mmdefect.io.images import to_bgr
from mmdefect.ops.letterbox import Letterbox, fit_size
from mmdefect.structures.boxes import clip_boxes, get_box_wh

MIN_VISIBLE_FRACTION = 0.1
SLIVER_SIDE = 2  # pixels


@TRANSFORMS.register_module()
class LetterboxResize(BaseTransform):
    """Letterbox for evaluation. Boxes stay in source pixels, as MMDetection expects there.

    Args:
        centre: False pads only the right and bottom, as MMDetection's own detectors assume.
    """

    def __init__(self, centre: bool = True) -> None:
        self.centre = centre

    def transform(self, results: dict) -> dict:
        box = Letterbox(results['ori_shape'][::-1], results['img_scale'])
        if not self.centre:
            box.left = box.top = 0
        image = to_bgr(box(results['img']))
        right, bottom = np.subtract(box.target, box.fitted) - (box.left, box.top)
        results.update(
            img=image,
            img_shape=image.shape[:2],
            scale_factor=tuple(box.scale[:2].tolist()),
            pad_param=np.array([box.top, bottom, box.left, right], np.float32),
        )
        return results


@TRANSFORMS.register_module()
class MosaicAffine(BaseTransform):
    """Mosaic, scaling, translation and flips, resampling each pixel once.

    The result is that of tiling four images on a canvas of twice the input's side and then
    zooming and cropping it, but the canvas is never built.

    Args:
        mosaic_prob: Fraction of samples that are mosaics.
        plain_epochs: Final epochs without mosaic; at most a fifth of the run.
        still_share: The final fraction of the run without mosaic, zoom or shift, so that the
            network sees the sharpness and borders that it meets at inference.
        zoom: Scale by a factor within 1 +- zoom.
        shift: Move by up to this fraction of the input's side.
        flip_probs: Probabilities of a horizontal and of a vertical flip.
    """

    def __init__(
        self,
        mosaic_prob: float = 1.0,
        plain_epochs: int = 0,
        zoom: float = 0.5,
        shift: float = 0.1,
        flip_probs: tuple[float, float] = (0.5, 0.0),
        still_share: float = 0.0,
    ) -> None:
        if not 0 <= zoom < 1:
            raise ValueError(f'zoom must be at least 0 and below 1, got {zoom}')
        self.mosaic_prob, self.plain_epochs = mosaic_prob, plain_epochs
        self.still_share = still_share
        self.zoom, self.shift, self.flip_probs = zoom, shift, flip_probs

    def is_still(self, results: dict) -> bool:
        sample_spec = results.get('sample_spec')
        return sample_spec is not None and 0 < sample_spec.max_epochs - sample_spec.epoch <= round(
            self.still_share * sample_spec.max_epochs
        )

    def sample_use_mosaic(self, results: dict) -> bool:
        if sample_spec := results.get('sample_spec'):
            plain_epochs = min(self.plain_epochs, sample_spec.max_epochs // 5)
            if sample_spec.max_epochs - plain_epochs <= sample_spec.epoch < sample_spec.max_epochs:
                return False
        return np.random.random() < self.mosaic_prob

    def transform(self, results: dict) -> dict:
        size = np.array(results['img_scale'])
        is_still = self.is_still(results)
        zoom_range, shift = (0, 0) if is_still else (self.zoom, self.shift)
        zoom = np.random.uniform(1 - zoom_range, 1 + zoom_range)
        centre = size * np.random.uniform(0.5 - shift, 0.5 + shift, 2)
        tiles = [results]
        if not is_still and self.sample_use_mosaic(results):
            dataset = results['dataset']
            tiles += map(dataset.load, np.random.randint(len(dataset), size=3))
            # The four meet at one point; each extends from it into its own quadrant.
            mosaic_centre = centre + zoom * size * np.random.uniform(-0.5, 0.5, 2)
            anchors = np.random.permutation([(1, 1), (0, 1), (1, 0), (0, 0)])
        else:
            mosaic_centre, anchors = centre, np.array([(0.5, 0.5)])
        window = np.concatenate([centre - zoom * size, centre + zoom * size])  # the canvas
        window = clip_boxes(window.round(), *size)

        image = DeferredImage(results['img_scale'])
        boxes, labels = [], []
        for tile, anchor in zip(tiles, anchors, strict=True):
            extent = zoom * np.array(fit_size(tile['ori_shape'][::-1], results['img_scale']))
            origin = mosaic_centre - anchor * extent
            origin = np.floor(origin) if is_still else origin  # half a pixel would blur it
            span = np.array([origin, origin + extent]).round()
            area = span.clip(window[:2], window[2:]).astype(int).ravel()
            image.place(tile['img'], origin, extent, area)
            moved = tile['gt_bboxes'].reshape(-1, 2) * (extent / tile['ori_shape'][::-1]) + origin
            visible = moved.clip(area[:2], area[2:]).reshape(-1, 4)
            keep = is_visible_after_crop(get_box_wh(moved.reshape(-1, 4)), get_box_wh(visible))
            boxes.append(visible[keep])
            labels.append(tile['gt_bboxes_labels'][keep])

        xyxy = np.concatenate(boxes).astype(np.float32)
        for axis, probability in enumerate(self.flip_probs):
            if np.random.random() < probability:
                image.flipped_axes.append(axis)
                xyxy[:, [axis, axis + 2]] = size[axis] - xyxy[:, [axis + 2, axis]]
        results.update(
            img=image if results.get('defer_rendering') else image.render(),
            img_shape=image.shape[:2],
            gt_bboxes=xyxy,
            gt_bboxes_labels=np.concatenate(labels),
            gt_ignore_flags=np.zeros(len(xyxy), bool),  # MMDetection's transforms require it
        )
        return results


@TRANSFORMS.register_module()
class RandomTranspose(DeferrableTransform):
    """With probability `prob`, swap the axes of a square input. With flips, that gives every
    quarter turn, so leave it out if classes differ by their direction."""

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = prob

    def sample_parameters(self, results: dict) -> tuple[float, ...]:
        height, width = results['img'].shape[:2]
        is_transposed = height == width and np.random.random() < self.prob
        if is_transposed:
            results['gt_bboxes'] = results['gt_bboxes'][:, [1, 0, 3, 2]]
        return (is_transposed,)

    @staticmethod
    def apply(image: np.ndarray, parameters: Sequence[float]) -> np.ndarray:
        return cv2.transpose(image) if parameters[0] else image

    @staticmethod
    def apply_to_batch(images: Tensor, parameters: Tensor) -> Tensor:
        is_square = images.shape[1] == images.shape[2]
        return images.where(parameters[0] == 0, images.transpose(1, 2)) if is_square else images


def is_visible_after_crop(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Mask the boxes that keep enough of their (N, 2) size `before`. Thin scratches are kept."""
    is_sliver = (after <= SLIVER_SIDE) & (after < before / 2)
    return (after.prod(1) > MIN_VISIBLE_FRACTION * before.prod(1)) & ~is_sliver.any(1)
