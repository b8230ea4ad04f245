"""Fold assignment, paired initialization and stored predictions."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from mmengine.model import BaseModule
from mmyolo.registry import MODELS
from torch import nn

from mmdefect.data.store import SPLITS, get_annotation_path, read_split
from mmdefect.engine.config_loading import load_config
from mmdefect.structures.detections import Detections
from mmdefect.studies import predictions
from mmdefect.studies.folds import assign_groups, make_folds, pool_folds, write_folds
from mmdefect.studies.pairing import build_paired_model
from mmdefect.utils.errors import InputError


def get_names(split):
    return [image.file_name for image in split.images]


def copy_with_groups(dataset, directory, group_size):
    names = sorted(path.name for path in (dataset / 'images').iterdir())
    groups = [names[start : start + group_size] for start in range(0, len(names), group_size)]
    root = shutil.copytree(dataset, directory / 'grouped')
    (root / 'audit.json').write_text(json.dumps(dict(related_groups=groups)))
    return root, groups


def test_every_image_is_scored_once_and_no_group_is_divided(dataset, tmp_path):
    root, groups = copy_with_groups(dataset, tmp_path, 3)
    folds, names = make_folds(root, 4), {name for group in groups for name in group}
    assert sorted(get_names(pool_folds(folds))) == sorted(names)
    for fold in folds:
        scored = get_names(fold.test)
        assert set(get_names(fold.train)) == names - set(scored)
        members = [
            [x for x, i in zip(scored, fold.groups, strict=True) if i == j] for j in fold.groups
        ]
        assert all(sorted(group) in groups for group in members)


def test_folds_are_balanced_in_every_class():
    generator = np.random.default_rng(0)
    sizes, labels = generator.zipf(2, 600).clip(max=20), generator.choice(3, 600, p=[0.6, 0.3, 0.1])
    counts = np.column_stack([np.eye(3, dtype=int)[labels] * sizes[:, None], sizes])
    assignment = assign_groups(counts, 5)
    fractions = [counts[assignment == index].sum(0) / counts.sum(0) for index in range(5)]
    assert np.allclose(fractions, 0.2, atol=0.02)


def test_oversized_group_and_missing_audit_are_rejected(dataset, tmp_path):
    root, _ = copy_with_groups(dataset, tmp_path, 30)
    with pytest.raises(InputError, match='30 of the 40 images'):
        make_folds(root, 3)
    (root / 'audit.json').unlink()
    with pytest.raises(InputError, match=r'audit\.json'):
        make_folds(root, 3)


def test_written_fold_has_scored_images_only_in_its_test_split(dataset, tmp_path):
    fold = make_folds(dataset, 3)[1]
    (root,) = write_folds([fold], dataset, tmp_path)
    assert write_folds([fold], dataset, tmp_path) == [tmp_path / 'fold2']
    train, val, test = (read_split(get_annotation_path(root, name)) for name in SPLITS)
    assert get_names(train) == get_names(fold.train) and set(get_names(val)) < {*get_names(train)}
    for actual, expected in zip(test.images, fold.test.images, strict=True):
        assert np.allclose(actual.boxes, expected.boxes)
        assert (actual.id, actual.labels.tolist()) == (expected.id, expected.labels.tolist())
        assert (root / 'images' / actual.file_name).is_file()
    shutil.copytree(dataset, tmp_path / 'other/fold2')
    with pytest.raises(InputError, match='another dataset'):
        write_folds([fold], dataset, tmp_path / 'other')


def build_weights(name, seed):
    return build_paired_model(lambda: MODELS.build(load_config(name).model), seed).state_dict()


def test_layers_after_an_inserted_one_keep_their_initial_weights():
    plain, inserted = (build_weights(name, 0) for name in ('yolov5s_neu', 'yolov5s_se'))
    for name, expected in plain.items():  # SE takes the index of SPPF
        assert torch.equal(inserted[name.replace('stage4.2', 'stage4.3')], expected), name


def test_paired_weights_keep_their_distribution_and_vary_by_seed_and_layer():
    def build_model():
        model = BaseModule()
        model.layers = nn.Sequential(*(nn.Linear(100, 100) for _ in range(3)))
        nn.init.normal_(model.layers[2].weight, 3, 0.5)
        nn.init.constant_(model.layers[2].bias, 7)
        return model

    layers, reseeded = (build_paired_model(build_model, seed).layers for seed in (0, 1))
    assert 0.099 < layers[0].weight.abs().max() <= 0.1
    assert np.allclose(torch.std_mean(layers[2].weight.data), (0.5, 3), atol=0.02)
    assert (layers[2].bias == 7).all()
    assert not torch.equal(layers[0].weight, layers[1].weight)
    assert not torch.equal(layers[0].weight, reseeded[0].weight)


@pytest.mark.parametrize(('counts', 'side'), [((3, 0, 5), 200), ((4,), 30_000), ((0, 0), 1)])
def test_predictions_round_trip(tmp_path, counts, side):
    random = np.random.default_rng(0).random
    expected = [Detections(random((n, 4)) * side, random(n), np.arange(n)) for n in counts]
    predictions.write_predictions(tmp_path / 'a.npz', expected)
    for actual, x in zip(predictions.read_predictions(tmp_path / 'a.npz'), expected, strict=True):
        assert np.allclose(actual.boxes, x.boxes, rtol=0, atol=1 / 16)
        assert np.allclose(actual.scores, x.scores, rtol=0, atol=1e-5)
        assert actual.labels.tolist() == x.labels.tolist()
    (tmp_path / 'a.npz').write_bytes((tmp_path / 'a.npz').read_bytes()[:-40])
    with pytest.raises(InputError, match='Cannot read the predictions'):
        predictions.read_predictions(tmp_path / 'a.npz')


def test_truncation_keeps_the_highest_scores_of_each_class(dataset, monkeypatch):
    monkeypatch.setattr(predictions, 'MIN_PER_CLASS', 5)
    split = make_folds(dataset, 2)[0].test
    split = replace(split, images=[replace(split.images[0], labels=np.array([0]))])
    detections = Detections(np.zeros((60, 4)), np.linspace(1, 0, 60), np.arange(60) % 2)
    (kept,) = predictions.truncate_rankings([detections], split)
    assert kept.scores.tolist() == detections.scores[[*range(10), *range(10, 40, 2)]].tolist()
