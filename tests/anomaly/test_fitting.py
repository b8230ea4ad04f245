"""The parts of `learn` that need no images on disk."""

import numpy as np
import onnxruntime
import pytest
from scipy.spatial.distance import cdist

from mmdefect.anomaly import memory_bank
from mmdefect.anomaly.framing import choose_framing, has_outline, measure_row_profile
from mmdefect.anomaly.memory_bank import MemoryBank, PatchPool, select_coreset
from mmdefect.anomaly.network import STUDENT, FeatureExtractor, build_network
from mmdefect.anomaly.sampling import FrameSampler
from mmdefect.anomaly.threshold import find_outliers, fit_threshold_distance
from mmdefect.ops.tiling import Tiler
from tests.blobs import write_video


@pytest.mark.parametrize('count', [30, 300, 3000])
@pytest.mark.parametrize('distribution', ['gumbel', 'normal', 'lognormal'])
def test_false_alarm_rate_is_near_its_target(count, distribution):
    sample = getattr(np.random.default_rng(0), distribution)
    population = np.sort(sample(10, 0.3, 100_000))
    fits = (fit_threshold_distance(sample(10, 0.3, count), 0.01) for _ in range(200))
    rate = 1 - population.searchsorted(list(fits)).mean() / len(population)
    assert 0.002 < rate < (0.02 if count < 100 else 0.011)


def test_outliers_are_the_defective_images():
    peaks = np.random.default_rng(0).gumbel(1, 0.05, 200)
    assert not find_outliers(peaks).any()
    peaks[:10] = 3
    assert np.flatnonzero(find_outliers(peaks)).tolist() == list(range(10))


def test_coreset_covers_rare_clusters():
    generator = np.random.default_rng(0)
    centres = 20 * generator.normal(size=(30, 8))
    vectors = np.float32(centres[np.r_[[0] * 5000, :30]] + generator.normal(size=(5030, 8)))
    assert cdist(vectors, vectors[select_coreset(vectors, 64)]).min(1).max() < 8


def test_pool_is_bounded_and_uniform(monkeypatch):
    monkeypatch.setattr(memory_bank, 'POOL_CAPACITY', 1000)
    pool = PatchPool(2)
    for index in range(100):
        pool.add_patches(np.full((200, 2), index), index)
    assert pool.features[:, 0].tolist() == pool.image_indices.tolist()
    assert np.bincount(pool.image_indices // 25) == pytest.approx([250] * 4, abs=50)


def test_bundle_network_computes_the_distances_that_set_its_threshold():
    extractor = FeatureExtractor((128, 96))
    *images, query = np.random.default_rng(0).integers(0, 256, (31, 96, 128, 3), np.uint8)
    pool = PatchPool(extractor.channel_count)
    for index, image in enumerate(images):
        pool.add_patches(np.concatenate(extractor.extract_features(image)), index)
    bank = MemoryBank.fit(pool, len(images))
    session = onnxruntime.InferenceSession(build_network(bank, (128, 96)))
    (actual,) = session.run(['distances'], dict(image=query[None]))
    expected = bank.compute_distances(extractor.extract_features(query))
    assert actual[0] == pytest.approx(expected, rel=0.01)


def test_student_is_at_most_4_megabytes():
    assert STUDENT.stat().st_size <= 4_000_000


def test_tiles_lie_inside_frames_of_any_size():
    for size in np.exp(np.random.default_rng(0).uniform(4.5, 9, (300, 2))).astype(int).tolist():
        config = choose_framing(size, None)
        assert not (np.array(config.input_size) % 32).any()
        if config.tile:
            tiler = Tiler(config, size[0])
            assert tiler.row_height <= size[1]
            assert tiler.scaled_width >= config.input_size[0]


def test_outline_is_a_row_profile_that_all_images_share():
    strip = np.random.default_rng(0).integers(60, 200, (20, 64, 64), np.uint8)
    strip[..., :10] = 0
    assert not has_outline(list(map(measure_row_profile, strip)))
    assert has_outline([measure_row_profile(image.T) for image in strip])


@pytest.mark.parametrize('count', [20, 100, 500])
def test_sample_spans_a_video(tmp_path, count):
    frames = [np.full((32, 32), index, np.uint8) for index in range(250)]
    sample = list(FrameSampler([write_video(tmp_path / 'a.mkv', frames)]).read_sample(count))
    indices = [int(frame.content[0, 0]) for _, frame in sample]
    assert len(set(indices)) == len(indices) == min(count, 250)
    assert np.diff([0, *indices, 250]).max() <= 25
    assert [fold for fold, _ in sample] == pytest.approx([x // 25 for x in indices], abs=1)
