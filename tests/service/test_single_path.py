"""`Detector`, `StripInspector`, the commands and the service give the same defects."""

import cv2
import numpy as np
import pytest

import mmdefect
from mmdefect import Detector, StripInspector
from mmdefect.inference.backends import Prediction
from mmdefect.io.images import read_image, write_image
from tests.blobs import PIT, SCRATCH, create_blob_detector, create_blob_model, draw_patches
from tests.helpers import make_scratch_image


@pytest.fixture(scope='module')
def detector():
    return Detector()


def create_steel(generator, width, height, scratch_count=0):
    image = generator.normal(70, 4, (height, width))
    for _ in range(scratch_count):
        left, top = generator.integers(0, (width, height))
        image[top : top + generator.integers(60, 500), left : left + 5] += generator.uniform(
            30, 120
        )
    return cv2.GaussianBlur(image, (0, 0), 1).clip(0, 255).astype(np.uint8)


def inspect_chunks(detector, chunks):
    inspector = StripInspector(detector, chunks[0].shape[1])
    return (
        sum((inspector.feed(chunk) for chunk in chunks[1:]), inspector.feed(chunks[0]))
        + inspector.finish()
    )


def to_table(records):
    """Return one row of label, box and score per record, in a canonical order."""
    rows = [(x['label'], *x['box'], x['score']) for x in records]
    return sorted(rows, key=lambda row: (row[0], row[5], *np.round(row[1:5])))


def assert_equal_records(actual, expected):
    assert to_table(actual) == [pytest.approx(row, abs=0.011) for row in to_table(expected)]


def assert_paths_agree(detector, image, generator, client):
    expected = detector(image).to_records()
    assert_equal_records(next(detector.stream([image])).to_records(), expected)
    for chunk_count in (1, 3, 60):
        chunks = np.split(image, np.sort(generator.integers(0, len(image), chunk_count - 1)))
        assert_equal_records(inspect_chunks(detector, chunks).to_records(), expected)
    response = client.post('/predict', content=cv2.imencode('.png', image)[1].tobytes())
    assert_equal_records(response.json()['detections'], expected)
    return expected


@pytest.mark.parametrize('seed', range(10))
def test_frame_strip_and_service_agree_with_the_pretrained_model(serve, detector, seed):
    generator = np.random.default_rng(seed)
    width, height = generator.integers(100, 400 if seed < 2 else 800, 2)
    if seed >= 6:
        options = dict(tile=int(generator.integers(150, 300)), overlap=generator.uniform(0.1, 0.5))
        model = detector.manifest, detector.backend
        detector = Detector(model, score_thr=[None, 0.06, 0.02, 0][seed - 6], **options)
    image = create_steel(generator, width, height, scratch_count=4)
    assert assert_paths_agree(detector, image, generator, serve(detector))


@pytest.mark.parametrize('seed', range(4))
def test_frame_strip_and_service_agree_on_random_sizes(serve, seed):
    generator = np.random.default_rng(seed)
    detector = create_blob_detector(source_size=generator.integers(60, 260, 2).tolist())
    client, defect_count = serve(detector), 0
    for _ in range(10):
        image = draw_patches(*np.exp(generator.uniform(2, 6.8, 2)).astype(int))
        for _ in range(8):
            top, left = generator.integers(0, image.shape)
            height, width = np.exp(generator.uniform(1.5, 5.5, 2)).astype(int)
            image[top : top + height, left : left + width] = generator.choice([SCRATCH, PIT])
        defect_count += len(assert_paths_agree(detector, image, generator, client))
    assert defect_count > 10


def test_large_frame_is_tiled_at_the_training_scale_by_default(tmp_path):
    image = create_steel(np.random.default_rng(0), 2048, 600)
    image[300:500, 1500:1700] = make_scratch_image()
    write_image(path := tmp_path / 'frame.png', image)
    expected = Detector(tile=200)(image).to_records()
    assert [(x['label'], round(x['box'][0], -2)) for x in expected] == [('scratches', 1600)]
    assert mmdefect.predict(path, tmp_path / 'a').detections[str(path)].to_records() == expected
    result = mmdefect.inspect(path, tmp_path / 'b', model='steel_neu')
    assert_equal_records(result.defects.to_records(), expected)
    assert result.verdict == 'review' and 'scratches' not in Detector(tile=0)(image).names


def test_gc10_hole_is_detected_by_default(shared_data, detector):
    path = shared_data / 'gc10-samples/punching_hole.jpg'
    assert detector(path).to_records() == Detector(tile=200)(path).to_records() != []


