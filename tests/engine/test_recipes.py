"""Every config on MMEngine's own runner, and the schedule that it follows."""

import itertools
import math

import numpy as np
import pytest
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdefect.config import retarget
from mmdefect.engine.hooks.anchors import compute_anchor_mismatch, fit_anchors
from mmdefect.engine.optimizers.wrapper import SummingOptimWrapper
from tests.helpers import CONFIGS, find_differing_keys, load_config, read_weights

RUN_COUNTER = itertools.count()


class Recorder(Hook):
    priority = 'LOWEST'

    def before_train(self, runner):
        self.initial = {name: x.clone() for name, x in runner.model.state_dict().items()}
        self.groups, self.stepped, self.weights = [], [], []

    def after_train_iter(self, runner, **_):
        groups = runner.optim_wrapper.optimizer.param_groups
        self.groups.append({group['kind']: dict(group) for group in groups})
        self.stepped.append(runner.optim_wrapper.should_update())
        self.weights.append(runner.model.backbone.stem.conv.weight.detach().clone())


def train(name, dataset, directory, options=None, **settings):
    cfg = load_config(name)
    settings = dict(img_scale=64, max_epochs=1, batch_size=8) | settings
    retarget(cfg, classes=('patch', 'pits', 'scratch'), data_root=dataset, **settings)
    cfg.merge_from_dict(dict(options or {}, work_dir=str(directory), log_level='ERROR'))
    cfg.experiment_name = f'recipe{next(RUN_COUNTER)}'
    runner, recorder = Runner.from_cfg(cfg), Recorder()
    runner.register_hook(recorder)
    runner.train()
    return runner, recorder


@pytest.mark.parametrize('name', CONFIGS)
def test_every_trainable_parameter_is_in_the_optimizer_and_changes(name, dataset, tmp_path):
    # Without decay, only a gradient moves a weight.
    options = {'optim_wrapper.optimizer.weight_decay': 0.0, 'optim_wrapper.nominal_batch_size': 0}
    if 'train_cfg' in load_config(name).model:  # so that boxes reach the coarse levels at once
        options['model.train_cfg.assigner.topk'] = 1000
    runner, recorder = train(name, dataset, tmp_path, options, img_scale=256)
    trainable = {name: p for name, p in runner.model.named_parameters() if p.requires_grad}
    grouped = [p for group in runner.optim_wrapper.optimizer.param_groups for p in group['params']]
    assert sorted(map(id, grouped)) == sorted(map(id, trainable.values()))
    assert [name for name, p in trainable.items() if p.equal(recorder.initial[name])] == []
    frozen = dict(runner.model.named_parameters()).keys() - trainable.keys()
    assert all('.gate.' in name for name in frozen)


def test_the_adamw_schedule_follows_the_epoch_count(dataset, tmp_path):
    _, recorder = train(
        'yolo11n_neu', dataset, tmp_path, {'train_cfg.val_interval': 4}, max_epochs=4
    )
    cosine = [0.01 + 0.99 * (1 + math.cos(math.pi * epoch / 4)) / 2 for epoch in range(4)]
    expected = [0.001 * cosine[step // 3] * min(step / 3, 1) for step in range(12)]
    for kind, decay in dict(kernels=0.0005, scales=0, biases=0).items():
        assert [groups[kind]['lr'] for groups in recorder.groups] == pytest.approx(expected)
        assert recorder.groups[-1][kind]['weight_decay'] == decay


def test_the_sgd_warm_up_and_accumulation(dataset, tmp_path):
    options = {'optim_wrapper.nominal_batch_size': 10}
    _, recorder = train('scb_yolo_neu', dataset, tmp_path, options, max_epochs=2, batch_size=3)
    first, last = recorder.groups[0], recorder.groups[-1]
    assert (first['biases']['lr'], first['kernels']['lr']) == (0.1, 0)
    assert (first['kernels']['momentum'], last['kernels']['momentum']) == pytest.approx((0.8, 0.9))
    assert last['biases']['lr'] == pytest.approx(0.01 * (0.01 + 0.99 / 2))
    assert last['kernels']['weight_decay'] == pytest.approx(0.0005 * 9 / 10)
    assert recorder.stepped[0]
    assert recorder.stepped[8:] == [False, False, True, False, False, True, False, True]


def test_initial_batch_norm_statistics_are_discarded(dataset, tmp_path):
    runner, _ = train('yolo11n_neu', dataset, tmp_path, max_epochs=2, batch_size=1)
    assert runner.model.backbone.stem.bn.momentum == 0.03
    # The variance starts at 1, of which 46 steps at that momentum would leave a quarter.
    assert read_weights(tmp_path / 'best.pth')['backbone.stem.bn.running_var'].max() < 0.05


def test_accumulated_gradients_are_summed():
    weight = torch.nn.Parameter(torch.zeros(1))
    wrapper = SummingOptimWrapper(torch.optim.SGD([weight], lr=1))
    for gradient, steps in ((2, False), (3, True)):
        wrapper.is_update_step = steps
        wrapper.update_params((weight * gradient).sum())
    assert weight.item() == -5


def test_float16_training_scales_its_loss(dataset, tmp_path):
    runner, _ = train('yolo11n_neu', dataset, tmp_path, {'model.precision': 'float16'})
    assert runner.optim_wrapper.scaler.get_scale() > 1
    assert all(x.isfinite().all() for x in read_weights(tmp_path / 'last.pth').values())


@pytest.mark.parametrize(('epochs', 'ramp'), [(2, 2), (20, 20)])  # a third of the steps
def test_checkpoints_hold_the_moving_average(dataset, tmp_path, epochs, ramp):
    options = {'train_cfg.val_interval': epochs, 'default_hooks.param_scheduler.final_factor': 1}
    _, recorder = train('psc_yolo_neu_cpu', dataset, tmp_path, options, max_epochs=epochs)
    average = recorder.initial['backbone.stem.conv.weight']
    for step, weight in enumerate(recorder.weights, 1):
        decay = min(0.9999 * (1 - math.exp(-step / ramp)), step / (step + 9))
        average = decay * average + (1 - decay) * weight
    best, last = read_weights(tmp_path / 'best.pth'), read_weights(tmp_path / 'last.pth')
    torch.testing.assert_close(best['backbone.stem.conv.weight'], average, rtol=0, atol=1e-6)
    assert not torch.allclose(average, recorder.weights[-1], rtol=0, atol=1e-4)
    assert find_differing_keys(best, last) == []


def test_anchors_follow_the_size_and_the_data(dataset, tmp_path):
    def anchors(name, side):
        train(name, dataset, tmp_path, img_scale=side)
        stored = read_weights(tmp_path / 'best.pth')['bbox_head.priors_base_sizes']
        return stored * torch.tensor([8, 16, 32]).view(3, 1, 1)

    assert anchors('yolov5s_neu', 64)[0, 0].tolist() == pytest.approx([1.0, 1.3])
    small, large = anchors('scb_yolo_neu_cpu', 64), anchors('scb_yolo_neu_cpu', 128)
    torch.testing.assert_close(large, 2 * small)
    assert 3 < small.min() < small.max() < 34


def test_fitted_anchors_cover_rare_shapes():
    generator = np.random.default_rng(0)
    wh = np.vstack([generator.uniform(20, 60, (500, 2)), [[3, 200], [4, 180], [220, 2]]])
    assert compute_anchor_mismatch(wh, fit_anchors(wh, 9)).min(1).max() < np.log(2)
    assert fit_anchors(np.array([[5.0, 7.0]]), 9) == pytest.approx(np.array([[5, 7]] * 9))
