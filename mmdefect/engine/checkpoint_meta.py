"""The schema of a checkpoint's `meta`, and the values that a run stores in it."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from mmengine.runner import Runner
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from mmdefect import __version__
from mmdefect.data.provenance import Provenance
from mmdefect.data.store import StoredSplit, get_annotation_path, read_split
from mmdefect.engine.unwrap import find_defect_dataset, get_batch_size

FORMAT_VERSION = 1


class DatasetMeta(BaseModel, extra='allow'):
    classes: Annotated[tuple[str, ...], Field(min_length=1)]


class CheckpointMeta(BaseModel):
    """Unknown keys are dropped, among them `config`, which MMEngine's resume would execute.

    Args:
        configured: The config file's own values of the settings that arguments can override.
        model: The config's `model`.
        img_scale: The input width and height; None unless trained on a `DefectDataset`.
        source_size: The typical width and height of the training images.
        image_statistics: Their ranges of brightness and texture, for the camera checks.
        epoch, iter: The numbers completed.
        best: The `epoch`, `fitness` and metrics of `best.pth`.
        history: The mean losses and the metrics of each epoch.
        provenance: The date, the initial weights and the hashes of the training images.
    """

    mmdefect_format: PositiveInt
    mmdefect_version: str = ''
    config_name: str
    cfg_options: dict[str, Any] = {}
    configured: dict[str, Any] = {}
    model: dict[str, Any]
    dataset_meta: DatasetMeta
    img_scale: tuple[PositiveInt, PositiveInt] | None = None
    tiling: dict[str, Any] = {}
    source_size: tuple[PositiveInt, PositiveInt] | None = None
    image_statistics: dict[str, tuple[float, float]] | None = None
    white_level: PositiveInt | None = None
    split_hash: str | None = None
    data_root: str | None = None
    batch_size: PositiveInt | None = None
    max_epochs: PositiveInt | None = None
    seed: NonNegativeInt | None = None
    epoch: NonNegativeInt = 0
    iter: NonNegativeInt = 0
    best: dict[str, int | float] | None = None
    history: list[dict[str, int | float]] = []
    provenance: Provenance | None = None


def _iter_training_splits(dataset: Any) -> Iterator[tuple[Path, StoredSplit]]:
    for part in vars(dataset).get('datasets', [dataset]):  # those of a `ConcatDataset`
        if (source := find_defect_dataset(part)) is not None:
            image_ids = {info['img_id'] for info in source.data_list}  # a subset with `indices`
            images = [image for image in source.stored.images if image.id in image_ids]
            yield source.root, replace(source.stored, images=images)


def build_provenance(runner: Runner, initial_meta: dict) -> dict:
    """`initial_meta` is the `meta` of the checkpoint that the run resumes or starts from."""
    if runner._resume and initial_meta.get('provenance'):
        return initial_meta['provenance']
    splits = list(_iter_training_splits(runner.train_dataloader.dataset))
    if not splits and (data_root := runner.cfg.get('imported_data', {}).get('data_root')):
        splits = [(Path(data_root), read_split(get_annotation_path(Path(data_root), 'train')))]
    provenance = Provenance.from_splits(splits)
    if not runner._resume:
        provenance.started = datetime.now(UTC).isoformat(timespec='seconds')
        provenance.initial_weights = runner.cfg.get('load_from')
        if 'mmdefect_format' in initial_meta:
            initial = Provenance.from_checkpoint(initial_meta)
            provenance.image_hashes = sorted({*provenance.image_hashes, *initial.image_hashes})
            provenance.has_all_hashes &= initial.has_all_hashes
    return provenance.model_dump()


def build_meta(runner: Runner) -> dict:
    cfg, loader = runner.cfg, runner.train_dataloader
    meta = dict(
        mmdefect_format=FORMAT_VERSION,
        mmdefect_version=__version__,
        config_name=Path(cfg.filename or 'a config built in Python').name,
        cfg_options=cfg.get('cfg_options', {}),
        configured=cfg.get('configured', {}),
        model=cfg.get('model', {}),
        dataset_meta=loader.dataset.metainfo,
        data_root=cfg.get('train_dataloader', {}).get('dataset', {}).get('data_root'),
        batch_size=get_batch_size(loader),
        max_epochs=runner.max_epochs,
        seed=runner.seed,
        epoch=runner.epoch,
        iter=runner.iter,
    )
    if (dataset := find_defect_dataset(loader.dataset)) is None:
        return meta | cfg.get('imported_data', {})  # set by `StockConfigAdapter`
    return meta | dict(
        img_scale=dataset.img_scale,
        tiling=dataset.framing.tiling,
        source_size=dataset.source_size,
        image_statistics=asdict(dataset.image_statistics),
        white_level=dataset.white_level,
        split_hash=dataset.stored.split_hash,
    )
