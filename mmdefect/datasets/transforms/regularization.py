"""MMDetection's RandAugment and random erasing, which PSC-YOLO's paper lists without settings.

They need rendered pixels, so a pipeline that includes them runs in the loader's workers.
"""

from typing import Any

import numpy as np
from mmdet.datasets.transforms import RandAugment, RandomErasing
from mmengine.registry import DefaultScope
from mmyolo.registry import TRANSFORMS

from mmdefect.datasets.transforms.geometry import is_visible_after_crop
from mmdefect.structures.boxes import get_box_wh


@TRANSFORMS.register_module()
class DefectRandAugment(RandAugment):
    """RandAugment (Cubuk et al., arXiv:1909.13719), which drops boxes that leave the image."""

    def __init__(self, **kwargs: Any) -> None:
        with DefaultScope.overwrite_default_scope('mmdet'):
            super().__init__(**kwargs)

    def transform(self, results: dict) -> dict:
        original_wh = get_box_wh(results['gt_bboxes'])
        results = super().transform(results)
        is_visible = is_visible_after_crop(original_wh, get_box_wh(results['gt_bboxes']))
        keys = results.keys() & {'gt_bboxes', 'gt_bboxes_labels', 'gt_ignore_flags'}
        return results | {key: results[key][is_visible] for key in keys}


@TRANSFORMS.register_module()
class DefectRandomErasing(RandomErasing):
    """Random erasing (Zhong et al., arXiv:1708.04896), applied with probability `prob`.

    Args:
        ratio: The range of a patch's sides, as fractions of the image's. The default erases 2 to
            33% of the area.
    """

    def __init__(
        self,
        prob: float = 0.4,
        n_patches: int | tuple[int, int] = 1,
        ratio: float | tuple[float, float] = (0.14, 0.57),
        squared: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(n_patches, ratio, squared, **kwargs)
        self.prob = prob

    def transform(self, results: dict) -> dict:
        if np.random.random() >= self.prob:
            return results
        results['img'] = results['img'].copy()  # the parent writes in place; the cache may own it
        results.setdefault('gt_ignore_flags', np.zeros(len(results['gt_bboxes']), bool))
        return super().transform(results)
