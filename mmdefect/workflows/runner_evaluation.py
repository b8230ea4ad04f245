"""Score a checkpoint with a config, in MMEngine's test loop."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mmdefect.register  # noqa: F401 (MMDetection imports only after this)

# isort: split
import numpy as np
import torch
from mmdet.evaluation import CocoMetric, DumpDetResults
from mmdet.structures import DetDataSample
from mmengine.dist import is_main_process

from mmdefect.data.store import StoredSplit, read_split
from mmdefect.engine.backend import open_network
from mmdefect.engine.checkpoint import read_checkpoint
from mmdefect.engine.config_adapter import get_adapter
from mmdefect.engine.config_components import enable_tta
from mmdefect.engine.config_loading import format_size, load_config, require_options
from mmdefect.engine.metric import DefectCocoMetric
from mmdefect.engine.runner_setup import build_runner, resolve_launcher
from mmdefect.engine.unwrap import unwrap_model
from mmdefect.evaluation.assessment import draw_comparisons, evaluate_predictions
from mmdefect.evaluation.split_run import SplitRun
from mmdefect.evaluation.summary import METRICS, EvaluationResult, write_result
from mmdefect.inference.backends import Prediction
from mmdefect.inference.bundle import DEFAULT_THRESHOLD, Manifest
from mmdefect.inference.detector import Detector
from mmdefect.io.checkpoint_file import find_checkpoint
from mmdefect.io.sensor import NO_MOSAIC
from mmdefect.models.detectors.base import DecodingDetector
from mmdefect.models.preprocessor import ChannelsLastPreprocessor
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import lock_directory
from mmdefect.utils.messages import format_count
from mmdefect.workflows.info import exclude_training_images, read_model_info

logger = logging.getLogger(__name__)


def run_test_loop(
    config: str | Path,
    checkpoint: Path,
    directory: Path,
    split: str,
    data: str | Path | None,
    img_size: int | None,
    tiling: dict[str, Any],
    robustness: bool,
    device: str,
    launcher: str,
    show_dir: str | Path | None,
    show_score_thr: float,
    batch_size: int | None,
    cfg_options: dict[str, Any] | None,
    out: str | Path | None,
    tta: bool,
) -> EvaluationResult:
    """Take the arguments of `workflows.test.test`. Only the main process writes files."""
    cfg = load_config(config, cfg_options)
    checkpoint = find_checkpoint(checkpoint)
    meta = read_checkpoint(checkpoint)['meta']
    require_options(cfg, meta, checkpoint, ('model.backbone', 'model.neck'))
    classes, adapter = meta['dataset_meta']['classes'], get_adapter(cfg, f'{split}_dataloader')
    adapter.restore(meta)
    adapter.override(data, img_scale=img_size, batch_size=batch_size, **tiling)
    if out and not str(out).endswith(('.pkl', '.pickle')):
        raise InputError(f'`out` must name a .pkl file, got {out}.')
    if out and adapter.tiling:
        raise InputError("`out` would hold each tile's results. Use predictions.json instead.")
    stored = adapter.prepare_testing()
    if split == 'val':
        cfg.test_dataloader, cfg.test_evaluator = cfg.val_dataloader, cfg.val_evaluator
    if stored:
        stored = _exclude_from_loader(cfg.test_dataloader.dataset, stored, checkpoint)
    if robustness and (tta or not stored):
        raise InputError('`robustness` requires a config that uses DefectDataset, and no `tta`.')
    if tta:
        enable_tta(cfg)
    cfg.update(work_dir=str(directory), load_from=str(checkpoint), resume=False)
    runner = build_runner(cfg, device, resolve_launcher(launcher))
    model, dataset = unwrap_model(runner.model), runner.test_dataloader.dataset
    if robustness and not isinstance(model, DecodingDetector):
        raise InputError(f'`robustness` does not support {type(model).__name__}.')
    metric_output = directory / 'predictions.bbox.json'
    evaluator, prefix = runner.test_evaluator, str(directory / 'predictions')
    if stored:
        evaluator.metrics.append(DefectCocoMetric(format_only=True, outfile_prefix=prefix))
        evaluator.dataset_meta = dataset.metainfo
    elif coco := next((x for x in evaluator.metrics if isinstance(x, CocoMetric)), None):
        coco.outfile_prefix = coco.outfile_prefix or prefix
        metric_output = Path(f'{coco.outfile_prefix}.bbox.json')
        if root := cfg.get('imported_data', {}).get('data_root'):
            labels, models = read_split(Path(dataset.ann_file)), [read_model_info(checkpoint)]
            coco.img_ids = [
                x.id for x in exclude_training_images(Path(root), labels, models).images
            ]
    if out:
        evaluator.metrics.append(DumpDetResults(out_file_path=str(out)))
    source = Path(dataset.root if stored else dataset.ann_file)
    result = EvaluationResult(dataset.ann_file, split, checkpoint, source, classes, directory)
    loop_metrics = runner.test()
    if not is_main_process():
        result.update(loop_metrics)
        return result

    predictions = json.loads(metric_output.read_bytes()) if metric_output.exists() else None
    Path(f'{prefix}.bbox.json').unlink(missing_ok=True)
    if stored:
        image_ids = {info['img_id'] for info in dataset.data_list}  # a subset if `indices` is set
        stored.images[:] = [image for image in stored.images if image.id in image_ids]
        image_count = format_count(len(image_ids), 'image')
        result.title = f'{image_count} of {dataset.ann_file} at {dataset.framing}'
        if dataset.img_scale != meta['img_scale']:
            result.title += f', trained at {format_size(meta["img_scale"])}'
        result['model/parameters'] = sum(parameter.numel() for parameter in model.parameters())
        if tta:
            result.title += ', with test-time augmentation'
        elif isinstance(model, DecodingDetector):
            detector = build_detector(model, dataset, stored, device)
            result.update(SplitRun(detector, source, stored).measure_model(robustness))
        # `coco/` is recomputed with the standard settings, so other settings get their own prefix.
        is_customized = any(getattr(x, 'is_customized', False) for x in evaluator.metrics)
        for key, value in loop_metrics.items():
            if is_customized or not key.startswith('coco/'):
                result[name := key.replace('coco/', 'configured_coco/')] = value
                logger.info('%s: %s', name, value)
        with lock_directory(directory):
            evaluate_predictions(result, stored, predictions or [], save_predictions=True)
    else:  # only the config's own metric applies to another dataset type
        result.update(loop_metrics)
        with lock_directory(directory):
            write_result(result, predictions)
        logger.info('%s\n\nWrote %s in %s', result, METRICS, directory)
    if show_dir:
        images, stored = Path(dataset.data_prefix['img']), stored or read_split(source, classes)
        draw_comparisons(stored, images, predictions or [], Path(show_dir), show_score_thr)
    return result


def _exclude_from_loader(dataset_cfg: Any, split: StoredSplit, checkpoint: Path) -> StoredSplit:
    """Remove the checkpoint's training images from `split`, and from the dataset's `indices`."""
    root = Path(dataset_cfg.data_root)
    unseen = exclude_training_images(root, split, [read_model_info(checkpoint)])
    if unseen.excluded_count:
        indices, image_ids = dataset_cfg.get('indices'), {image.id for image in unseen.images}
        if indices is None or isinstance(indices, int):  # a count from the start or the end
            everything = range(len(split.images))
            indices = everything[indices:] if indices and indices < 0 else everything[:indices]
        dataset_cfg.indices = [x for x in indices if split.images[x].id in image_ids]
    return unseen


class PreprocessorBackend:
    """Run a model with its own data preprocessor. The default backend assumes RGB / 255."""

    description, queue_depth = 'PyTorch', 1

    def __init__(self, model: DecodingDetector) -> None:
        self.model = model.eval()

    @torch.no_grad()
    def submit(self, image: np.ndarray, latency_mode: bool) -> Callable[[], Prediction]:
        batch = dict(inputs=[torch.tensor(image).permute(2, 0, 1)], data_samples=[DetDataSample()])
        boxes, scores = self.model.decode(self.model.data_preprocessor(batch, False)['inputs'])
        return lambda: Prediction(boxes[0].cpu().numpy(), scores[0].cpu().numpy())


def build_detector(
    model: DecodingDetector, dataset: Any, split: StoredSplit, device: str
) -> Detector:
    """Return a `Detector` that gives `model` the same inputs as the test loop."""
    thresholds = dict.fromkeys(split.classes, DEFAULT_THRESHOLD)
    manifest = Manifest(
        split.classes, dataset.framing, split.white_level, model.suppression, thresholds
    )
    manifest, backend = open_network(model, manifest, device)
    is_default = isinstance(model.data_preprocessor, ChannelsLastPreprocessor)
    opened = manifest, backend if is_default else PreprocessorBackend(model)
    return Detector(opened, score_thr=0, bayer=NO_MOSAIC)
