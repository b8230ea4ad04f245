"""The parts of the CUDA fast path that also run on a CPU."""

import copy

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

import mmdefect.register  # noqa: F401
from mmdefect.config import retarget
from mmdefect.models.cuda.capture import flatten_gradients, unflatten_gradients
from mmdefect.models.cuda.compilation import is_as_accurate
from mmdefect.models.cuda.graph_cache import get_module_state
from mmdefect.models.targets import pad_targets
from tests.devices import DEVICES
from tests.helpers import build_model, load_config


def make_targets(count, class_count, size=(128, 96)):
    """Random boxes in three images. The last two are equal, so that they contest their cells."""
    xyxy = torch.rand(count, 2, 2).sort(1).values * torch.tensor(size)
    columns = torch.randint(3, (count, 1)), torch.randint(class_count, (count, 1))
    targets = torch.cat([*columns, xyxy.flatten(1)], 1)
    return torch.cat([targets, targets[-1:]])


@pytest.mark.parametrize('device', DEVICES)
@pytest.mark.parametrize('class_count', [1, 6])
@pytest.mark.parametrize('config', ['yolo11n_neu', 'baselines/yolov5n'])
def test_padded_loss_and_gradients_match_the_plain_ones(config, class_count, device):
    torch.manual_seed(0)
    cfg = load_config(config)
    retarget(cfg, classes=list('abcdef'[:class_count]))
    model, images = build_model(cfg), torch.rand(3, 3, 96, 128)
    assert model.bbox_head.has_padded_loss
    template = model._forward(images)
    device_model = copy.deepcopy(model).to(device)
    for box_count in (0, 1, 9, 40, 140):
        outputs = tree_map(lambda x: torch.randn_like(x).requires_grad_(), template)
        targets = make_targets(box_count, class_count)
        expected = model.compute_losses(outputs, targets, images.shape)
        inputs = tree_map(lambda x: x.to(device), (outputs, pad_targets(targets)))
        actual = device_model.compute_losses(*inputs, images.shape, is_padded=True)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-7, check_device=False)
        gradients = [
            torch.autograd.grad(sum(losses.values()).sum(), tree_leaves(outputs))
            for losses in (actual, expected)
        ]
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_a_custom_box_loss_never_sees_padding():
    cfg = load_config('yolo11n_neu')
    cfg.model.bbox_head.loss_bbox = dict(type='mmdet.GIoULoss', reduction='sum')
    assert not build_model(cfg).bbox_head.has_padded_loss


def test_gradients_round_trip_with_their_parameters_strides():
    shapes = (8, 4, 3, 3), (8, 4, 1, 1), (8, 1, 7, 1), (5,), (3, 2), ()
    parameters = [torch.randn(shape) for shape in shapes]
    parameters += [x.to(memory_format=torch.channels_last) for x in parameters[:3]]
    expected = [torch.randn(x.shape) for x in parameters]
    actual = unflatten_gradients(flatten_gradients(expected, parameters), parameters)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert [x.stride() for x in actual] == [x.stride() for x in parameters]


@pytest.mark.parametrize(
    'change',
    [
        lambda model: model[1].eval(),
        lambda model: setattr(model[1], 'momentum', 0.5),
        lambda model: model[0].requires_grad_(False),
        lambda model: model[0].register_forward_hook(print),
        lambda model: setattr(model[1], 'running_mean', torch.ones(4)),
        lambda model: model.append(nn.ReLU()),
    ],
)
def test_module_state_shows_changes_that_a_graph_would_miss(change):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4))
    state = get_module_state(model)
    model(torch.rand(2, 3, 4, 4)).sum().backward()
    assert get_module_state(model) == state
    change(model)
    assert get_module_state(model) != state


def test_the_compilation_check_rejects_nan_and_one_wrong_layer():
    norms = torch.tensor([10.0, 10.0, 0.5])
    eager_errors = 0.05 * norms
    assert is_as_accurate(1.2 * eager_errors, eager_errors, norms)
    assert not is_as_accurate(torch.tensor([0.5, 0.5, 0.5]), eager_errors, norms)
    assert not is_as_accurate(torch.tensor([0.5, 0.5, torch.nan]), eager_errors, norms)
