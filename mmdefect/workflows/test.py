"""Score a checkpoint or a bundle on a split, as `mmdefect test` does."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mmdefect.data.store import get_annotation_path, select_scored_split
from mmdefect.evaluation.assessment import draw_comparisons, evaluate_predictions
from mmdefect.evaluation.split_run import SplitRun
from mmdefect.evaluation.summary import (
    EvaluationResult,
    check_results_directory,
    get_default_directory,
)
from mmdefect.inference.bundle import is_bundle
from mmdefect.inference.detector import Detector
from mmdefect.io.sensor import NO_MOSAIC
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import lock_directory
from mmdefect.utils.messages import format_count
from mmdefect.workflows.info import exclude_training_images, read_model_info


def test(
    config: str | Path | None = None,
    checkpoint: str | Path | None = None,
    *,
    data: str | Path | None = None,
    split: str | None = None,
    img_size: int | None = None,
    batch_size: int | None = None,
    work_dir: str | Path | None = None,
    show_dir: str | Path | None = None,
    show_score_thr: float = 0.3,
    out: str | Path | None = None,
    robustness: bool = False,
    tta: bool = False,
    backend: str | None = None,
    device: str = 'auto',
    cfg_options: dict[str, Any] | None = None,
    launcher: str = 'none',
    tile: int | None = None,
    overlap: float | None = None,
    whole_frame: bool | None = None,
) -> EvaluationResult:
    """Score a model, and write `metrics.json`, `predictions.json` and `report.html`.

    `test(model)` runs a bundle or checkpoint as `predict` does. `test(config, checkpoint)` runs
    MMEngine's test loop. The keyword arguments are the flags of `mmdefect test`; data, input size
    and tiling default to those of training. `split` defaults to test, if the dataset has one.
    Images that the model was trained on are excluded.

    Example:
        >>> from mmdefect.workflows.test import test
        >>> result = test('steel_neu', data='data/neu-det', split='val', work_dir='scores')
        >>> result.split, 0 <= result['coco/bbox_mAP_50'] <= 1
        ('val', True)
    """
    if checkpoint is None:
        config, checkpoint = None, config
    if checkpoint is None:
        raise InputError('`checkpoint` is required: a checkpoint file or a bundle.')
    configured_root = _read_configured_root(config, cfg_options) if config else None
    info = read_model_info(checkpoint)
    data_root = data or _get_default_data_root(configured_root, info.trained)
    model, root = info.path, Path(data_root) if data_root else None
    split = select_scored_split(root, split)
    work_dir = work_dir or (cfg_options or {}).get('work_dir')
    directory = Path(work_dir or get_default_directory(model, split))
    check_results_directory(directory)
    tiling: dict[str, Any] = dict(tile=tile, overlap=overlap, whole_frame=whole_frame)
    loop_options: dict[str, Any] = dict(batch_size=batch_size, cfg_options=cfg_options, out=out)
    loop_options['tta'] = tta
    if config and not backend and not is_bundle(model):
        from mmdefect.workflows.runner_evaluation import run_test_loop  # imports PyTorch

        return run_test_loop(
            config, model, directory, split, data, img_size, tiling, robustness, device, launcher,
            show_dir, show_score_thr, **loop_options,
        )  # fmt: skip
    for name, value in dict(loop_options, launcher=launcher).items():
        if value not in (None, False, 'none'):
            raise InputError(f'`{name}` requires a config and a checkpoint.')

    # The import has already demosaiced or accepted a dataset's images.
    detector = Detector(
        model, score_thr=0, backend=backend, device=device, bayer=NO_MOSAIC, **tiling
    )
    if img_size and (img_size, img_size) != detector.framing.input_size:
        raise InputError(
            f'{model} takes {detector.framing}. `img_size` requires a config and a checkpoint.'
        )
    if not root:
        raise InputError(f'`data` is required, because {model} names no dataset.')
    run = SplitRun.open(detector, root, split, ignore_unknown_classes=True)
    run = replace(run, split=exclude_training_images(root, run.split, [info]))
    predictions = run.compute_results()
    title = (
        f'{format_count(len(run.paths), "image")} of {get_annotation_path(root, split)} '
        f'at {detector.framing} ({detector.backend.description})'
    )
    result = EvaluationResult(title, split, model, root, run.split.classes, directory)
    result.update(run.measure_model(robustness))
    with lock_directory(directory):
        evaluate_predictions(result, run.split, predictions, save_predictions=True)
    if show_dir:
        draw_comparisons(run.split, root / 'images', predictions, Path(show_dir), show_score_thr)
    return result


def _read_configured_root(config: str | Path, cfg_options: dict | None) -> str | None:
    from mmdefect.engine.config_loading import load_config, read_settings  # imports PyTorch

    return read_settings(load_config(config, cfg_options), 'test_dataloader')['data_root']


def _get_default_data_root(configured: str | None, trained: dict) -> str | None:
    """Return the training dataset, unless the config was changed to name another."""
    is_changed = configured != trained.get('configured', {}).get('data_root')
    return configured if configured and is_changed else trained.get('data_root')
