import json
from contextlib import ExitStack, closing

import httpx
import numpy as np
import pytest

from benchmarks.line_harness import MOSQUITTO, Broker, WebhookReceiver, wait_until
from mmdefect.io.images import write_image
from mmdefect.line import delivery, intake, runner
from mmdefect.line.runner import Line

CAMERAS = ('top', 'bottom')
TLS_CONTEXT = httpx.create_ssl_context()  # slow to create


class LineDriver:
    """Runs a line with the blob model in this process, and acts as its cameras and controller."""

    def __init__(self, directory):
        self.directory, self.resources = directory, ExitStack()
        self.generator = np.random.default_rng(0)

    def start_line(self, text='', cameras=CAMERAS, port=0):
        """Start or restart the line. `text` precedes the tables of HTTP and of `cameras`."""
        self.stop_line()
        text = f"model = 'blobs'\ntile = 128\noutput_directory = 'out'\n{text}\n"
        text += f'[http]\nport = {port}\n'
        for camera in cameras:
            (self.directory / camera).mkdir(exist_ok=True)
            text += f"[cameras.{camera}]\ndirectory = '{camera}'\n"
        (self.directory / 'line.toml').write_text(text)
        self.line = self.resources.enter_context(Line(self.directory / 'line.toml'))
        client = httpx.Client(
            base_url=self.line.url, trust_env=False, verify=TLS_CONTEXT, timeout=60
        )
        self.client, self.url = self.resources.enter_context(client), self.line.url
        return self

    def stop_line(self):
        self.resources.close()

    def get_json(self, path):
        return self.client.get(path).raise_for_status().json()

    def change_coil(self, coil, **values):
        return self.client.post('/coil', json=dict(coil=coil, **values)).raise_for_status().json()

    def create_frame(self, *patches):
        frame = self.generator.integers(110, 130, (100, 128), np.uint8)
        for level, left, top, right, bottom in patches:
            frame[top:bottom, left:right] = level
        return frame

    def write_frames(self, indices, *patches, cameras=CAMERAS, pattern='{:04d}.png'):
        for index in indices:
            for camera in cameras:
                path = self.directory / camera / pattern.format(index)
                path.parent.mkdir(exist_ok=True)
                write_image(path, self.create_frame(*patches))

    def wait_for_length(self, length):
        wait_until(lambda: max(x['length'] for x in self.get_json('/state')['cameras']) >= length)

    def finish_coils(self):
        """End the running coil, and return every coil's verdict and length by name."""
        self.change_coil(None)
        wait_until(lambda: self.line.error or not self.line.journal.read_unfinished_coils())
        coils = self.get_json('/coils')[::-1]
        return {x['coil']: (x['verdict'], x['summary']['length']) for x in coils}

    def read_events(self, number, kind=None):
        events = self.get_json(f'/coils/{number}/events')['events']
        return [x for x in events if kind in (None, x['event'])]

    def read_reasons(self, number):
        return json.dumps([x['reason'] for x in self.read_events(number, 'uninspected')])


@pytest.fixture
def line(blobs, tmp_path, monkeypatch):
    """A `LineDriver`; call its `start_line`."""
    monkeypatch.setattr(intake, 'SEAL_DELAY_SECONDS', 0.05)
    monkeypatch.setattr(intake, 'RESTART_DELAY_SECONDS', 0.05)
    monkeypatch.setattr(delivery, 'RETRY_SECONDS', 0.05)
    monkeypatch.setattr(runner, 'CLEANUP_INTERVAL_SECONDS', 0.1)
    monkeypatch.delenv('MMDEFECT_TOKEN', raising=False)
    driver = LineDriver(tmp_path)
    yield driver
    driver.stop_line()


@pytest.fixture
def mosquitto():
    if not MOSQUITTO:
        pytest.skip('needs the MQTT broker Mosquitto: apt-get install mosquitto')


@pytest.fixture
def broker(mosquitto, tmp_path):
    broker = Broker(tmp_path)
    yield broker
    broker.kill_process()


@pytest.fixture
def webhook():
    with closing(WebhookReceiver()) as receiver:
        yield receiver
