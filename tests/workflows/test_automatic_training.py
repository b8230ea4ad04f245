"""Training without a config. The loop's clock is simulated, so no test depends on speed."""

import shutil
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine import Config

from mmdefect import Detector
from mmdefect.cli import main
from mmdefect.engine import ProgressHook
from mmdefect.inference.bundle import read_manifest
from mmdefect.planning.plan import Overrides
from mmdefect.utils import pretrained
from mmdefect.workflows.automatic_config import CONFIG_FILE, choose_config
from tests.blobs import write_dataset
from tests.helpers import edit_split, find_differing_keys, read_weights

FLAGS = ('--img-size', 64, '--batch-size', 2, '--minutes', 2, '--device', 'cpu')


def simulate_machine(patch, get_step_seconds, pixel_rate=2000):
    """Time advances only in training steps. Return the clock, with each step's learning rate."""
    clock = SimpleNamespace(now=0.0, learning_rates=[])

    def before_train_iter(self, runner, **_):
        clock.now += get_step_seconds(runner.iter)
        clock.learning_rates.append(runner.optim_wrapper.param_groups[0]['lr'])

    fake_time = SimpleNamespace(monotonic=lambda: clock.now, perf_counter=time.perf_counter)
    for module in ('cli.train', 'engine.timed_loop', 'workflows.automatic_config'):
        patch.setattr(f'mmdefect.{module}.time', fake_time)
    patch.setattr('mmdefect.workflows.automatic_config.measure_pixel_rate', lambda *_: pixel_rate)
    patch.setattr(ProgressHook, 'before_train_iter', before_train_iter)
    return clock


def read_loop_settings(directory):
    return Config.fromfile(directory / CONFIG_FILE).train_cfg


def assert_same_weights(first, second):
    for name in ('last.pth', 'best.pth'):
        assert find_differing_keys(read_weights(first / name), read_weights(second / name)) == []


@pytest.fixture(scope='module')
def interrupted(dataset, tmp_path_factory):
    """A run of 2 minutes at 3 s a step, stopped in its second epoch. Read-only."""

    def get_step_seconds(iteration):
        if iteration == 6:
            raise KeyboardInterrupt
        return 3

    directory = tmp_path_factory.mktemp('interrupted')
    with pytest.MonkeyPatch.context() as patch:
        simulate_machine(patch, get_step_seconds)
        argv = ('train', '--data', dataset, '--work-dir', directory, '--seed', 3, *FLAGS)
        assert main(list(map(str, argv))) == 130
    return directory


def test_resumed_run_ends_in_time_under_load_and_its_config_repeats_it(
    cli, interrupted, tmp_path, monkeypatch
):
    directory = shutil.copytree(interrupted, tmp_path / 'run')
    saved = torch.load(directory / 'last.pth')['message_hub']['runtime_info']
    clock = simulate_machine(monkeypatch, lambda iteration: 1 if iteration < 12 else 6)
    assert 'resuming after epoch 1' in cli('train', '--work-dir', directory, '--resume')
    assert 0 < saved['elapsed_seconds'] < clock.now <= 120 - saved['elapsed_seconds']

    loop = read_loop_settings(directory)
    assert sum(loop.epoch_batches[1:]) == len(clock.learning_rates) and loop.minutes is None
    assert 0 in loop.epoch_batches and loop.epoch_batches[-1] > 0
    initial_lr = Config.fromfile(directory / CONFIG_FILE).optim_wrapper.optimizer.lr
    assert clock.learning_rates[-1] / initial_lr == pytest.approx(1 / loop.max_epochs, abs=0.01)

    content = (directory / CONFIG_FILE).read_bytes()
    assert 'warning' not in cli('train', '--work-dir', directory, '--resume', '--minutes', 2)
    assert (directory / CONFIG_FILE).read_bytes() == content

    cli('train', directory / CONFIG_FILE, '--work-dir', tmp_path / 'again')
    assert_same_weights(directory, tmp_path / 'again')
    error = cli('train', directory / CONFIG_FILE, '--work-dir', tmp_path, '--epochs', 9, status=2)
    assert 'use --minutes' in error


