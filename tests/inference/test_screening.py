"""The tile screen saves network calls, and changes no detection."""

import json
from copy import replace

import cv2
import numpy as np
import pytest

from mmdefect import Detector, StripInspector
from mmdefect.data.synthetic import DEFECTS
from mmdefect.inference.backends import Prediction
from mmdefect.inference.bundle import read_manifest
from mmdefect.io.images import write_image
from mmdefect.ops.screening import SCREEN_VERSION, ScreenRecord
from mmdefect.ops.tile_features import measure_tiles
from tests.blobs import PIT, SCRATCH, BlobBackend, create_blob_model

WIDTH, HEIGHT = 640, 4000
RECORD = ScreenRecord((1.5, 2.0), ((0.01, 0.01), (0.01, 0.3)), 300)
MARKS = [(PIT, 300, 1500, 303, 1503), (SCRATCH, 50, 2200, 52, 3100), (PIT, 630, 3990, 640, 4000)]


class CountingBackend(BlobBackend):
    call_count = 0

    def submit(self, image, latency_mode):
        self.call_count += 1
        return super().submit(image, latency_mode)


def create_model(record=RECORD, backend=None):
    manifest = create_blob_model(image_statistics=None)[0]
    return replace(manifest, screen=record), backend or CountingBackend()


def create_strip(marks=MARKS, seed=0):
    strip = np.random.default_rng(seed).normal(100, 4, (HEIGHT, WIDTH)).astype(np.uint8)
    for level, left, top, right, bottom in marks:
        strip[top:bottom, left:right] = level
    return strip


def inspect_chunks(detector, chunks):
    inspector = StripInspector(detector, chunks[0].shape[1])
    return [x for chunk in chunks for x in inspector.feed(chunk)] + inspector.finish()


def test_clean_tiles_are_skipped_in_strips_and_frames():
    counts = {}
    for screen in (True, False):
        detector = Detector(create_model(), tile=128, screen=screen)
        results = inspect_chunks(detector, [create_strip()]), detector(create_strip())
        for result in (*results, *detector.stream([create_strip()])):
            assert sorted(x.box for x in result) == sorted(x[1:] for x in MARKS)
        counts[screen] = detector.backend.call_count
    assert counts[True] < counts[False] / 2


@pytest.mark.parametrize('chunk_count', [3, 40, 700])
def test_skipped_tiles_depend_on_neither_chunk_heights_nor_resuming(chunk_count):
    whole, chunked = (Detector(create_model(), tile=128) for _ in range(2))
    expected, actual = inspect_chunks(whole, [create_strip()]), []
    cuts = np.sort(np.random.default_rng(chunk_count).integers(0, HEIGHT, chunk_count))
    inspector = StripInspector(chunked, WIDTH)
    for chunk in np.split(create_strip(), cuts):
        actual += inspector.feed(chunk)
        state, rows = inspector.get_state(), inspector.get_buffered_rows()
        inspector = StripInspector(chunked, WIDTH)
        inspector.load_state(state.model_validate_json(state.model_dump_json()), rows)
    assert actual + inspector.finish() == expected
    assert chunked.backend.call_count == whole.backend.call_count


@pytest.mark.parametrize(
    ('record', 'threshold', 'expected'),
    [
        (RECORD, 0.5, 2.0),
        (RECORD, 0.25, 1.5),
        (RECORD, 0.01, None),
        (RECORD, 0, None),
        (None, 0.5, None),
        (replace(RECORD, version=SCREEN_VERSION + 1), 0.5, None),
    ],
)
def test_only_a_margin_that_lost_nothing_at_the_threshold_is_used(record, threshold, expected):
    assert Detector(create_model(record), score_thr=threshold).screen_margin == expected


@pytest.mark.parametrize('change', ['brightness', 'noise', 'colour'])
def test_tiles_of_a_new_texture_run(change):
    strip = cv2.cvtColor(create_strip([]), cv2.COLOR_GRAY2BGR)
    noise = np.random.default_rng(1).normal(100, 6, (128, WIDTH, 1))
    rows = dict(brightness=strip[:128] + 30, noise=noise, colour=strip[:128] + np.array([15, 0, 0]))
    detector = Detector(create_model(), tile=128)
    inspector = StripInspector(detector, WIDTH)
    inspector.feed(strip)
    count = detector.backend.call_count
    inspector.feed(np.tile(np.broadcast_to(rows[change], (128, WIDTH, 3)), (2, 1, 1)).astype('u1'))
    assert detector.backend.call_count - count >= 2 * len(inspector.tiler.lefts)


def test_features_of_a_row_equal_those_of_its_interior_tiles():
    row = create_strip([(PIT, 180, 60, 183, 63)])[:128]
    together, alone = (
        measure_tiles(row, [0, 128, 256], 128),
        measure_tiles(row[:, 128:256], [0], 128),
    )
    np.testing.assert_allclose(together.texture[1], alone.texture[0], atol=0.6)
    assert together.has_structure.tolist() == [False, True, False]


def test_failed_audit_holds_the_coil_for_review(cli, monkeypatch, tmp_path):
    class LateBackend(CountingBackend):  # from some call on, it detects what no feature shows
        def submit(self, image, latency_mode):
            self.call_count += 1
            scores = np.float32([[0, 0.9 * (self.call_count > 26)]])
            return lambda: Prediction(np.float32([[60, 60, 64, 64]]), scores)

    model = create_model(backend=LateBackend())
    monkeypatch.setattr('mmdefect.inference.detector.open_model', lambda *_: model)
    write_image(tmp_path / 'coil.png', create_strip([]))
    (tmp_path / 'rules.toml').write_text("[[rule]]\nverdict = 'reject'\nmore_than = 1000\n")
    flags = '--tile', 128, '--rules', tmp_path / 'rules.toml', '--out', tmp_path / 'out'
    cli('inspect', tmp_path / 'coil.png', '--model', 'blobs', *flags, status=3)
    assert 'failed an audit' in (tmp_path / 'out/defects.csv').read_text()
    error = cli(
        'inspect', tmp_path / 'coil.png', '--model', 'blobs', *flags, '--no-screen', status=2
    )
    assert 'differs in its screen' in error


def test_pretrained_model_keeps_its_faint_detections():
    generator = np.random.default_rng(0)
    strip = generator.normal(110, 3, (5000, 1000))
    for index, draw in enumerate([*DEFECTS.values()] * 6):
        mask, contrast = draw(generator, 100)
        top, left = 600 + 240 * index, generator.integers(900)
        strip[top : top + 100, left : left + 100] += mask * contrast * generator.uniform(0.1, 0.8)
    assert Detector().screen_margin
    chunks = [strip.clip(0, 255).astype(np.uint8)]
    expected = inspect_chunks(Detector(screen=False), chunks)
    assert inspect_chunks(Detector(), chunks) == expected and len(expected) >= 5


def test_export_checks_a_tiled_model_on_its_training_data(cli, learned, bundle, tmp_path):
    assert read_manifest(bundle).screen is None
    cli('export', learned / 'best.pth', '--out', tmp_path, '--tile', 96)
    record = read_manifest(tmp_path).screen
    assert record.tile_count >= 300 and np.all(np.diff(record.missed_scores, axis=0) >= 0)
    stored = json.loads((tmp_path / 'manifest.json').read_text())
    stored['screen']['missed_scores'].pop()
    (tmp_path / 'manifest.json').write_text(json.dumps(stored))
    assert 'screen.missed_scores' in cli('info', tmp_path, status=2)
