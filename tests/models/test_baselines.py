import json

import pytest

from tests.helpers import ROOT, TINY_RUN


@pytest.mark.parametrize('name', sorted(x.stem for x in ROOT.glob('configs/baselines/*.py')))
def test_a_comparison_model_trains_and_is_scored(cli, dataset, tmp_path, name):
    cli('train', name, '--data', dataset, '--work-dir', tmp_path, '--epochs', 1, *TINY_RUN)
    cli('test', name, tmp_path / 'best.pth')
    metrics = json.loads((tmp_path / 'metrics.json').read_text())
    assert 0 <= metrics['coco/bbox_mAP_50'] <= 1 and metrics['model/parameters'] > 1e6
    for checkpoint in tmp_path.glob('*.pth'):  # up to a gigabyte
        checkpoint.unlink()
