import sys

import pytest
import torch

from mmdefect.compat import mmcv_ops
from mmdefect.compat.device import select_device
from mmdefect.compat.distributed import get_launched_rank
from mmdefect.utils.errors import InputError


def test_mmcv_nms_runs_with_both_pixel_conventions():
    from mmcv.ops import nms

    # IoU is 1/3 as written, and 1/2 when both end pixels count.
    boxes, scores = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2]]), torch.tensor([0.8, 0.9])
    assert nms(boxes, scores, 0.4)[1].tolist() == [1, 0]
    assert nms(boxes, scores, 0.4, offset=1)[1].tolist() == [1]


def test_missing_ops_raise_with_their_name():
    from mmcv.ops import soft_nms

    with pytest.raises(NotImplementedError, match='mmcv-lite lacks: softnms'):
        soft_nms(torch.zeros(1, 4), torch.ones(1))


def test_a_compiled_build_is_not_shadowed(monkeypatch, tmp_path):
    import mmcv

    (tmp_path / '_ext.py').write_text('is_real = True')
    monkeypatch.setattr(mmcv, '__path__', [str(tmp_path), *mmcv.__path__])
    monkeypatch.delitem(sys.modules, 'mmcv._ext')
    monkeypatch.setattr(mmcv, '_ext', None, raising=False)
    mmcv_ops.install_ops()
    assert __import__('mmcv._ext')._ext.is_real


def test_the_chosen_device_reaches_mmengine(monkeypatch):
    from mmengine.device import get_device, utils

    monkeypatch.setattr(utils, 'DEVICE', 'mps')
    select_device('cpu')
    assert get_device() == 'cpu'


@pytest.mark.parametrize('name', ['cuda:99', 'gpu'])
def test_an_absent_device_is_rejected(name):
    with pytest.raises(InputError, match=name):
        select_device(name)


def test_a_launcher_without_its_environment_is_rejected(monkeypatch):
    monkeypatch.delenv('SLURM_PROCID', raising=False)
    with pytest.raises(InputError, match='SLURM_PROCID'):
        get_launched_rank('slurm')