@pytest.mark.parametrize(
    ('size', 'options', 'input_count'),
    [
        ((256, 256), {}, 1),
        ((257, 100), {}, 3),
        ((100, 257), {}, 3),
        ((257, 100), dict(tile=0), 1),
        ((257, 100), dict(whole_frame=True), 4),
        ((257, 100), dict(overlap=0.5), 4),
    ],
)
def test_image_over_twice_the_training_size_is_tiled(size, options, input_count):
    decoded = create_blob_detector(source_size=(128, 128), **options).decode_image(
        draw_patches(*size)
    )
    assert len(list(decoded.generate_inputs())) == input_count


@pytest.mark.parametrize(('tile', 'warning_count'), [(None, 1), (0, 0)])
def test_model_without_source_size_is_letterboxed_with_a_warning(caplog, tile, warning_count):
    model = create_blob_model()
    model[0].records['trained'] = {}
    detector = Detector(model, tile=tile)
    assert not detector.decode_image(draw_patches(512, 512)).is_tiled and not caplog.records
    for _ in range(2):
        assert not detector.decode_image(draw_patches(1024, 512)).is_tiled
    assert caplog.text.count('`tile`') == warning_count


def test_end_of_a_clean_gc10_strip_has_no_defect(shared_data, detector):
    image = read_image(shared_data / 'gc10-samples/punching_hole.jpg')[200:, 400:1000]
    for length in range(401, 800, 7):
        assert not inspect_chunks(detector, [image[:length]]), length


@pytest.mark.parametrize('width', [60, 200, 600])
def test_padding_before_a_gap_creates_no_defect(detector, width):
    image = create_steel(np.random.default_rng(0), width, 500) // 2
    inspector = StripInspector(detector, width)
    for length in (1, 9, 50, 130, 199, 201, 333, 401, 470):
        assert not inspector.feed(image[:length]) + inspector.skip(100), length


class ScriptedBackend:
    """Returns the boxes and scores that `get_output` gives for each input."""

    description, queue_depth = 'scripted', 2

    def __init__(self, get_output):
        self.get_output = get_output

    def submit(self, image, latency_mode):
        boxes, scores = self.get_output(image)
        return lambda: Prediction(np.float32(boxes), np.float32(scores))


def use_backend(monkeypatch, get_output):
    model = create_blob_model(source_size=(128, 128))[0], ScriptedBackend(get_output)
    monkeypatch.setattr('mmdefect.inference.detector.open_model', lambda *_: model)


@pytest.mark.parametrize(('middle_score', 'lengths'), [(0.04, [128, 128]), (0.055, [536])])
@pytest.mark.parametrize('score_thr', [0.25, 0.06])
def test_scratch_length_is_independent_of_the_threshold(
    monkeypatch, tmp_path, score_thr, middle_score, lengths
):
    """The first and last of five tiles score high, and the others low."""
    use_backend(
        monkeypatch, lambda x: ([[60, 0, 64, 128]], [[0.9 if x.any() else middle_score, 0]])
    )
    write_image(
        path := tmp_path / 'a.png', draw_patches(128, 536, (9, 0, 0, 9, 9), (9, 0, 530, 9, 536))
    )
    report = mmdefect.inspect(
        path, tmp_path / 'out', model='scripted', score_thr=score_thr, camera_checks=False
    )
    for detections in (Detector(score_thr=score_thr)(path), report.defects):
        assert [x.box[3] - x.box[1] for x in detections] == lengths


@pytest.mark.parametrize('tile', [None, 128])
@pytest.mark.parametrize(
    ('scores', 'expected'),
    [
        ((0.9, 0.5, 0.4), [[60, 10, 66, 110]]),
        ((0.6, 0.9, 0.7), [[60, 10, 66, 110]]),
        ((0.3, 0.9, 0.7), [[60, 10, 66, 40], [60, 80, 66, 110]]),
    ],
)
def test_duplicate_boxes_in_one_tile_are_counted_once(
    monkeypatch, tmp_path, tile, scores, expected
):
    boxes = [60, 10, 66, 110], [60, 10, 66, 40], [60, 80, 66, 110]  # a scratch and two parts of it
    use_backend(monkeypatch, lambda _: (boxes, [[score, 0] for score in scores]))
    write_image(path := tmp_path / 'a.png', draw_patches(128, 128))
    result = mmdefect.inspect(
        path, tmp_path / 'out', model='scripted', tile=tile, camera_checks=False
    )
    assert result.summary['counts'] == dict(scratch=len(expected), pit=0)
    for score_thr in (0.05, 0.25, 0.7):
        assert Detector(tile=tile, score_thr=score_thr)(path).boxes.tolist() == expected
    assert len(Detector(tile=tile, score_thr=0)(path)) == 3
