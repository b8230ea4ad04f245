"""`Detector` with a fake anomaly network, whose distances are the image's grey levels."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from mmdefect import Detector, InputError, StripInspector
from mmdefect.inference.backends import Prediction
from mmdefect.inference.bundle import read_manifest, write_manifest
from mmdefect.ops.anomaly_map import PATCH_SIZE, AnomalyConfig
from mmdefect.utils.errors import RunError
from tests.blobs import CLASSES, FAINT_PIT, SCRATCH, BlobBackend, create_blob_model, draw_patches

CONFIG = AnomalyConfig(10.0, 30.0, ((128, 128), (128, 128)), has_outline=False)
UNKNOWN = 120  # a grey level that `BlobBackend` does not detect
NO_BOXES = np.zeros((0, 4))


class AnomalyBackend(BlobBackend):
    def submit(self, image, latency_mode):
        grid = 128 // PATCH_SIZE, 128 // PATCH_SIZE
        distances = cv2.resize(np.float32(image[..., 0]), grid, interpolation=cv2.INTER_AREA)
        return lambda: Prediction(*BlobBackend.submit(self, image, False)()[:2], distances)


def create_model(known_classes=(), config=CONFIG):
    manifest, _ = create_blob_model((*known_classes, 'anomaly'), source_size=(128, 128))
    manifest.thresholds['anomaly'] = 0.5
    return replace(manifest, anomaly=config), AnomalyBackend()


def test_scores_are_fixed_by_the_two_distances():
    scores = CONFIG.compute_scores(np.array([0, 10, 30, 1e9]))
    assert scores == pytest.approx([0, 0.05, 0.5, 1], abs=1e-6)


def test_every_patch_above_the_threshold_is_near_a_box():
    generator = np.random.default_rng(0)
    for _ in range(50):
        distances = np.float32(generator.exponential(1, (12, 16)) ** 3 * 2)
        detections = CONFIG.find_boxes(distances, 0, 0.0, NO_BOXES)
        smoothed = cv2.GaussianBlur(distances, (5, 5), 0, borderType=cv2.BORDER_CONSTANT)
        assert detections.scores[0] == pytest.approx(CONFIG.compute_scores(smoothed.max()))
        is_peak = smoothed == cv2.dilate(smoothed, np.ones((3, 3)))
        boxes = detections.boxes[detections.scores >= 0.5]
        for centre in (np.argwhere(is_peak & (smoothed > 30))[:, ::-1] + 0.5) * PATCH_SIZE:
            assert ((boxes[:, :2] <= centre) & (centre <= boxes[:, 2:])).all(1).any()


def test_nan_distances_raise():
    with pytest.raises(RunError, match='not a number'):
        CONFIG.find_boxes(np.full((4, 4), np.nan, np.float32), 0, 0.5, NO_BOXES)


@pytest.mark.parametrize('size', [(128, 128), (180, 100), (500, 300), (128, 700), (300, 70)])
def test_anomaly_is_located_at_any_image_size(size):
    box = [40, 20, 88, 60]
    detector = Detector(create_model())
    (detection,) = detector(draw_patches(*size, (UNKNOWN, *box)))
    assert detection.label == 'anomaly'
    assert detection.box == pytest.approx(box, abs=12)
    assert not len(detector(draw_patches(*size)))


def test_known_defect_keeps_its_class():
    image = draw_patches(128, 128, (SCRATCH, 0, 0, 32, 32), (UNKNOWN, 80, 80, 128, 128))
    assert sorted(Detector(create_model(CLASSES))(image).names) == ['anomaly', 'scratch']


def test_unreported_known_defect_does_not_hide_an_anomaly():
    image = draw_patches(128, 128, (FAINT_PIT, 32, 32, 80, 80))
    detector = Detector(create_model(CLASSES))
    assert detector(image).names == ['anomaly']
    assert detector.with_threshold(detector.thresholds / 2)(image).names == ['anomaly', 'pit']


def test_other_tile_size_is_rejected():
    with pytest.raises(InputError, match='`tile` cannot be 64'):
        Detector(create_model(), tile=64)


@pytest.mark.parametrize(
    ('has_outline', 'level', 'expected_height'), [(False, 0, 128), (False, 5, 0), (True, 0, 0)]
)
def test_separate_frames_end_a_segment(has_outline, level, expected_height):
    model = create_model(config=replace(CONFIG, has_outline=has_outline))
    inspector = StripInspector(Detector(model), 128)
    inspector.feed(draw_patches(128, 128))
    inspector.start_frame(draw_patches(128, 128) + level)
    assert inspector.height == expected_height


def test_only_anomaly_manifests_need_format_2(tmp_path):
    for version, (manifest, _) in enumerate([create_blob_model(), create_model(CLASSES)], 1):
        write_manifest(tmp_path, manifest)
        assert f'"mmdefect_format": {version}' in (tmp_path / 'manifest.json').read_text()
        assert read_manifest(tmp_path) == manifest
