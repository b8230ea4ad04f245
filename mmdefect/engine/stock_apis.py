"""Let MMDetection's inference APIs and `analyze_results` take configs that use `DefectDataset`.

They expect a pipeline that loads files, and a config that states the checkpoint's classes and
input size. Other configs pass through unchanged.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmcv.transforms import Compose
from mmdet import datasets
from mmdet.apis import DetInferencer, inference
from mmdet.utils import get_test_pipeline_cfg
from mmdet.visualization import get_palette
from mmengine import Config
from mmengine.registry import init_default_scope

from mmdefect.config import set_on_datasets, uses_defect_dataset, validate_img_scale
from mmdefect.engine.checkpoint import read_checkpoint, require_fit
from mmdefect.engine.config_adapter import get_adapter, loads_image_files
from mmdefect.engine.config_components import configure_data
from mmdefect.io.checkpoint_file import find_checkpoint
from mmdefect.io.images import read_image, to_8_bit, to_bgr, validate_array
from mmdefect.utils.errors import InputError

get_stock_loading_pipeline = datasets.get_loading_pipeline
init_stock_model, load_stock_checkpoint = DetInferencer._init_model, inference.load_checkpoint
init_stock_pipeline = DetInferencer._init_pipeline


class InputLoader:
    """Give a path or an array the keys that `DefectDataset` gives a sample."""

    def __init__(self, dataset_cfg: dict) -> None:
        self.img_scale = validate_img_scale(dataset_cfg['img_scale'])
        self.tile, self.white_level = dataset_cfg.get('tile'), dataset_cfg.get('white_level')

    def __call__(self, source: Any) -> dict:
        if not isinstance(source, dict):
            source = dict(img=source) if isinstance(source, np.ndarray) else dict(img_path=source)
        if 'img' in source:
            image = to_8_bit(validate_array(source['img']), self.white_level, 'The image array')
        else:
            image = read_image(Path(source['img_path']), self.white_level)
        if self.tile and max(image.shape[:2]) > self.tile:
            raise InputError(
                f"The model was trained on tiles of {self.tile} px, and MMDetection's API would "
                'shrink this image instead. Use mmdefect.Detector.'
            )
        shapes = dict(ori_shape=image.shape[:2], img_scale=self.img_scale)
        return dict(img_path=None) | source | dict(shapes, img=to_bgr(image))


def is_defect_config(cfg: Any) -> bool:
    return bool(cfg.get('test_dataloader')) and uses_defect_dataset(cfg)


def get_inference_pipeline(cfg: Config) -> list:
    steps = get_test_pipeline_cfg(cfg)
    if not is_defect_config(cfg) or loads_image_files(steps):
        return steps
    # An instance, because `inference_detector` overwrites the `type` of the first step.
    return [InputLoader(cfg.test_dataloader.dataset), *steps]


def restore_checkpoint_settings(cfg: Config, checkpoint: str | Path | None) -> None:
    """Set the classes, input size and white level in `cfg`, as `mmdefect test` does."""
    if checkpoint:
        meta = read_checkpoint(checkpoint)['meta']
        adapter = get_adapter(cfg, 'test_dataloader')
        adapter.restore(meta)
        adapter.override()
        dataset = cfg.test_dataloader.dataset
        set_on_datasets(cfg, white_level=dataset.get('white_level') or meta['white_level'])
        dataset.metainfo.palette = get_palette('random', len(dataset.metainfo.classes))
    configure_data(cfg)
    init_default_scope(cfg.get('default_scope', 'mmdet'))


def init_detector_scope(scope: str) -> None:
    """Replaces the call that `init_detector` makes between reading a config and building it.

    The function itself cannot be wrapped: it is already running when its config imports mmdefect.
    """
    arguments = sys._getframe(1).f_locals
    if is_defect_config(arguments['config']):
        restore_checkpoint_settings(arguments['config'], arguments['checkpoint'])
    init_default_scope(scope)


def load_detector_checkpoint(model: Any, filename: str, **kwargs: Any) -> dict:
    """MMEngine would only warn about weights that do not fit."""
    cfg = sys._getframe(1).f_locals['config']
    if not is_defect_config(cfg):
        return load_stock_checkpoint(model, filename, **kwargs)
    require_fit(model, cfg.model, checkpoint := read_checkpoint(filename), filename)
    model.load_state_dict(checkpoint['state_dict'])
    return checkpoint


def init_inferencer_model(self: DetInferencer, cfg: Config, weights: Any, device: str) -> Any:
    if not is_defect_config(cfg):
        return init_stock_model(self, cfg, weights, device)
    restore_checkpoint_settings(cfg, weights)
    model = init_stock_model(self, cfg, weights and str(find_checkpoint(weights)), device)
    if weights:
        require_fit(model, cfg.model, read_checkpoint(weights), weights)
    return model


def init_inferencer_pipeline(self: DetInferencer, cfg: Config) -> Compose:
    steps = get_inference_pipeline(cfg)
    return Compose(steps) if isinstance(steps[0], InputLoader) else init_stock_pipeline(self, cfg)


def get_loading_pipeline(pipeline: Sequence[dict]) -> list[dict]:
    if loads_image_files(pipeline):
        return get_stock_loading_pipeline(pipeline)
    return [dict(type='LoadImageFromFile'), dict(type='mmdet.LoadAnnotations')]


def install_stock_api_support() -> None:
    inference.get_test_pipeline_cfg = get_inference_pipeline
    inference.init_default_scope = init_detector_scope
    inference.load_checkpoint = load_detector_checkpoint
    DetInferencer._init_model = init_inferencer_model
    DetInferencer._init_pipeline = init_inferencer_pipeline
    for module in (datasets, sys.modules['__main__']):  # a script may have imported it already
        if vars(module).get('get_loading_pipeline') is get_stock_loading_pipeline:
            vars(module)['get_loading_pipeline'] = get_loading_pipeline
