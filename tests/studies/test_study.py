"""Planning, execution and tables of a study, mostly with mock training."""

import csv
import json
import os
import shutil
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from mmdefect.config import retarget
from mmdefect.engine.config_loading import load_config
from mmdefect.studies import estimate, plan, runs
from mmdefect.studies.comparison import compare
from mmdefect.studies.schema import read_runs, write_runs
from mmdefect.studies.study import study as run_study
from mmdefect.utils.errors import InputError, RunError
from tests.helpers import ROOT, edit_split, write_text_file
from tests.workflows.test_stock_detectors import DETECTORS, write_detector_config

ROWS = 'yolo11n_neu', 'psc_yolo_neu'


@pytest.fixture
def study(cli, dataset, tmp_path, monkeypatch):
    """Run the command with mock training, and return the (row, seed) pairs that it executed."""
    monkeypatch.chdir(tmp_path)
    executed, configs = [], {}

    def train_and_test(planned, directory, *_):
        if planned.row == 'yolov5n':
            raise RunError('out of memory')
        run.on_start()
        executed.append((planned.row, planned.seed))
        configs[planned.row] = planned.cfg
        score = 0.5 + 0.01 * planned.seed + 0.2 * (planned.row == 'psc_yolo_neu')
        scores = {'coco/bbox_mAP_50': score, 'coco/bbox_mAP': 0.3 + 0.01 * planned.seed}
        scores |= {'coco/scratch_AP_50': score + 0.1, 'coco/pits_AP_50': -1.0}
        result = dict(seed=planned.seed, val=scores, test=scores)
        result['pr_curves'] = dict.fromkeys(('val', 'test'), [score] * 101)
        write_runs(directory / 'result.json', {planned.key: result})

    monkeypatch.setattr('mmdefect.studies.runs._train_and_test', train_and_test)
    monkeypatch.setattr(
        'mmdefect.studies.study.estimate_rows', lambda cfgs, *_: dict.fromkeys(cfgs, 60.0)
    )

    def run(*argv, status=0):
        executed.clear()
        run.output = cli('study', '--data', dataset, '--out', 'out', *argv, status=status)
        return list(executed)

    run.configs, run.on_start = configs, lambda: None
    return run


def test_tables_report_differences_with_intervals(study, tmp_path):
    assert len(study(*ROWS)) == 6
    assert 'about 6 min' in study.output
    expected = r'| psc\_yolo\_neu | 3 | 0.710 ± 0.010 | +0.200 ± 0.023 | better |'
    assert expected in study.output and '+0.000 ± 0.023 | not distinguishable' in study.output
    stem = tmp_path / 'out/yolo11n_neu_study'
    rows = list(csv.DictReader(stem.with_suffix('.csv').read_text('utf-8-sig').splitlines()))
    assert float(rows[1]['mAP50 difference']) == pytest.approx(0.2)
    assert r'psc\_yolo\_neu & 3 & 0.710 $\pm$ 0.010' in stem.with_suffix('.tex').read_text()
    assert stem.with_suffix('.png').stat().st_size > 5000


def test_only_runs_of_the_same_config_data_and_seed_are_reused(study, dataset, tmp_path):
    study(ROWS[0], '--seeds', 1)
    shutil.rmtree(tmp_path / 'work_dirs')  # the study's results file suffices
    assert study(ROWS[0], '--seeds', 2) == [(ROWS[0], 1)]
    moved = shutil.copytree(dataset, tmp_path / 'moved')
    assert study(*ROWS, '--seeds', 1, '--data', moved) == [(ROWS[1], 0)]
    assert study(ROWS[0], '--seeds', 1, '--epochs', 7)
    edit_split(moved, 'train', lambda coco: coco['annotations'].pop())
    assert study(ROWS[0], '--seeds', 1, '--data', moved)


def test_class_table_and_pr_curves_cover_every_row(study, tmp_path):
    study(*ROWS)
    assert '| AP50 by class | scratch |\n' in study.output
    assert r'| psc\_yolo\_neu | 0.810 |' in study.output
    legend = (tmp_path / 'out/yolo11n_neu_study_pr.svg').read_text()
    assert all(f'{row} (3 seeds)' in legend for row in ROWS)


