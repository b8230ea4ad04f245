"""Export a checkpoint, as `mmdefect export` does."""

import contextlib
import hashlib
import logging
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmdefect.config import validate_img_scale
from mmdefect.data.provenance import PROVENANCE_FILE, Provenance, write_provenance
from mmdefect.data.store import get_annotation_path, read_split
from mmdefect.data.synthetic import make_sample
from mmdefect.engine.checkpoint import read_checkpoint
from mmdefect.engine.model_loading import restore_model
from mmdefect.evaluation.coco import score_coco
from mmdefect.evaluation.screen_check import check_screen
from mmdefect.evaluation.split_run import SplitRun
from mmdefect.export.checks import require_accuracy, require_parity
from mmdefect.export.graph import to_onnx
from mmdefect.inference import bundle
from mmdefect.inference.backends import Backend, open_backend
from mmdefect.inference.bundle import DEFAULT_THRESHOLD, MANIFEST_FILE, NETWORK_FILE, Manifest
from mmdefect.inference.detector import Detector
from mmdefect.inference.timing import measure_latency
from mmdefect.io.images import to_bgr
from mmdefect.io.sensor import NO_MOSAIC
from mmdefect.models.cost import compute_model_cost
from mmdefect.models.detectors.yolo import DefectDetector
from mmdefect.ops.letterbox import resize
from mmdefect.ops.screening import ScreenRecord
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import create_output_directory, write_file
from mmdefect.utils.memory import gc_disabled
from mmdefect.utils.messages import format_list

logger = logging.getLogger(__name__)

PRECISIONS = ('auto', 'float32', 'int8')
PARITY_IMAGE_COUNT = 4
LATENCY_SECONDS = 0.2


@dataclass(frozen=True)
class ExportResult:
    """The bundle that `export` wrote. `manifest.records` has the results of its checks."""

    directory: Path
    manifest: Manifest
    backend_description: str
    latency: dict[str, float]  # milliseconds per stage, and FPS, at batch 1


def export(
    checkpoint: str | Path,
    output_directory: str | Path,
    *,
    precision: str = 'auto',
    data: str | Path | None = None,
    tolerance: float = 0.01,
    img_size: int | None = None,
    config: str | Path | None = None,
    overwrite: bool = False,
    **tiling: Any,
) -> ExportResult:
    """Write a bundle, which appears only after it has passed its checks.

    Args:
        precision: `auto` (16 bits on CPUs that support them), `float32` or `int8`.
        data: A dataset to validate the network and the tile screen on. INT8 requires it, and
            calibrates on its training split.
        tolerance: The validation mAP50 that INT8 may lose.
        config: Builds the network instead of the checkpoint's settings, for custom modules.
        tiling: `tile`, `overlap` and `whole_frame`, to override the checkpoint's.

    Example:
        >>> import mmdefect
        >>> result = mmdefect.export_bundle('steel_neu', 'bundle', precision='float32')
        >>> result.manifest.records['deviation']['box'] < 0.5
        True
    """
    directory, root = Path(output_directory), Path(data) if data else None
    if precision not in PRECISIONS:
        raise InputError(f'precision must be one of {PRECISIONS}, got {precision!r}.')
    if precision == 'int8' and not root:
        raise InputError('INT8 export requires `data`, a dataset for calibration and validation.')
    entries = MANIFEST_FILE, NETWORK_FILE, PROVENANCE_FILE
    with create_output_directory(directory, 'bundle', entries, overwrite=overwrite) as staging:
        stored = read_checkpoint(checkpoint)
        model, manifest = _restore_model(stored, Path(checkpoint), config)
        size = validate_img_scale(img_size) if img_size else manifest.framing.input_size
        manifest = replace(
            manifest, framing=manifest.framing.with_overrides(input_size=size, **tiling)
        )
        result = _write_bundle(staging, model, manifest, precision, root, tolerance)
        provenance = Provenance.from_checkpoint(stored['meta'], [root] if root else [])
        write_provenance(staging, provenance, result.manifest.sha256)
        _warn_of_reset_thresholds(directory)
    return replace(result, directory=directory)


