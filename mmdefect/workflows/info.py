"""Read what a model was trained on and how it scored, as `mmdefect info` does."""

import contextlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mmdefect.data.content_hashes import read_content_hashes
from mmdefect.data.provenance import Provenance, read_provenance
from mmdefect.data.store import StoredSplit
from mmdefect.evaluation.summary import METRICS, get_default_directory
from mmdefect.inference.bundle import (
    NETWORK_FILE,
    RUN_KEYS,
    TRAINING_KEYS,
    Manifest,
    find_model,
    is_bundle,
    read_manifest,
)
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import format_count

logger = logging.getLogger(__name__)

METRIC_NAMES = {'coco/bbox_mAP_50': 'mAP50', 'coco/bbox_mAP': 'mAP50-95'}


@dataclass(frozen=True, repr=False)
class ModelInfo:
    """The records of a model, which print as a table.

    Args:
        trained: The settings of the training run, such as `data_root` and `max_epochs`.
        manifest: None for a checkpoint.
    """

    path: Path
    classes: tuple[str, ...]
    trained: dict[str, Any]
    provenance: Provenance
    manifest: Manifest | None

    def __repr__(self) -> str:
        facts = self.get_facts()
        width = max(map(len, facts)) + 2
        return '\n'.join(f'{term:<{width}}{value}' for term, value in facts.items())

    def read_test_results(self) -> list[dict]:
        """Return the metrics that `test` wrote to its default directories for these weights."""
        weights, results = self.path / NETWORK_FILE if self.manifest else self.path, []
        directories = {get_default_directory(self.path, split) for split in ('test', 'val')}
        pattern = METRICS.replace('.', '*.')
        for path in sorted(path for directory in directories for path in directory.glob(pattern)):
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                metrics = json.loads(path.read_bytes())
                is_current = path.stat().st_mtime >= weights.stat().st_mtime
                if is_current and Path(metrics['model']).samefile(self.path):
                    results.append(metrics)
        return results

    def get_facts(self) -> dict[str, str]:
        """Return the rows of the table."""
        trained, provenance = self.trained, self.provenance
        settings = dict(epochs='max_epochs', batch='batch_size', seed='seed')
        run = [f'{name} {trained[x]}' for name, x in settings.items() if trained.get(x) is not None]
        size = ['x'.join(map(str, trained['img_scale']))] if trained.get('img_scale') else []
        hash_count = format_count(len(provenance.image_hashes), 'image')
        hash_count += ', with those of its start' * bool(provenance.initial_weights)
        facts = {
            'Model': f'{self.path} ({"bundle" if self.manifest else "checkpoint"})',
            'Classes': ', '.join(self.classes),
            'Training began': provenance.started,
            'Started from': provenance.initial_weights
            or (provenance.started and trained and "the config's initial weights"),
            'Config': trained and ', '.join([str(trained.get('config_name')), *size, *run]),
            'Dataset': trained.get('data_root')
            and f'{trained["data_root"]}, split hash {str(trained.get("split_hash"))[:12]}',
            'Training images': provenance.image_count and f'{provenance.image_count:,}',
            'Training boxes': ', '.join(f'{x} {n:,}' for x, n in provenance.box_counts.items()),
            'Image hashes': provenance.image_hashes
            and hash_count + ', incomplete' * (not provenance.has_all_hashes),
            'Best validation': provenance.best
            and f'{_format_metrics(provenance.best)} after epoch {provenance.best["epoch"]}',
        }
        facts |= _get_bundle_facts(self.manifest) if self.manifest else {}
        for metrics in self.read_test_results():
            scores = f'{_format_metrics(metrics)} on {metrics["dataset"]}'
            facts[f'Scored on {metrics["split"]}'] = scores
        return {term: str(value or 'not recorded') for term, value in facts.items()}

    def to_dict(self) -> dict[str, Any]:
        """Return the records as JSON values, without the image hashes."""
        manifest = self.manifest
        return dict(
            path=str(self.path),
            classes=list(self.classes),
            trained=self.trained,
            **self.provenance.model_dump(exclude={'image_hashes'}),
            thresholds=manifest.thresholds if manifest else None,
            records=manifest.records if manifest else {},
            test_results=self.read_test_results(),
        )