def test_grid_options_and_weights_apply_after_the_recipe(study):
    grid = (
        '--grid',
        'optim_wrapper.optimizer.lr=0.1,0.2',
        '--grid',
        'model.neck.fusion_cfg.topk=0,8',
    )
    options = '--cfg-options', 'model.test_cfg.iou_thr=0.4', '--load-from', 'steel_neu'
    study(ROWS[1], '--seeds', 1, '--recipe', 'psc_yolo_neu_cpu', *grid, *options)
    assert list(study.configs) == [f'lr={lr}, topk={k}' for lr in (0.1, 0.2) for k in (0, 8)]
    for name, cfg in study.configs.items():
        assert name == f'lr={cfg.optim_wrapper.optimizer.lr}, topk={cfg.model.neck.fusion_cfg.topk}'
        assert (cfg.model.test_cfg.iou_thr, cfg.load_from) == (0.4, 'steel_neu')
    assert 'Every row has model.test_cfg.iou_thr=0.4, load_from=steel_neu.' in study.output


@pytest.mark.parametrize(
    ('argv', 'message'),
    [
        (('--grid', 'lr=0.1,0.2'), 'optim_wrapper.optimizer.lr'),
        (('--grid', 'train_cfg.max_epochs=5'), 'at least two values'),
        (('--grid', 'train_cfg.max_epochs=5,5'), 'repeats a value'),
        (('--grid', 'train_cfg.max_epochs=5,6', '--epochs', 7), 'rows are identical'),
        (('--load-from', 'missing.pth'), 'missing.pth'),
    ],
)
def test_ineffective_options_are_rejected(study, argv, message):
    assert not study(ROWS[0], *argv, status=2)
    assert message in study.output


def test_run_directories_are_readable_and_key_only_names_are_resumed(study, tmp_path):
    study(ROWS[0], '--seeds', 1)
    (directory,) = (tmp_path / 'work_dirs/studies/runs').glob('[!.]*')
    name, _, key = directory.name.rpartition('_')
    assert name == 'yolo11n_neu_seed0'
    shutil.rmtree(tmp_path / 'out')
    directory = directory.rename(directory.with_name(key))
    assert not study(ROWS[0], '--seeds', 1)
    shutil.rmtree(tmp_path / 'out')
    (directory / 'result.json').rename(directory / 'last.pth')
    assert study(ROWS[0], '--seeds', 1)
    assert (directory / 'result.json').is_file()


def test_a_recipe_replaces_all_but_the_network(study):
    study(*ROWS, 'psc_yolo_neu_reported', '--seeds', 1, '--recipe', 'psc_yolo_neu_cpu')
    assert '100 epochs at 224x224, with the recipe of psc_yolo_neu_cpu' in study.output
    plain, psc, reported = (cfg.model for cfg in study.configs.values())
    assert not plain.backbone.get('plugins') and psc.backbone.plugins
    assert [x.bbox_head.head_module.featmap_strides[0] for x in (psc, reported)] == [8, 32]
    assert plain.test_cfg.voting
    assert {cfg.optim_wrapper.optimizer.lr for cfg in study.configs.values()} == {0.002}


def test_recipe_merges_its_custom_imports_with_those_of_the_rows(study, tmp_path):
    for name, module in dict(row='colorsys', recipe='bisect').items():
        imports = f"custom_imports = dict(imports=['mmdefect.register', '{module}'])"
        write_text_file(
            tmp_path / f'{name}.py', f"_base_ = r'{ROOT}/configs/yolo11n_neu.py'\n{imports}"
        )
    study(ROWS[0], 'row.py', '--seeds', 1, '--recipe', 'recipe.py')
    imports = [cfg.custom_imports.imports[1:] for cfg in study.configs.values()]
    assert imports == [['bisect'], ['colorsys', 'bisect']]


@pytest.mark.parametrize(
    ('rows', 'cause'),
    [
        (('yolov5s_neu', 'faster_rcnn'), 'different or non-YOLO heads'),
        ((ROWS[0], 'yolo11n_neu_cpu'), 'in more than its network'),
    ],
)
def test_recipe_rejects_rows_that_differ_outside_the_network(study, rows, cause):
    assert not study(*rows, '--recipe', 'psc_yolo_neu_cpu', status=2)
    assert cause in study.output


def test_rows_with_another_head_keep_their_model_under_a_recipe():
    rows = plan.read_study(['scb_table5'])[2]
    cfgs = plan.load_rows(rows, 'described', 'scb_yolo_neu_reduced', max_epochs=20)
    assert [cfg.train_cfg.max_epochs for cfg in cfgs.values()] == [20, 10, 10, 4, 20]
    assert {cfg.optim_wrapper.optimizer.type for cfg in cfgs.values()} == {'MuonAdamW'}
    assert cfgs['YOLOv3'].model.bbox_head == load_config('yolov3').model.bbox_head
    assert 'anchors' not in cfgs['Faster R-CNN'].default_hooks
    full = plan.load_rows(rows, 'described', None)['Faster R-CNN']
    assert full.to_dict() == load_config('faster_rcnn').to_dict()


