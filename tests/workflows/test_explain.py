import numpy as np
import pytest
import torch

from mmdefect.engine.model_loading import load_model
from mmdefect.io.images import read_image, write_image
from mmdefect.models.heat_maps import METHODS, compute_heat_maps
from mmdefect.workflows.explain import Explainer
from tests.helpers import make_scratch_image


def create_steel(width, height, scratch_left, scratch_top):
    image = np.random.default_rng(0).normal(70, 1.5, (height, width)).astype(np.uint8)
    image[scratch_top:, scratch_left - 20 :][:200, :40] = make_scratch_image()[:, 50:90]
    return image


@pytest.mark.parametrize(
    ('size', 'left', 'top', 'options'),
    [
        ((200, 200), 140, 0, {}),
        ((300, 200), 60, 0, {}),
        ((700, 500), 520, 250, dict(whole_frame=True)),
    ],
)
def test_gradcam_peaks_on_the_scratch(size, left, top, options):
    explainer = Explainer('steel_neu', None, 'neck', 'gradcam', **options)
    heat_map = explainer.compute_heat_map(create_steel(*size, left, top), size)
    y, x = np.unravel_index(heat_map.argmax(), heat_map.shape)
    assert np.median(heat_map) < 0.3 < heat_map.max() == 1
    assert abs(x - left) <= 16
    assert top + 20 <= y <= top + 180


@pytest.mark.parametrize('method', METHODS)
def test_method_matches_its_formula(method):
    model, image = load_model('steel_neu'), torch.rand(1, 3, 64, 64)
    (actual,) = compute_heat_maps(model, image, 'backbone.stem', method, torch.zeros(6))
    features = model.backbone.stem(image)
    with model.backbone.stem.register_forward_hook(lambda *_: features):
        (gradient,) = torch.autograd.grad(model.decode(image)[1].sum(), features)
    cells = features.detach().flatten(2)[0].T.double().numpy()
    projection = (cells - cells.mean(0)) @ np.linalg.eigh(np.cov(cells.T))[1][:, -1]
    sign = np.sign(np.corrcoef(projection, np.linalg.norm(cells, axis=1))[0, 1])
    expected = dict(
        gradcam=cells @ gradient.sum((0, 2, 3)).numpy(),
        layercam=(cells * gradient.relu().flatten(2)[0].T.numpy()).sum(1),
        eigencam=projection * sign,
        featmap=np.abs(cells).mean(1),
    )[method].clip(0)
    assert expected.any()
    np.testing.assert_allclose(actual.flatten(), expected, atol=1e-3 * expected.max())


def test_models_are_drawn_side_by_side_and_earlier_runs_are_kept(cli, tmp_path):
    write_image(tmp_path / 'scratch.png', make_scratch_image())
    argv = 'explain', 'steel_neu', tmp_path, '--out', tmp_path
    cli(*argv, '--compare', 'steel_neu', '--method', 'eigencam', '--layer', 'backbone.stem.bn')
    assert 'Wrote 1 image in' in cli(*argv, '--score-thr', 1)
    _, first, second = np.hsplit(read_image(tmp_path / 'earlier-run-1/heat_maps/scratch.png'), 3)
    assert np.array_equal(first, second)
    assert read_image(tmp_path / 'heat_maps/scratch.png').shape[1] == 2 * first.shape[1]


@pytest.mark.parametrize(
    ('layer', 'message'),
    [
        ('backbone.stage', 'Did you mean "backbone.stages"'),
        ('backbone.stages', 'outputs no feature map'),
        ('bbox_head.head_module.reg_preds.0', 'does not affect the scores'),
    ],
)
def test_unusable_layer_is_rejected_before_writing(cli, tmp_path, layer, message):
    write_image(path := tmp_path / 'scratch.png', make_scratch_image())
    argv = 'explain', 'steel_neu', path, '--out', tmp_path / 'out', '--layer', layer
    assert message in cli(*argv, status=2)
    assert not (tmp_path / 'out').exists()