def _format_metrics(metrics: Mapping[str, Any]) -> str:
    keys = METRIC_NAMES.keys() & metrics.keys() or [key for key in metrics if '/' in key][:2]
    names = {METRIC_NAMES.get(key, key): key for key in keys}
    return ', '.join(f'{name} {metrics[names[name]]:.3f}' for name in sorted(names))


def _get_bundle_facts(manifest: Manifest) -> dict[str, str]:
    facts = dict(Network=f'{manifest.framing}, {manifest.precision}, sha256 {manifest.sha256[:12]}')
    if scores := manifest.records.get('val_mAP_50'):
        facts['Exported validation'] = f'mAP50 {scores["bundle"]:.3f}'
    facts['Thresholds'] = ', '.join(f'{name} {x:g}' for name, x in manifest.thresholds.items())
    facts['Calibration'] = 'none'
    if record := manifest.records.get('calibration'):
        target = f'at most {x * 100:g}% escapes' if (x := record['max_escape']) else 'the best F1'
        facts['Calibration'] = f'for {target}, on {format_count(record["images"], "image")}'
    return facts


def read_model_info(model: str | Path) -> ModelInfo:
    """Return what a bundle or checkpoint was trained on, when, from which start, and its scores.

    Example:
        >>> import mmdefect
        >>> info = mmdefect.info('steel_neu')
        >>> info.trained['config_name'], 'scratches' in info.classes
        ('steel_neu.py', True)
    """
    path = find_model(Path(model))
    if is_bundle(path):
        manifest = read_manifest(path)
        trained = manifest.records.get('trained', {})
        provenance = read_provenance(path, manifest.sha256) or Provenance.look_up(trained)
        return ModelInfo(path, manifest.classes, trained, provenance, manifest)
    from mmdefect.engine.checkpoint import read_checkpoint

    meta = read_checkpoint(path)['meta']
    provenance = (
        Provenance(**stored) if (stored := meta['provenance']) else Provenance.look_up(meta)
    )
    provenance.best = meta['best']
    trained = {key: meta[key] for key in TRAINING_KEYS + RUN_KEYS}
    return ModelInfo(path, meta['dataset_meta']['classes'], trained, provenance, None)


def exclude_training_images(
    root: Path, split: StoredSplit, models: Sequence[ModelInfo]
) -> StoredSplit:
    """Return `split` without the images that any of `models` was trained on, and log how many."""
    trained_hashes: set[str] = set()
    for model in models:
        provenance = model.provenance
        if not provenance.image_hashes:
            if split.split_hash and split.split_hash == model.trained.get('split_hash'):
                continue  # it was trained on this dataset's own training split
            provenance = Provenance.recover(model.trained)
        if not provenance.has_all_hashes:
            logger.warning(
                f'{model.path} does not record all the images that it was trained on. If {root} '
                'has any of those in this split, the results are optimistic.'
            )
        trained_hashes.update(provenance.image_hashes)
    if not trained_hashes:
        return split
    hashes = read_content_hashes(root, split.images)
    images = [x for x, key in zip(split.images, hashes, strict=True) if key not in trained_hashes]
    if not (excluded_count := len(split.images) - len(images)):
        return split
    subject = models[0].path if len(models) == 1 else 'One of the models'
    message = f'{subject} was trained on {excluded_count:,} of the {len(split.images):,} images'
    if not any(len(image.boxes) for image in images):
        raise InputError(f'{message} in this split of {root}, and no other has a box to score.')
    logger.warning(f'{message} in this split of {root}. They are excluded.')
    return replace(split, images=images, excluded_count=excluded_count)
