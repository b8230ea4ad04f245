import shutil

import numpy as np
import pytest
from scipy import stats

from mmdefect import Detector, calibrate
from mmdefect.inference.bundle import write_manifest
from mmdefect.inspection.thresholds import (
    fit_threshold,
    get_binomial_bound,
    get_poisson_bound,
    get_required_defect_count,
)
from mmdefect.utils.pretrained import BUNDLE
from tests.blobs import CLASSES, PIT, create_blob_model, draw_patches, write_dataset
from tests.helpers import make_scratch_image

NO_SCORES = np.zeros(0)


@pytest.mark.parametrize(('events', 'trials'), [(0, 1), (0, 59), (3, 100), (7, 7)])
def test_bounds_match_scipy(events, trials):
    interval = stats.binomtest(events, trials, alternative='less').proportion_ci(0.95)
    assert get_binomial_bound(events, trials) == pytest.approx(interval.high)
    assert stats.poisson.cdf(events, get_poisson_bound(events)) == pytest.approx(0.05)


def test_met_target_holds_with_95_percent_confidence():
    generator = np.random.default_rng(0)
    fits = [fit_threshold(generator.uniform(0.1, 1, 150), NO_SCORES, 0.1, 0.25) for _ in range(300)]
    true_escapes = np.array([(fit.threshold - 0.1) / 0.9 for fit in fits])
    assert {fit.outcome for fit in fits} == {'met'}
    assert 0 < np.mean(true_escapes > 0.1) <= 0.07


@pytest.mark.parametrize(
    ('match_scores', 'outcome', 'threshold'),
    [
        ([0.5] * 59, 'met', 0.5),
        ([0.5] * 58, 'unproven', 0.25),
        ([0.5] * 90 + [-1] * 10, 'out of reach', 0.25),
        ([-1] * 5, 'never found', 0.25),
        ([], 'no defects', 0.25),
    ],
)
def test_outcome_names_insufficient_data_and_weak_models(match_scores, outcome, threshold):
    fit = fit_threshold(np.array(match_scores), NO_SCORES, 0.05, 0.25)
    assert (fit.outcome, fit.threshold, get_required_defect_count(0.05)) == (outcome, threshold, 59)


def test_default_objective_is_f1():
    # F1 at 0.875, 0.75 and 0.125 is 2/4, 4/6 and 6/10.
    scores = np.repeat([0.875, 0.75, 0.125], 20), np.repeat([0.8, 0.3, 0.2, 0.2], 20)
    fit = fit_threshold(*scores, None, 0.25)
    assert (fit.threshold, fit.escapes, fit.false_alarms) == (0.75, 20, 20)


@pytest.mark.parametrize(
    ('match_scores', 'false_scores', 'max_escape', 'outcome', 'threshold'),
    [
        ([0.76] * 8, [0.5] * 20, None, 'too few', 0.121),
        ([0.76] * 8, [], 0.05, 'unproven', 0.121),
        ([0.76] * 7 + [0.0625], [], 0.05, 'unproven', 0.062),
        ([0.75] * 40, [0.5], None, 'no gain', 0.121),
        ([0.75] * 40, [0.5] * 20, None, 'best F1', 0.75),
        ([0.75] * 20 + [0.0625] * 20, [], None, 'best F1', 0.062),
        ([], [0.5], None, 'no defects', 0.121),
    ],
)
def test_threshold_changes_only_with_evidence(
    match_scores, false_scores, max_escape, outcome, threshold
):
    fit = fit_threshold(np.array(match_scores), np.array(false_scores), max_escape, 0.121)
    assert (fit.outcome, fit.threshold) == (outcome, threshold)


def test_detector_uses_the_stored_thresholds(cli, tmp_path):
    bundle, image = shutil.copytree(BUNDLE, tmp_path / 'bundle'), make_scratch_image()
    data = write_dataset(tmp_path / 'data', Detector().classes, image, [60, 20, 20, 160])
    output = cli('calibrate', bundle / 'manifest.json', '--data', data, '--max-escape', 0.05)
    assert 'scratches: too few defects' in output and 'It takes 59' in output
    expected = Detector().thresholds.tolist()
    assert Detector(bundle).thresholds.tolist() == expected
    cli('calibrate', bundle, '--data', data, '--max-escape', 0.96)
    detector = Detector(bundle)
    (score,) = detector(image).scores
    assert detector.thresholds.tolist() == pytest.approx([*expected[:5], score], abs=1e-3)
    assert detector.manifest.source_size == (200, 200)


@pytest.mark.parametrize('source_size', [None, (128, 128)])
def test_thresholds_are_fitted_on_the_tiles_of_inspect(monkeypatch, tmp_path, source_size):
    """The pit is detected in a strip's tiles, and vanishes when the image is letterboxed."""
    model = create_blob_model(source_size=source_size)
    monkeypatch.setattr('mmdefect.inference.detector.open_model', lambda *_: model)
    write_manifest(tmp_path, model[0])
    image = draw_patches(128, 256, (PIT, 21, 21, 24, 24))
    data = write_dataset(tmp_path / 'data', CLASSES, image, [21, 21, 3, 3])
    assert not Detector(model)(image)
    fit = calibrate(tmp_path, data, max_escape=0.96).fits['pit']
    assert (fit.threshold, fit.escapes) == (0.8, 0)