def test_small_defects_in_large_16_bit_frames_get_tiles_that_the_checkpoint_keeps(
    cli, tmp_path, monkeypatch
):
    image = np.random.default_rng(0).integers(4096, size=(96, 6000), dtype=np.uint16)
    data = write_dataset(tmp_path / "o'strip", ['pit'], image, [500, 40, 9, 9])
    for split in ('train', 'val'):
        edit_split(data, split, lambda coco: coco['info'].update(white_level=4095))
    monkeypatch.chdir(tmp_path)
    simulate_machine(monkeypatch, lambda _: 100, pixel_rate=3e6)
    printed = cli('train', '--data', data, '--minutes', 1, '--batch-size', 2)
    assert 'in tiles of' in printed and '0% are too small' in ' '.join(printed.split())
    assert 'The run took 140 s more than --minutes' in printed and 'Only 2 steps' in printed

    directory = tmp_path / "work_dirs/o'strip"
    dataset = Config.fromfile(directory / CONFIG_FILE).train_dataloader.dataset
    detector = Detector(directory / 'best.pth')
    assert (detector.framing.input_size, detector.framing.tile) == (dataset.img_scale, dataset.tile)
    assert detector.framing.get_scale((6000, 96)).min() >= 1 and detector.white_level == 4095


def test_start_from_the_replaced_run_keeps_its_network(cli, dataset, trained, tmp_path):
    directory = shutil.copytree(trained, tmp_path / 'run')
    flags = ('--work-dir', directory, '--load-from', directory / 'last.pth', '--epochs', 1)
    options = ('--img-size', 64, '--cfg-options', 'model.precision=float32')
    assert 'Name that config' in cli('train', '--work-dir', directory, '--resume', status=2)
    printed = cli('train', '--data', dataset, *flags, *options)
    assert 'knows 3 of 3 classes' in printed and '(100% of the values)' in printed
    cfg = Config.fromfile(directory / CONFIG_FILE)
    assert cfg.load_from == str(directory / 'earlier-run-1/last.pth')
    assert (cfg.model.backbone.type, cfg.model.precision) == ('YOLO11Backbone', 'float32')
    assert cfg.train_cfg.type == 'EpochBasedTrainLoop'


def test_pretrained_model_keeps_its_scale_on_images_like_its_own(tmp_path, monkeypatch):
    manifest = read_manifest(pretrained.BUNDLE)
    image = np.zeros(manifest.source_size[::-1], np.uint8)
    data = write_dataset(tmp_path, manifest.classes, image, [10, 10, 90, 90])
    simulate_machine(monkeypatch, None, pixel_rate=3e6)
    plan = choose_config(data, Overrides(), 6, 0, 'cpu', None, None, None).plan
    assert plan.geometry.tiling.input_size == manifest.framing.input_size
    assert plan.reasons['Learning rate'].split()[1] == 'low,'


@pytest.mark.parametrize(
    'flags, expected',
    [
        ('', 'Give --data'),
        ('--data absent', 'does not exist'),
        ('steel_quick --data DATA --minutes 1', '--minutes does not apply'),
        ('--data DATA --minutes 1 --epochs 2', 'Give only one'),
        ('--data DATA --batch-size 0', '--batch-size must be'),
        ('--data DATA --img-size 100', 'multiple of 32'),
        ('--data DATA --load-from foreign.pth', 'Name the config of its model'),
    ],
)
def test_invalid_arguments_write_nothing(cli, dataset, tmp_path, monkeypatch, flags, expected):
    monkeypatch.chdir(tmp_path)
    torch.save(dict(state_dict=dict(weight=torch.ones(1))), 'foreign.pth')
    argv = [dataset if flag == 'DATA' else flag for flag in flags.split()]
    assert expected in cli('train', *argv, status=2)
    assert not (tmp_path / 'work_dirs').exists()
