"""Training and prediction on a GPU give the results of the plain paths."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import mmdefect.register  # noqa: F401
from mmdefect import Detector
from mmdefect.compat.device import disable_tf32
from mmdefect.engine import ProgressHook
from mmdefect.models.cuda.graph_cache import GraphCache
from mmdefect.utils import pretrained
from tests.devices import CUDA_MARKS
from tests.helpers import build_model, load_config, make_scratch_image, run_python
from tests.models.test_fast_path import make_targets

pytestmark = CUDA_MARKS


def get_gradients(model):
    return torch.cat([x.grad.flatten() for x in model.parameters() if x.grad is not None])


@pytest.mark.parametrize('config', ['psc_yolo_neu', 'scb_yolo_neu', 'steel_neu'])
def test_graphs_accumulate_the_eager_gradients(config):
    torch.manual_seed(0)
    cfg = load_config(config)
    cfg.model.precision = 'float32'
    graphed = build_model(cfg).cuda()
    eager = copy.deepcopy(graphed)
    eager.cuda_graphs = False
    for step, batch_size in enumerate([4, 4, 4, 4, 3, 4, 4, 4]):
        images = torch.rand(batch_size, 3, 96, 128, device='cuda')
        samples = dict(bboxes_labels=make_targets(3 * step, 6).cuda())
        losses = []
        for model in (graphed, eager):
            if step % 3 == 0:
                model.zero_grad()
            with disable_tf32():
                loss, log_vars = model.parse_losses(model.loss(images, samples))
                (0.5 * loss).backward()
            losses.append(dict(log_vars))
        torch.testing.assert_close(*losses, rtol=1e-3, atol=1e-6)
        actual, expected = get_gradients(graphed), get_gradients(eager)
        assert (actual - expected).norm() < 0.02 * expected.norm()
        with torch.no_grad():  # replays must read the current weights
            for parameter in (*graphed.parameters(), *eager.parameters()):
                parameter.mul_(0.97)
    assert len(graphed.network_graphs.graphs) == len(graphed.loss_graphs.graphs) == 1
    torch.testing.assert_close(graphed.state_dict(), eager.state_dict(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    'get_gain', [lambda x: x.sum().item(), lambda x: random.random()], ids=['sync', 'random']
)
def test_an_uncapturable_module_runs_eagerly_with_one_warning(get_gain, caplog):
    layer, graphs = nn.Linear(4, 4).cuda(), GraphCache('network')
    for _ in range(6):
        inputs = torch.rand(2, 4, device='cuda')
        graphs(layer, lambda x: layer(x) * get_gain(x), inputs).sum().backward()
    assert not graphs.graphs
    assert caplog.text.count('runs eagerly') == 1


def test_two_forward_passes_before_a_backward_pass_stay_right():
    layer, graphs = nn.Linear(4, 4).cuda(), GraphCache('network')
    for _ in range(5):
        inputs = torch.rand(2, 3, 4, device='cuda')
        loss = sum(graphs(layer, lambda x: layer(x).sin(), batch).sum() for batch in inputs)
        expected = torch.autograd.grad(layer(inputs).sin().sum(), layer.weight)
        torch.testing.assert_close(torch.autograd.grad(loss, layer.weight), expected)
    assert graphs.graphs


@pytest.mark.parametrize('precision', ['auto', 'float16'])
def test_a_graphed_run_resumes_and_learns(cli, dataset, tmp_path, monkeypatch, precision):
    argv = ('train', 'steel_quick', '--data', dataset, '--work-dir', tmp_path, '--img-size', 96)
    argv += ('--batch-size', 4, '--epochs', 30, '--cfg-options', f'model.precision={precision}')

    def interrupt(self, runner, **_):
        if runner.iter == 100:
            assert runner.model.network_graphs.graphs and runner.model.loss_graphs.graphs
            assert runner.train_dataloader.dataset.defer_rendering
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ProgressHook, 'before_train_iter', interrupt)
        cli(*argv, status=130)
    assert 'resuming after epoch 16' in cli(*argv, '--resume')
    assert torch.load(tmp_path / 'best.pth')['meta']['best']['coco/bbox_mAP_50'] > 0.4


DISTRIBUTED_PROGRAM = """
import sys, torch
import mmdefect.register
from mmdefect.cli import main
from mmdefect.engine import ProgressHook

def check_ranks_agree(self, runner):
    assert runner.model.module.network_graphs.graphs
    weights = torch.cat([x.detach().flatten() for x in runner.model.parameters()]).cpu()
    first = weights.clone()
    torch.distributed.broadcast(first, 0)
    assert weights.equal(first)

ProgressHook.after_train = check_ranks_agree
torch.distributed.init_process_group('gloo')  # NCCL rejects two ranks on one GPU
import os; os.environ['LOCAL_RANK'] = '0'
sys.exit(main(sys.argv[1:]))
"""


def test_ddp_averages_graphed_gradients(dataset, tmp_path):
    (tmp_path / 'program.py').write_text(DISTRIBUTED_PROGRAM)
    launcher = ('-m', 'torch.distributed.run', '--master-addr=127.0.0.1', '--nproc-per-node=2')
    argv = ('train', 'psc_yolo_neu', '--data', dataset, '--work-dir', tmp_path, '--img-size', 64)
    argv += ('--batch-size', 2, '--epochs', 8, '--cfg-options', 'train_cfg.val_interval=4')
    result = run_python(*launcher, tmp_path / 'program.py', *argv)
    assert result.returncode == 0, result.stderr[-6000:]


def test_batched_prediction_matches_the_cpu():
    images = [np.roll(make_scratch_image(), index, 1) for index in range(100)]
    expected = list(Detector(pretrained.CHECKPOINT, device='cpu').stream(images))
    detector = Detector(pretrained.CHECKPOINT, device='cuda')
    with ThreadPoolExecutor(8) as pool:
        concurrent = list(pool.map(detector, images))
    for results in (concurrent, list(detector.stream(images)), list(map(detector, images))):
        for actual, reference in zip(results, expected, strict=True):
            assert actual.names[0] == reference.names[0]
            np.testing.assert_allclose(actual.boxes[0], reference.boxes[0], atol=0.75)
            assert actual.scores[0] == pytest.approx(reference.scores[0], abs=0.02)