def test_study_continues_after_a_failed_run(study, tmp_path):
    assert study('yolov5n', ROWS[1], '--seeds', 1, status=1) == [(ROWS[1], 0)]
    assert 'out of memory' in study.output
    assert '| yolov5n | 0 | not run' in (tmp_path / 'out/yolov5n_study.md').read_text('utf-8')


def test_slurm_job_array_partitions_the_runs(study, monkeypatch):
    shards = []
    for task in (3, 1):
        for name, value in dict(ID=task, MIN=1, STEP=2, COUNT=2).items():
            monkeypatch.setenv(f'SLURM_ARRAY_TASK_{name}', str(value))
        shards.append(study(*ROWS, '--seeds', 2))
    assert list(map(len, shards)) == [2, 2] and len({*shards[0], *shards[1]}) == 4


def test_external_predictions_get_a_row(study, tmp_path):
    write_text_file(tmp_path / 'none.json', [])
    study(ROWS[0], '--seeds', 1, '--predictions', 'A|B=none.json')
    assert r'| A\|B | 1 | 0.000 | -0.500' in study.output


@pytest.mark.parametrize('path', sorted(ROOT.glob('configs/studies/*.py')), ids=lambda x: x.stem)
def test_each_packaged_study_names_configs_that_exist(path):
    name, _, rows = plan.read_study([f'configs/studies/{path.stem}'])
    assert name == path.stem and rows[0].config
    assert all(row.config.is_file() for row in rows if row.config)


def test_equal_variances_give_students_t_interval():
    first, second = [0.70, 0.72, 0.74], [0.73, 0.75, 0.77]
    low, high = stats.ttest_ind(second, first).confidence_interval()
    assert compare([first, second])[1].margin == pytest.approx((high - low) / 2)


def test_familywise_error_rate_is_at_most_five_percent():
    tables = np.random.default_rng(0).normal(0.7, 0.01, (600, 6, 3)).tolist()
    verdicts = [{row.verdict for row in compare(table)} for table in tables]
    assert 0 < np.mean([bool(x & {'better', 'worse'}) for x in verdicts]) <= 0.05


def test_python_api_returns_scores_and_failures(study, dataset, capsys):
    result = run_study([ROWS[0], 'yolov5n'], data=dataset, seeds=1)
    assert result.failures == {'yolov5n, seed 0': 'out of memory'}
    assert [x['coco/bbox_mAP_50'] for x in result.scores[ROWS[0]]] == [0.5]
    assert result.markdown == result.path_stem.with_suffix('.md').read_text('utf-8')
    assert capsys.readouterr().out == ''


def test_jobs_run_concurrently_and_all_results_are_stored(study, tmp_path):
    study.on_start = threading.Barrier(2, timeout=10).wait
    assert len(study(*ROWS, '--seeds', 2, '--jobs', 2)) == 4
    assert len(read_runs(tmp_path / 'out/yolo11n_neu_study.json')) == 4


@pytest.mark.parametrize(('jobs', 'expected'), [(2, ('4', '8')), (3, ('2', '5')), (20, ('1', '1'))])
def test_jobs_divide_threads_and_cores(monkeypatch, jobs, expected):
    monkeypatch.setattr(runs, 'get_cpu_count', lambda: 16)
    monkeypatch.setattr('torch.get_num_threads', lambda: 8)
    env = runs.get_job_environment(jobs)
    assert (env['OMP_NUM_THREADS'], env['PYTHON_CPU_COUNT']) == expected


@pytest.mark.skipif(os.name == 'nt', reason='requires a POSIX shell')
def test_interrupt_terminates_running_jobs(tmp_path, monkeypatch):
    """Seed 0 fails once seed 1 has started; seed 1 would run for a minute."""
    pid_path = tmp_path / 'pid'
    script = f"""#!/bin/sh
case "$*" in *'--seed 0'*) until [ -s {pid_path} ]; do sleep 0.01; done; exit 3;; esac
echo $$ > {pid_path}; exec sleep 60
"""
    write_text_file(tmp_path / 'python', script).chmod(0o755)
    monkeypatch.setattr(sys, 'executable', str(tmp_path / 'python'))
    planned = [plan.plan_run('A', load_config(ROWS[0]), '', seed) for seed in range(2)]
    outcomes = runs.execute_runs(planned, tmp_path, 'cpu', jobs=2)
    assert 'exited with status 3' in next(outcomes)[1]
    with pytest.raises(KeyboardInterrupt):
        outcomes.throw(KeyboardInterrupt)
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid_path.read_text()), 0)


