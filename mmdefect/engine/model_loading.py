"""Load a checkpoint as a PyTorch module."""

from pathlib import Path

from mmdefect.config import retarget
from mmdefect.engine.checkpoint import read_checkpoint, require_fit
from mmdefect.engine.config_loading import load_config
from mmdefect.inference.bundle import Manifest
from mmdefect.models.detectors.yolo import DefectDetector
from mmdefect.models.rebuild import rebuild


def restore_model(
    checkpoint: dict, path: str | Path, config: str | Path | None = None
) -> tuple[DefectDetector, Manifest]:
    """Build the model from `config`, which is trusted, or else from the checkpoint's settings."""
    meta, model_cfg = checkpoint['meta'], None
    if config:
        cfg = load_config(config)
        retarget(cfg, classes=meta['dataset_meta']['classes'])
        model_cfg = cfg.model
    model = rebuild(checkpoint, path, model_cfg)
    if model_cfg:
        require_fit(model, model_cfg, checkpoint, path)
    model.dataset_meta = meta['dataset_meta']
    return model, Manifest.from_checkpoint(meta)


def load_model(model: str | Path, config: str | Path | None = None) -> DefectDetector:
    """Return a checkpoint's `nn.Module`, on the CPU and in evaluation mode.

    Its `decode` method takes (B, 3, H, W) RGB / 255, with sides divisible by 32, and returns
    (B, N, 4) xyxy boxes and (B, N, classes) scores before NMS.

    Args:
        model: A checkpoint, or steel_neu.
        config: The training config; required only if it imports custom components.

    Example:
        >>> import torch
        >>> from mmdefect import load_model
        >>> model = load_model('steel_neu')
        >>> boxes, scores = model.decode(torch.zeros(1, 3, 192, 192))
        >>> scores.shape[2] == len(model.dataset_meta['classes'])
        True
    """
    return restore_model(read_checkpoint(model), model, config)[0]
