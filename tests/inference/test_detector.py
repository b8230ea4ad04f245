import ctypes
import gc
import itertools
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from mmdefect import Detector, InputError
from mmdefect.utils.pretrained import BUNDLE, CHECKPOINT
from tests.blobs import SCRATCH, create_blob_detector, draw_patches, write_dataset, write_frame
from tests.helpers import make_scratch_image, run_python


@pytest.fixture
def images():
    return [np.roll(make_scratch_image(), shift, 1) for shift in range(0, 96, 8)]


def test_path_bytes_and_array_give_equal_detections(tmp_path):
    path = write_frame(tmp_path / 'a.png', (SCRATCH, 10, 20, 50, 30))
    grey = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    forms = path, str(path), path.read_bytes(), grey, grey[..., None], cv2.imread(str(path))
    for image in (*forms, np.asfortranarray(grey), grey.astype(np.uint16) * 16):
        assert create_blob_detector(white_level=4080)(image).boxes.tolist() == [[10, 20, 50, 30]]


@pytest.mark.parametrize(
    ('image', 'cause'),
    [
        (np.zeros((8, 8), np.float32), 'uint8'),
        (np.zeros((3, 8, 8), np.uint8), 'shape'),
        (np.zeros((0, 8), np.uint8), 'shape'),
        (np.zeros((8, 8), np.uint16), 'white level'),
        (None, 'NoneType'),
    ],
)
def test_invalid_array_is_rejected(image, cause):
    with pytest.raises(InputError, match=cause):
        create_blob_detector()(image)


@pytest.mark.parametrize('height', [128, 100])
def test_stream_is_lazy_and_tolerates_a_reused_buffer(height):
    def generate_frames():
        buffer = draw_patches(128, height)
        for left in itertools.count():
            buffer[:] = draw_patches(128, height, (SCRATCH, left, 0, left + 9, 9))
            yield buffer

    detections = itertools.islice(create_blob_detector().stream(generate_frames()), 40)
    assert [x.boxes[0, 0] for x in detections] == list(range(40))


def test_stream_raises_or_yields_decode_errors():
    images = [draw_patches(8, 8), 'absent.png', draw_patches(8, 8)]
    with pytest.raises(InputError, match='absent'):
        list(create_blob_detector().stream(images))
    outcomes = create_blob_detector().stream(images, keep_going=True)
    assert [isinstance(x, InputError) for x in outcomes] == [False, True, False]


@pytest.mark.parametrize('backend', ['openvino', 'onnxruntime', None])
def test_threads_and_streams_agree_with_single_calls(images, backend):
    detector = Detector(BUNDLE if backend else CHECKPOINT, backend=backend, device='cpu')
    expected = [detector(image).boxes for image in images]
    assert sum(map(len, expected)) >= len(images)
    with ThreadPoolExecutor(8) as pool:
        streams = pool.map(lambda _: list(detector.stream(images)), range(4))
        for results in (list(pool.map(detector, images)), *streams):
            for detections, boxes in zip(results, expected, strict=True):
                np.testing.assert_allclose(detections.boxes, boxes, atol=0.01)


@pytest.mark.parametrize('backend', ['openvino', 'onnxruntime', None])
def test_backends_copy_a_reused_input_buffer(images, backend):
    detector = Detector(BUNDLE if backend else CHECKPOINT, backend=backend, device='cpu')
    frames = [cv2.cvtColor(image[:192, :192], cv2.COLOR_GRAY2BGR) for image in images]
    buffer = frames[0].copy()
    actual = detector.stream(np.positive(frame, out=buffer) for frame in frames)
    for detections, frame in zip(actual, frames, strict=True):
        np.testing.assert_allclose(detections.boxes, detector(frame).boxes, atol=0.01)


def test_corrupt_cache_entry_is_recompiled(images, tmp_path, monkeypatch):
    monkeypatch.setattr('mmdefect.inference.backends.openvino.user_cache_path', lambda _: tmp_path)
    expected = Detector(BUNDLE, score_thr=0.1)(images[0]).to_records()
    (blob,) = tmp_path.glob('*.blob')
    for content in (blob.read_bytes(), blob.read_bytes()[:-999]):
        blob.write_bytes(content)
        assert Detector(BUNDLE, score_thr=0.1)(images[0]).to_records() == expected


