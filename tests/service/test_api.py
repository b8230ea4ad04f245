import asyncio
import http.client
import json
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import AsyncMock

import cv2
import httpx
import pytest

from mmdefect import Detector
from mmdefect.io.images import write_image
from mmdefect.service.http_server import accept_with_retry
from tests.blobs import FAINT_PIT, SCRATCH, create_blob_detector, draw_patches, read_lines
from tests.helpers import make_scratch_image

PIXELS = draw_patches(500, 200, (SCRATCH, 10, 20, 450, 30), (FAINT_PIT, 50, 100, 70, 120))
IMAGE = cv2.imencode('.png', PIXELS)[1].tobytes()
EXPECTED = [dict(label='scratch', score=0.9, box=[10, 20, 450, 30])]
TOKEN = 'a-secret-for-this-test'


def begin_upload(port, length):
    connection = http.client.HTTPConnection('127.0.0.1', port, timeout=20)
    connection.putrequest('POST', '/predict')
    connection.putheader('Content-Length', length)
    connection.endheaders()
    return connection


def wait_until_in_flight(client, count):
    for _ in range(500):
        if f'mmdefect_busy {count}.0' in client.get('/metrics').text:
            return
        time.sleep(0.01)
    pytest.fail(f'never had {count} requests in progress')


def test_raw_body_and_form_get_equal_responses(serve):
    client = serve()
    curl_headers = {'Content-Type': 'application/x-www-form-urlencoded'}
    for request in (dict(content=IMAGE, headers=curl_headers), dict(files=dict(any=IMAGE))):
        body = client.post('/predict', **request).json()
        assert body == dict(detections=EXPECTED, width=500, height=200)
    assert len(client.post('/predict?score_thr=0.1', content=IMAGE).json()['detections']) == 2
    metrics = client.get('/metrics').text
    assert 'mmdefect_requests_total{status="200"} 3.0' in metrics
    assert 'mmdefect_defects_total{label="pit"} 1.0' in metrics


def test_health_model_and_openapi_routes(serve):
    client = serve()
    assert client.get('/health').json() == dict(status='ok')
    assert client.get('/model').json()['thresholds'] == dict(scratch=0.25, pit=0.25)
    route = client.get('/openapi.json').json()['paths']['/predict']['post']
    assert 'multipart/form-data' in route['requestBody']['content'] and '503' in route['responses']


@pytest.mark.parametrize(
    ('parts', 'status', 'cause'),
    [
        (dict(content=b''), 400, 'No image'),
        (dict(content=b'/some/file.png'), 400, 'not a readable'),
        (dict(content=IMAGE[:200]), 400, 'truncated'),
        (dict(files=dict(a=IMAGE, b=IMAGE)), 400, 'one file'),
        (dict(content=IMAGE, headers={'Content-Type': 'multipart/form-data'}), 400, 'form'),
        (dict(content=IMAGE, params=dict(score_thr='nan')), 422, 'score_thr'),
        (dict(content=iter([bytes(5000)] * 5)), 413, '20,000 bytes'),
        (
            dict(content=cv2.imencode('.png', draw_patches(999, 999))[1].tobytes()[:99]),
            413,
            'pixels',
        ),
    ],
)
def test_invalid_request_gets_its_cause_and_the_next_succeeds(serve, parts, status, cause):
    client = serve(max_bytes=20_000, max_pixels=200_000)
    response = client.post('/predict', **parts)
    assert response.status_code == status and cause in response.text
    assert client.post('/predict', content=IMAGE).json()['detections'] == EXPECTED


def test_large_content_length_is_rejected_before_upload(serve):
    assert begin_upload(serve().base_url.port, 10**10).getresponse().status == 413


def test_requests_over_max_requests_get_503(serve):
    client = serve(max_requests=2)
    connections = [begin_upload(client.base_url.port, len(IMAGE)) for _ in range(2)]
    wait_until_in_flight(client, 2)
    assert client.post('/predict', content=IMAGE).status_code == 503
    connections[0].close()
    connections[1].send(IMAGE)
    assert json.load(connections[1].getresponse())['detections'] == EXPECTED
    wait_until_in_flight(client, 0)


