"""`study --folds`, with mock training except in the last test."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch

from mmdefect.engine.checkpoint import read_checkpoint
from mmdefect.engine.config_loading import load_config
from mmdefect.evaluation.results import to_split_results
from mmdefect.structures.detections import Detections
from mmdefect.studies import fold_run, plan
from mmdefect.studies.folds import make_folds, write_folds
from mmdefect.studies.predictions import read_predictions, write_predictions
from mmdefect.studies.schema import write_runs
from tests.helpers import write_text_file

STUDY = """rows = [
    dict(name='A', config='steel_quick', paper=(0.5, 0.3)),
    dict(name='B', config='steel_neu', paper=(0.6, 0.9)),
    dict(name='Peer', paper=(0.5, 0.3)),
]"""


def detect_all_boxes(fold):
    return [Detections(x.boxes, np.ones(len(x.boxes)), x.labels) for x in fold.test.images]


@pytest.fixture
def study(cli, dataset, tmp_path, monkeypatch):
    """Run the command on three folds, and return the (row, fold, seed) of each executed run."""
    monkeypatch.chdir(tmp_path)
    write_text_file(tmp_path / 'claims.py', STUDY)
    executed = []

    def train_on_fold(planned, directory, *_):
        fold = planned.fold
        executed.append((planned.row, fold.index, planned.seed))
        score = 0.5 + 0.1 * fold.index + (0.1 + 0.001 * fold.index) * (planned.row == 'B')
        write_predictions(directory / 'predictions.npz', detect_all_boxes(fold))
        record = dict(index=fold.index, count=fold.count, digest=fold.digest)
        scores = dict.fromkeys(['coco/bbox_mAP_50', 'coco/bbox_mAP'], score)
        result = dict(seed=planned.seed, fold=record, test=scores)
        write_runs(directory / 'result.json', {planned.key: result})

    monkeypatch.setattr('mmdefect.studies.runs._train_on_fold', train_on_fold)
    monkeypatch.setattr('mmdefect.studies.study.estimate_rows', lambda *_: {})
    monkeypatch.setattr('matplotlib.figure.Figure.savefig', lambda *_, **__: None)

    def run(*argv, status=0):
        executed.clear()
        flags = '--folds', 3, '--data', dataset, '--out', 'out'
        run.output = cli('study', 'claims.py', *flags, *argv, status=status)
        return list(executed)

    return run


def read_table(tmp_path):
    return list(csv.DictReader((tmp_path / 'out/claims.csv').read_text('utf-8-sig').splitlines()))


def test_runs_are_paired_and_each_claim_gets_a_word(study, tmp_path):
    assert study('--first-folds', 1) == [('A', 0, 0), ('B', 0, 0)]
    assert '+0.100 | too few runs to tell | 0.600 | undecided' in study.output
    assert study() == [('A', 1, 1), ('B', 1, 1), ('A', 2, 2), ('B', 2, 2)]
    assert '+0.101 ± 0.002 | better | 0.600 | confirmed' in study.output
    assert [row['mAP50-95 claim'] for row in read_table(tmp_path)] == ['', 'refuted', 'undecided']
    shutil.rmtree(tmp_path / 'work_dirs')  # the output directory suffices
    assert not study('--seeds', 2, '--tables-only')
    assert [row['runs'] for row in read_table(tmp_path)] == ['3', '3', '0']
    min((tmp_path / 'out/predictions').iterdir()).unlink()
    assert len(study()) == 1


def test_external_predictions_are_assigned_to_their_fold(study, dataset, tmp_path):
    study('--export-folds', 'exported')
    folds = make_folds(dataset, 3)
    results = [to_split_results(fold.test, detect_all_boxes(fold)) for fold in folds]
    exported = json.loads((tmp_path / 'exported/fold3/annotations/test.json').read_bytes())
    assert {x['image_id'] for x in exported['annotations']} == {x['image_id'] for x in results[2]}
    write_text_file(tmp_path / 'third.json', results[2])
    study('--only', 'A', '--predictions', 'Peer=third.json')
    assert float(read_table(tmp_path)[2]['mAP50 difference']) == pytest.approx(1 - 0.7)
    write_text_file(tmp_path / 'mixed.json', results[0] + results[1])
    study('--predictions', 'Peer=mixed.json', status=2)
    assert 'in 2 of the 3 folds' in study.output


@pytest.mark.parametrize(
    ('argv', 'message'),
    [
        (('--first-folds', 4), 'from 1 to 3'),
        (('--split', 'val'), 'every split'),
        (('--folds', 50), 'too few independent images'),
        (('--tables-only',), 'No run of these settings'),
        (('--cfg-options', 'train_dataloader.drop_last=True'), 'only on full batches of 32'),
    ],
)
def test_invalid_fold_arguments_are_rejected(study, argv, message):
    assert not study(*argv, status=2)
    assert message in study.output


def test_reduced_recipe_rejects_a_dataset_smaller_than_its_batch(cli, dataset, tmp_path):
    flags = '--data', dataset, '--work-dir', tmp_path, '--img-size', 64
    assert 'no batch of 64 from 23' in cli('train', 'psc_yolo_neu_reduced', *flags, status=2)


def test_key_depends_on_the_fold_but_not_on_speed_settings(dataset):
    folds = make_folds(dataset, 3)
    options = {'train_dataloader.num_workers': 3, 'env_cfg.cudnn_benchmark': False}
    plain, tuned = load_config('steel_quick'), load_config('steel_quick', options)
    keys = [plan.plan_run('', cfg, '', 0, fold=x).key for cfg in (plain, tuned) for x in folds]
    assert keys[:3] == keys[3:] and len(set(keys)) == 3


def test_real_run_resumes_exactly_and_its_weights_cannot_start_a_study(
    study, dataset, tmp_path, monkeypatch
):
    fold = make_folds(dataset, 3)[0]
    (root,) = write_folds([fold], dataset, tmp_path)
    settings = dict(img_scale=64, max_epochs=2, batch_size=16)
    cfgs = plan.load_rows(plan.read_study(['steel_quick'])[2], 'described', None, **settings)
    run = plan.plan_run('', cfgs['steel_quick'], '', 0, fold=fold)
    result = fold_run.train_and_score(run, root, tmp_path / 'whole', 'cpu')
    assert 'val' not in result and result['test']['model/gflops'] > 0
    assert len(read_predictions(tmp_path / 'whole/predictions.npz')) == len(fold.test.images)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(fold_run, 'CHECKPOINT_SECONDS', -1)
        patch.setattr(fold_run.TimedCheckpointHook, 'after_train', lambda *_: 1 / 0)
        fold_run.train_and_score(run, root, tmp_path / 'resumed', 'cpu')
    assert read_checkpoint(tmp_path / 'resumed/last.pth')['meta']['epoch'] == 1
    fold_run.train_and_score(run, root, tmp_path / 'resumed', 'cpu')
    whole, resumed = (read_checkpoint(tmp_path / x / 'best.pth') for x in ('whole', 'resumed'))
    torch.testing.assert_close(resumed['state_dict'], whole['state_dict'])

    assert not study('--load-from', 'whole/best.pth', status=2)
    assert f'was trained on {len(fold.train.images)} images' in study.output
