"""The scripts in tools/analysis_tools, with the arguments that MMDetection documents."""

import csv
import json
import re
import runpy

import matplotlib
import pytest

from mmdefect.data.store import get_annotation_path
from mmdefect.io.images import read_image
from tests.helpers import ROOT, write_text_file


@pytest.fixture
def run_tool(capsys, monkeypatch):
    matplotlib.use('agg')

    def run(name, *argv, status=0):
        monkeypatch.setattr('sys.argv', [name, *map(str, argv)])
        with pytest.raises(SystemExit) as exit_info:
            runpy.run_path(str(ROOT / f'tools/analysis_tools/{name}.py'), run_name='__main__')
        captured = capsys.readouterr()
        assert exit_info.value.code == status, captured.err
        return captured.err if status else captured.out

    return run


def test_get_flops_reports_the_documented_cost(run_tool):
    output = run_tool('get_flops', ROOT / 'configs/psc_yolo_neu.py', '--num-images', 1)
    assert '2,629,010 parameters' in output
    assert '6.18 GFLOPs' in output
    option = 'model.neck.scale=xxl'
    assert 'xxl' in run_tool('get_flops', 'yolo11n_neu', '--cfg-options', option, status=2)


def test_browse_dataset_saves_augmented_samples(run_tool, dataset, tmp_path):
    argv = 'browse_dataset', 'psc_yolo_neu', '--data', dataset, '--img-size', 64
    run_tool(*argv, '--output-dir', tmp_path, '--not-show', '--show-number', 3)
    images = [read_image(path) for path in tmp_path.iterdir()]
    assert [image.shape for image in images] == [(512, 512, 3)] * 3
    assert 'empty directory' in run_tool(*argv, '--output-dir', tmp_path, status=2)
    assert '--output-dir is required' in run_tool(*argv, status=2)


def read_matrix(directory):
    with (directory / 'confusion_matrix.csv').open(encoding='utf-8-sig') as file:
        return [list(map(int, row[1:])) for row in list(csv.reader(file))[1:]]


@pytest.mark.parametrize('suffix', ['.json', '.pkl'])
def test_confusion_matrix_counts_matches_and_duplicates(run_tool, dataset, tmp_path, suffix):
    import mmengine
    import torch
    from torchvision.ops import box_convert

    coco = json.loads(get_annotation_path(dataset, 'test').read_text())
    category_ids = [category['id'] for category in coco['categories']]
    results, samples = [dict(box, score=0.9) for box in coco['annotations']] * 2, []
    for image in coco['images']:
        rows = [x for x in results if x['image_id'] == image['id']]
        instances = dict(
            bboxes=box_convert(torch.tensor([x['bbox'] for x in rows]).view(-1, 4), 'xywh', 'xyxy'),
            scores=torch.full((len(rows),), 0.9),
            labels=torch.tensor([category_ids.index(x['category_id']) for x in rows]).long(),
        )
        samples.append(
            dict(img_id=image['id'], img_path=image['file_name'], pred_instances=instances)
        )
    mmengine.dump(results if suffix == '.json' else samples, path := tmp_path / f'results{suffix}')
    counts = [sum(x['category_id'] == i for x in coco['annotations']) for i in category_ids]
    argv = 'confusion_matrix', 'steel_neu', path, tmp_path, '--data', dataset
    run_tool(*argv)
    matrix = read_matrix(tmp_path)
    assert [matrix[i][i] for i in range(3)] == matrix[3][:3] == counts
    run_tool(*argv, '--nms-iou-thr', 0.9)
    assert read_matrix(tmp_path)[3] == [0] * 4
    assert (tmp_path / 'confusion_matrix.png').is_file()


def test_analyze_logs_plots_curves_and_averages_times(run_tool, tmp_path):
    records = [
        dict(time=9.0, loss=3, epoch=1, iter=1, step=1),
        dict(time=0.4, loss=2, epoch=1, iter=2, step=2),
        {'coco/bbox_mAP': 0.1, 'time': 5.0, 'step': 1},
        dict(time=0.2, loss=1, epoch=2, iter=4, step=4),
    ]
    log = write_text_file(tmp_path / 'scalars.json', '\n'.join(map(json.dumps, records)))
    output = run_tool('analyze_logs', 'cal_train_time', log)
    assert 'slowest epoch 1, average time is 0.4000' in output
    assert 'average iter time: 0.3000' in output
    argv = 'analyze_logs', 'plot_curve', log, '--out', tmp_path / 'curve.svg', '--keys'
    run_tool(*argv, 'loss', 'bbox_mAP', '--legend', 'first', 'second')
    assert 'second' in (tmp_path / 'curve.svg').read_text()
    assert 'It has: bbox_mAP' in run_tool(*argv, 'accuracy', status=2)


@pytest.mark.parametrize('task', ['inference', 'dataloader', 'dataset'])
def test_benchmark_logs_throughput(run_tool, dataset, tmp_path, task):
    output = run_tool(
        'benchmark', 'steel_neu', '--data', dataset, '--img-size', 64, '--task', task,
        '--dataset-type', 'train', '--max-iter', 3, '--num-warmup', 1, '--repeat-num', 2,
        '--fuse-conv-bn', '--work-dir', tmp_path,
    )  # fmt: skip
    assert len(re.findall(rf'{task} \[3/3\]: [\d.]+ (img|batch)/s', output)) == 2
    assert (tmp_path / 'benchmark.log').read_text() == output
