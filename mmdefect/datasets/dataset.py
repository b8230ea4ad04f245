"""An imported dataset, as MMEngine's loaders take it."""

import math
import random
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmdet.datasets import BaseDetDataset
from mmdet.datasets.transforms import PackDetInputs
from mmyolo.registry import DATASETS

from mmdefect.config import validate_img_scale
from mmdefect.data.store import StoredSplit, get_annotation_path, read_labelled_split, read_split
from mmdefect.datasets.cache import ImageCache
from mmdefect.datasets.crops import sample_crop
from mmdefect.datasets.samplers import SampleSpec
from mmdefect.inference.framing import MAX_SIZE_RATIO
from mmdefect.io.images import read_image
from mmdefect.ops.image_statistics import ImageStatistics, summarize_images
from mmdefect.ops.letterbox import Size
from mmdefect.ops.tiling import TilingConfig
from mmdefect.planning.sample_weights import select_images
from mmdefect.utils.errors import InputError

CACHE_MEGABYTES = 2048
MAX_SAMPLED_IMAGES, MAX_SAMPLED_PIXELS = 256, 2**25


@DATASETS.register_module()
class DefectDataset(BaseDetDataset):
    """One split of a dataset, with classes matched by name and images held in memory.

    Defect-free images are kept. The pipeline starts with the image and its boxes loaded.
    With `tile`, a training sample is a random crop of a frame, and evaluation visits every tile.

    Args:
        data_root: The directory that `mmdefect data import` wrote.
        split: train, val or test.
        img_scale: The network's input width and height.
        metainfo: `classes` fixes the label order; by default it is the training split's.
        white_level: The value of white in images deeper than 8 bits; by default the dataset's.
        cache_megabytes: Memory for decoded images.
        tile, overlap, whole_frame: As in `TilingConfig`.
        crop_size: Train on crops of this width and height, at the scale that the other settings
            give. Evaluation and the checkpoint keep `img_scale`.
        max_images: Read only this many images, preferring those with defects of rare classes.
    """

    def __init__(
        self,
        data_root: str,
        split: str,
        img_scale: tuple[int, int],
        metainfo: dict | None = None,
        white_level: int | None = None,
        cache_megabytes: float = CACHE_MEGABYTES,
        tile: int | None = None,
        overlap: float = TilingConfig.overlap,
        whole_frame: bool = False,
        crop_size: tuple[int, int] | None = None,
        max_images: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.root, self.split = Path(data_root), split
        self.requested_classes = (metainfo or {}).get('classes')
        self.img_scale = validate_img_scale(img_scale)
        self.framing = TilingConfig(self.img_scale, tile, overlap, whole_frame)
        self.crop_size = crop_size and validate_img_scale(crop_size)
        if max_images is not None and max_images < 1:
            raise InputError(f'max_images must be at least 1, got {max_images}.')
        self.max_images = max_images
        self.white_level, self.cache_megabytes = white_level, cache_megabytes
        self.defer_rendering = False  # set by `CudaHook`, before loader workers start
        # `init_detector` builds a lazy dataset for its metainfo, on machines without the data too.
        is_lazy = kwargs.get('lazy_init') and self.requested_classes
        classes = tuple(self.requested_classes or ()) if is_lazy else self.stored.classes
        super().__init__(
            ann_file=str(get_annotation_path(self.root, split).absolute()),
            data_prefix=dict(img=str((self.root / 'images').absolute())),
            metainfo=dict(metainfo or {}, classes=classes),
            test_mode=kwargs.pop('test_mode', split != 'train'),
            serialize_data=False,
            **kwargs,
        )
        if self.test_mode:
            # Tells the metric what to score against. BaseDataset would read a path as a list.
            self._metainfo.update(ann_file=self.ann_file, framing=asdict(self.framing))
        for step in self.pipeline.transforms:
            if isinstance(step, PackDetInputs):  # by default it drops the letterbox's offset
                step.meta_keys = tuple({*step.meta_keys, 'scale_factor', 'pad_param'})

    @cached_property
    def stored(self) -> StoredSplit:
        classes = self.requested_classes
        if classes is None and self.split != 'train':
            classes = read_split(get_annotation_path(self.root, 'train')).classes
        stored = read_labelled_split(get_annotation_path(self.root, self.split), classes)
        if self.max_images:
            indices = select_images([x.labels.tolist() for x in stored.images], self.max_images)
            return replace(stored, images=[stored.images[index] for index in indices])
        return stored

    @cached_property
    def source_size(self) -> Size:
        """The median width and height of the images.

        A `Detector` tiles an image of over `MAX_SIZE_RATIO` times this size, so the size is raised
        if that would apply to images that training downscales whole.
        """
        sizes = np.array([image.size for image in self.stored.images])
        size = np.median(sizes, 0)
        if not self.framing.tile:
            ratios = (sizes / self.img_scale).max(1) / (size / self.img_scale).max()
            size *= max(np.quantile(ratios, 0.99, method='lower') / MAX_SIZE_RATIO, 1)
        width, height = np.ceil(size)
        return int(width), int(height)

    @cached_property
    def image_statistics(self) -> ImageStatistics:
        """Measured on evenly spaced images; on fewer of them if they are large."""
        images, white_level = self.stored.images, self.white_level or self.stored.white_level
        count = np.clip(MAX_SAMPLED_PIXELS // np.prod(self.source_size), 16, MAX_SAMPLED_IMAGES)
        sample = images[:: math.ceil(len(images) / count)]
        paths = (self.root / 'images' / image.file_name for image in sample)
        return summarize_images(read_image(path, white_level) for path in paths)

    def load_data_list(self) -> list[dict]:
        directory = Path(self.data_prefix['img'])
        return [
            dict(
                img_id=image.id,
                img_path=str(directory / image.file_name),
                ori_shape=image.size[::-1],
                gt_bboxes=image.boxes.astype(np.float32),
                gt_bboxes_labels=image.labels.astype(np.int64),
                # For MMDetection's loading transforms, samplers and analysis tools.
                width=image.size[0],
                height=image.size[1],
                instances=[
                    dict(bbox=box, bbox_label=label, ignore_flag=0)
                    for box, label in zip(image.boxes.tolist(), image.labels.tolist(), strict=True)
                ],
            )
            for image in self.stored.images
        ]

    def full_init(self) -> None:
        if self._fully_initialized:
            return
        self.white_level = self.white_level or self.stored.white_level
        loads_files = any(isinstance(x, LoadImageFromFile) for x in self.pipeline.transforms)
        if loads_files and (self.white_level or self.framing.tile or self.crop_size):
            raise InputError('LoadImageFromFile supports neither tiles nor 16-bit images.')
        super().full_init()
        paths = [Path(info['img_path']) for info in self.data_list]
        sizes = [info['ori_shape'][::-1] for info in self.data_list]
        budget = round(self.cache_megabytes * 2**20)
        self.images = ImageCache(paths, sizes, self.framing, self.white_level, budget)
        self.tiles = [
            (index, view)
            for index, size in enumerate(sizes if self.framing.tile and self.test_mode else [])
            for view in self.framing.get_input_transforms(size)
        ]

    def __len__(self) -> int:
        self.full_init()
        return len(self.tiles or self.data_list)

    def get_data_info(self, idx: SampleSpec | int) -> dict:
        return super().get_data_info(idx.sample if isinstance(idx, SampleSpec) else idx)

    def get_cat_ids(self, idx: int) -> list[int]:
        return self.data_list[idx]['gt_bboxes_labels'].tolist()

    def load(self, index: int) -> dict:
        """The image, perhaps shrunk, and its boxes in source pixels. Treat both as read-only."""
        index, view = self.tiles[index] if self.tiles else (index, None)
        pixels = self.images[index]
        frame = dict(self.data_list[index], img=pixels, img_scale=self.img_scale)
        if view:  # the metric merges a frame's tiles, and scores them against the frame's boxes
            return dict(frame, img=view(pixels), ori_shape=self.img_scale[::-1])
        if self.framing.tile or (self.crop_size and not self.test_mode):
            return sample_crop(frame, self.framing, self.crop_size or self.img_scale)
        return frame

    def prepare_data(self, idx: int, **context: Any) -> dict | None:
        # `TestTimeAug` deep-copies a sample, so only training samples refer to the dataset.
        context |= {} if self.test_mode else dict(dataset=self)
        results = self.pipeline(self.load(idx) | context)
        if results and 'img' in results:
            results.pop('dataset', None)
            image = results['img']
            is_float = isinstance(image, np.ndarray) and image.dtype.kind == 'f'
            if is_float and 'img_norm_cfg' not in results:  # as after `PhotoMetricDistortion`
                results['img'] = image.round().clip(0, 255).astype(np.uint8)
        return results

    def __getitem__(self, sample_spec: SampleSpec | int) -> dict:
        """An integer index also gives `inputs` and `data_samples`, for MMDetection's tools."""
        if not isinstance(sample_spec, SampleSpec):
            results = super().__getitem__(sample_spec)
            return results if 'inputs' in results else results | PackDetInputs()(results)
        # The global generators, so that other packages' transforms repeat too.
        np.random.seed(sample_spec.seed)
        random.seed(sample_spec.seed)
        context = dict(sample_spec=sample_spec, defer_rendering=self.defer_rendering)
        results = self.prepare_data(sample_spec.sample, **context)
        return results or super().__getitem__(self._rand_another())  # a transform returned None