def test_estimate_takes_an_mmdetection_detector(tmp_path):
    cfg = load_config(write_detector_config(tmp_path / 'atss.py', *DETECTORS['atss']))
    retarget(cfg, img_scale=64, batch_size=2)
    assert estimate._estimate_seconds(cfg, 100, 'cpu') > 0


def test_estimate_builds_no_model_in_the_calling_process(monkeypatch):
    monkeypatch.delattr(estimate, 'measure_step_seconds')
    invalid = load_config('steel_quick', {'model.backbone.type': 'Missing'})
    cfgs = dict(valid=load_config('steel_quick'), invalid=invalid)
    cfgs['valid'].train_dataloader.batch_size = 2
    estimates = estimate.estimate_rows(cfgs, 100, 'cpu', dict(os.environ))
    assert estimates['valid'] > 0 and 'Missing' in estimates['invalid']


@pytest.mark.parametrize(
    ('run', 'location'),
    [
        (dict(seed=0, val={}), 'test'),
        (dict(seed='0', val={}, test={}), 'seed'),
        (dict(seed=0, val={'mAP': '0.3'}, test={}), 'val.mAP'),
        (dict(seed=0, val={}, test={'mAP': float('nan')}), 'test.mAP'),
    ],
)
def test_invalid_results_are_rejected_with_their_location(tmp_path, run, location):
    path = write_text_file(tmp_path / 'a.json', dict(mmdefect_study_format=1, runs=dict(key=run)))
    with pytest.raises(InputError, match=rf'\(key.{location}\b'):
        read_runs(path)


@pytest.mark.parametrize('content', ['{"mmdefect_study_format": 1, "ru', '{"notes": []}'])
def test_damaged_or_foreign_results_file_is_kept(study, tmp_path, content):
    path = write_text_file(tmp_path / 'out/yolo11n_neu_study.json', content)
    assert not study(ROWS[0], status=2)
    assert 'not a valid study results file' in study.output and path.read_text() == content


NEU_DET_HASH = 'c66acd869525fb554697449b3aa554b4d0ee548b5bf1de9c348b8f73734f495e'
FIRST_FOLD_DIGEST = '83f3c71cbb46db76f5c7b405b2c581ae90674695459d861e1c1cbcae50b381be'
STORED_KEY = 'c3f418217d20485e'


@pytest.mark.parametrize(
    ('name', 'recipe'), [('psc_table3', 'psc_yolo_neu_cpu'), ('scb_table4', 'scb_yolo_neu_cpu')]
)
def test_committed_runs_are_found_by_their_keys(name, recipe):
    path = ROOT / f'benchmarks/results/{name}.json'
    stored = read_runs(path)
    assert stored == json.loads(path.read_bytes())['runs'] and len(stored) >= 9
    rows = plan.read_study([name])[2]
    cfgs = plan.load_rows(rows, 'described', recipe, img_scale=160, max_epochs=36)
    for key, run in stored.items():
        if 'fold' not in run:
            assert plan.plan_run('', cfgs[run['row']], NEU_DET_HASH, run['seed'], stored).key == key


@pytest.mark.parametrize(
    ('name', 'recipe', 'expected'),
    [
        ('psc_table3', 'psc_yolo_neu_reduced', {'0628ff01eb330c3f', '1afe42c06d3e4d1c'}),
        ('scb_table4', 'scb_yolo_neu_reduced', {'e47d92758e449df8', 'f1964ffe150b8b99'}),
    ],
)
def test_keys_of_the_headline_pairs_on_the_first_fold_are_stable(name, recipe, expected):
    rows = plan.read_study([name])[2]
    fold = SimpleNamespace(index=0, count=5, digest=FIRST_FOLD_DIGEST)
    planned = plan.plan_runs(rows, plan.load_rows(rows, '', recipe), NEU_DET_HASH, 1, [fold])
    assert expected <= {run.key for run in planned}


def test_explicit_none_modules_do_not_change_which_run_is_found():
    """`STORED_KEY` is from a `yolo11n_neu_cpu` that set its three optional modules to None."""
    cfg = load_config('yolo11n_neu_cpu')
    assert plan.plan_run('', cfg, NEU_DET_HASH, 0, {STORED_KEY}).key == STORED_KEY
    assert plan.plan_run('', cfg, NEU_DET_HASH, 1, {STORED_KEY}).key != STORED_KEY