def test_protected_routes_require_bearer_token(serve):
    client = serve(token=TOKEN)
    for method, path in (('POST', '/predict'), ('GET', '/model'), ('GET', '/metrics')):
        for authorization, status in (
            ('x', 401),
            (f'Bearer {TOKEN}x', 401),
            (f'Bearer {TOKEN}', 200),
        ):
            headers = dict(Authorization=authorization)
            assert (
                client.request(method, path, content=IMAGE, headers=headers).status_code == status
            )
    assert client.get('/health').status_code == 200


def test_host_header_must_be_loopback_without_token(serve):
    client = serve()
    for host in ('plant.invalid', 'line-pc.test:99999', '', 'a@localhost', 'localhost/x'):
        assert client.get('/model', headers=dict(Host=host)).status_code == 403, host
    for host in ('LOCALHOST', '127.0.0.1:8000', '[::1]:8000'):
        assert client.get('/model', headers=dict(Host=host)).status_code == 200, host


@pytest.mark.parametrize('token', ['', 'short'])
def test_non_loopback_host_requires_token(cli, monkeypatch, token):
    monkeypatch.setenv('MMDEFECT_TOKEN', token)
    assert 'MMDEFECT_TOKEN' in cli('serve', '--host', '0.0.0.0', '--model', 'absent', status=2)


@pytest.mark.skipif(sys.platform == 'win32', reason='Windows has no SIGTERM')
def test_accepted_request_completes_after_sigterm(cli, tmp_path):
    image, flags = tmp_path / 'steel.png', ('--model', 'steel_neu', '--score-thr', '0.01')
    write_image(image, make_scratch_image())
    cli('predict', image, *flags, '--out', tmp_path)
    command = [sys.executable, '-m', 'mmdefect', 'serve', *flags, '--port', '0']
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            client = httpx.Client(base_url=process.stdout.readline().split()[2], trust_env=False)
            accepted = begin_upload(client.base_url.port, image.stat().st_size)
            wait_until_in_flight(client, 1)
            process.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            accepted.send(image.read_bytes())
            body = json.load(accepted.getresponse())
            assert process.wait(20) == -signal.SIGTERM
        finally:
            process.kill()
    assert body['detections'] == read_lines(tmp_path)[0]['detections'] != []


def test_concurrent_requests_fill_the_backend_queue(serve):
    detector, barrier = create_blob_detector(tile=0), threading.Barrier(24, timeout=10)
    submit = detector.backend.submit

    def submit_when_batch_is_full(*args):
        barrier.wait()
        return submit(*args)

    detector.backend.queue_depth, detector.backend.submit = 24, submit_when_batch_is_full
    client = serve(detector, max_requests=24)
    with ThreadPoolExecutor(24) as pool:
        responses = pool.map(lambda _: client.post('/predict', content=IMAGE), range(24))
    assert {response.status_code for response in responses} == {200}


def test_unusable_image_is_an_error(serve):
    client = serve(Detector(camera_checks=True))
    response = client.post(
        '/predict', content=cv2.imencode('.png', draw_patches(200, 200))[1].tobytes()
    )
    assert response.status_code == 400 and 'unusable (dark' in response.json()['detail']


def test_decoded_pixels_in_flight_stay_within_max_pixels(serve, monkeypatch):
    detect, active, counts = Detector.detect, [], []

    def detect_slowly(*args):
        active.append(None)
        time.sleep(0.1)
        counts.append(len(active))
        active.pop()
        return detect(*args)

    monkeypatch.setattr(Detector, 'detect', detect_slowly)
    client = serve(max_pixels=int(2.5 * PIXELS.size), max_requests=6)
    with ThreadPoolExecutor(6) as pool:
        responses = pool.map(lambda _: client.post('/predict', content=IMAGE), range(6))
    assert [x.json()['detections'] for x in responses] == [EXPECTED] * 6
    assert max(counts) <= 2


def test_accept_is_retried_until_the_listener_closes():
    accept = AsyncMock(side_effect=[ConnectionResetError, OSError, 'client', OSError])
    with socket.socket() as listener:
        assert asyncio.run(accept_with_retry(accept, listener)) == 'client'
    with pytest.raises(OSError):
        asyncio.run(accept_with_retry(accept, listener))