def _write_bundle(
    directory: Path,
    model: DefectDetector,
    manifest: Manifest,
    precision: str,
    root: Path | None,
    tolerance: float,
) -> ExportResult:
    size = manifest.framing.input_size
    if root:  # first, so that a wrong dataset fails early
        training = read_split(get_annotation_path(root, 'train'), manifest.classes)

    network = to_onnx(model, size)
    reference = _open_network(network, manifest, 'float32')
    samples = (make_sample(np.random.default_rng(x), 160)[0] for x in range(PARITY_IMAGE_COUNT))
    # Tinted, so that swapped channels change the output.
    images = [(to_bgr(resize(x, size)) * (0.9, 1, 0.8)).astype(np.uint8) for x in samples]
    deviation = require_parity(model, reference[1], images)
    logger.info('In float32 it matches PyTorch within %(box).3f px and %(score).6f.', deviation)
    records = dict(manifest.records, cost=compute_model_cost(model, size), deviation=deviation)

    if root and precision == 'int8':
        with gc_disabled():
            from mmdefect.export.quantize import quantize, read_calibration_inputs

            inputs = read_calibration_inputs(root, training, manifest.framing, manifest.white_level)
            network = quantize(network, inputs)
    exported = _open_network(network, manifest, precision)
    description = exported[1].description
    if root:
        detectors = (Detector(x, score_thr=0, bayer=NO_MOSAIC) for x in (reference, exported))
        runs = [SplitRun.open(detector, root, 'val') for detector in detectors]
        before, after = (score_coco(run.split, run.compute_results()) for run in runs)
        logger.info('\nValidation AP50 in float32, and with %s:', description)
        keys = {f'{name}_AP_50': name for name in manifest.classes} | {'bbox_mAP_50': 'all classes'}
        for key, name in keys.items():
            if before[key] >= 0:
                logger.info('%7.3f%7.3f  %s', before[key], after[key], name)
        if precision == 'int8':
            require_accuracy(runs[0].split, before, after, tolerance)
        records['val_mAP_50'] = dict(float32=before['bbox_mAP_50'], bundle=after['bbox_mAP_50'])

    manifest = replace(exported[0], records=records, screen=_check_screen(exported, root))
    detector = Detector(exported, tile=0, bayer=NO_MOSAIC)
    latency = measure_latency(detector, runs[0].paths if root else images, LATENCY_SECONDS)
    write_file(directory / NETWORK_FILE, network)
    bundle.write_manifest(directory, manifest)
    return ExportResult(directory, manifest, description, latency)


def _check_screen(exported: tuple[Manifest, Backend], root: Path | None) -> ScreenRecord | None:
    """Check the tile screen on `root`. A model that runs on tiles defaults to its training data."""
    manifest, record = exported[0], None
    if not (root or manifest.framing.tile):
        return None
    with contextlib.suppress(InputError):  # the training data has been moved or changed
        root = root or Path(manifest.records['trained'].get('data_root') or '')
        record = check_screen(SplitRun.open(Detector(exported, bayer=NO_MOSAIC), root, 'val'))
    if record and record.select_margin(np.array(DEFAULT_THRESHOLD)):
        logger.info('The tile screen lost no detection in %d tiles.', record.tile_count)
    elif record:
        logger.info('The tile screen lost detections, so it is off at the default thresholds.')
    else:
        logger.info('Every tile will run: the tile screen needs `data` with validation defects.')
    return record


def _warn_of_reset_thresholds(directory: Path) -> None:
    with contextlib.suppress(InputError):  # no earlier bundle, or a damaged one
        thresholds = bundle.read_manifest(directory).thresholds
        if set(thresholds.values()) != {DEFAULT_THRESHOLD}:
            logger.warning(
                'The calibrated thresholds in %s are reset to %s; they were %s. '
                'Run `mmdefect calibrate` on the new bundle.',
                directory,
                DEFAULT_THRESHOLD,
                format_list((f'{name} {x:g}' for name, x in thresholds.items()), len(thresholds)),
            )


def _restore_model(
    checkpoint: dict, path: Path, config: str | Path | None
) -> tuple[DefectDetector, Manifest]:
    model, manifest = restore_model(checkpoint, path, config)
    meta = checkpoint['meta']
    trained = {key: meta.get(key) for key in bundle.RUN_KEYS}
    # Of the config file's defaults, `test` needs only this one, to notice that it was edited.
    trained['configured'] = dict(data_root=meta['configured'].get('data_root'))
    records = dict(trained=manifest.records['trained'] | trained)
    return model, replace(manifest, suppression=model.suppression, records=records)


def _open_network(network: bytes, manifest: Manifest, precision: str) -> tuple[Manifest, Backend]:
    manifest = replace(manifest, precision=precision, sha256=hashlib.sha256(network).hexdigest())
    return manifest, open_backend(network, manifest)