def test_corrupt_or_newer_bundle_is_rejected(tmp_path):
    copy = shutil.copytree(BUNDLE, tmp_path / 'copy')
    (copy / 'model.onnx').write_bytes((BUNDLE / 'model.onnx').read_bytes()[:-1])
    with pytest.raises(InputError, match='damaged'):
        Detector(copy)
    (copy / 'manifest.json').write_text(json.dumps(dict(mmdefect_format=99)))
    with pytest.raises(InputError, match='newer'):
        Detector(copy)


def test_inference_commands_use_no_torch_and_no_network(tmp_path):
    shutil.copytree(BUNDLE, tmp_path / 'bundle')
    dataset = write_dataset(
        tmp_path / 'data', Detector().classes, make_scratch_image(), [60, 20, 20, 160]
    )
    program = f"""
import sys
blocked = 'torch torchvision mmcv mmengine mmdet mmyolo nncf onnx matplotlib'
sys.modules.update(dict.fromkeys(blocked.split()))
attempts = []
def record_event(event, args):
    if event in ('socket.connect', 'socket.getaddrinfo', 'urllib.Request', 'os.fork'):
        attempts.append(event)
        raise OSError(event)
sys.addaudithook(record_event)
from mmdefect.cli import main
data, image = {str(dataset)!r}, {str(next((dataset / 'images').iterdir()))!r}
for backend in ('openvino', 'onnxruntime'):
    flags = ['--model', 'bundle', '--backend', backend, '--out', backend]
    assert main(['predict', image, *flags, '--draw', '--csv', '--coco', '--labelimg']) == 0
assert main(['test', 'bundle', '--data', data]) == 0
assert main(['score', 'bundle-test/predictions.json', '--data', data]) == 0
assert main(['calibrate', 'bundle', '--data', data]) == 0
assert main(['inspect', image, '--model', 'bundle', '--out', 'coil']) in (0, 3)
import mmdefect.service.server
assert not attempts, attempts
assert main(['export', 'best.pth', '--out', 'other']) == 1
assert main(['train', 'steel_quick', '--cfg-options', 'a=1']) == 1
"""
    # The libraries disable telemetry when CI is set, which would hide a leak.
    home = tmp_path / 'home'
    home.mkdir()
    result = run_python('-c', program, cwd=tmp_path, env=dict(HOME=str(home)))
    assert result.returncode == 0, result.stderr
    assert 'full install' in result.stderr
    assert [path.name for path in home.glob('*/*')] == ['mmdefect']  # and no telemetry id


@pytest.mark.skipif(sys.platform != 'linux', reason="reads Linux's signal stack")
def test_deleting_detectors_keeps_the_signal_stack():
    def get_signal_stack():
        stack = (ctypes.c_size_t * 3)()
        assert ctypes.CDLL(None).sigaltstack(None, stack) == 0
        return stack[0]

    first = Detector(BUNDLE)
    before, second = get_signal_stack(), Detector(BUNDLE)
    assert get_signal_stack() == before
    del first, second
    gc.collect()
    assert get_signal_stack() == before  # with a freed stack, the next SIGINT crashes


@pytest.mark.parametrize('shape', [(8, 8), (8, 8, 1), (8, 8, 3)])
def test_stream_rejects_one_image_but_accepts_a_batch(shape):
    with pytest.raises(InputError, match='call the detector'):
        next(create_blob_detector().stream(np.zeros(shape, np.uint8)))
    detections = create_blob_detector().stream(np.zeros((2, *shape), np.uint8))
    assert [x.size for x in detections] == [(8, 8)] * 2


@pytest.mark.skipif(sys.platform != 'linux', reason='needs fork()')
@pytest.mark.parametrize('backend', ['openvino', 'onnxruntime'])
def test_use_after_fork_gives_a_result_or_an_error(backend):
    program = f"""
import os, signal, numpy, mmdefect
def run_in_child(get_detector):
    if not os.fork():
        signal.alarm(20)
        try:
            print(get_detector()(image).size[0], flush=True)
        except RuntimeError as error:
            print('error' if 'fork()' in str(error) else error, flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
image, detector = numpy.zeros((200, 200), 'uint8'), mmdefect.Detector(backend={backend!r})
run_in_child(lambda: detector)
detector(image)
run_in_child(lambda: detector)
run_in_child(lambda: mmdefect.Detector(backend={backend!r}))
"""
    result = run_python('-c', program)
    expected = ['200', 'error', 'error' if backend == 'openvino' else '200']
    assert result.stdout.split() == expected, result.stderr
