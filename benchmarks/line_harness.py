"""A Mosquitto broker, event receivers and a `mmdefect line` process, all on loopback."""

import getpass
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

HOST = '127.0.0.1'
MOSQUITTO = shutil.which('mosquitto', path=f'{os.environ.get("PATH")}{os.pathsep}/usr/sbin')


def wait_until(get_value: Callable[[], Any], timeout: float = 120) -> Any:
    """Return the first true value."""
    deadline = time.monotonic() + timeout
    while not (value := get_value()):
        if time.monotonic() > deadline:
            raise TimeoutError(f'{get_value} is still false after {timeout} s.')
        time.sleep(0.02)
    return value


class Broker:
    def __init__(self, directory: Path) -> None:
        with socket.create_server((HOST, 0)) as listener:
            self.port = listener.getsockname()[1]
        self.config, self.log = directory / 'mosquitto.conf', directory / 'mosquitto.log'
        self.config.write_text(
            f'listener {self.port} {HOST}\nallow_anonymous true\nuser {getpass.getuser()}\n'
            f'persistence true\npersistence_location {directory}/\nautosave_interval 1\n'
            'max_queued_messages 0\nset_tcp_nodelay true\n'
        )
        self.start_process()

    def start_process(self) -> None:
        with self.log.open('w') as log:
            self.process = subprocess.Popen([MOSQUITTO, '-c', self.config], stderr=log)
        wait_until(lambda: ' running' in self.log.read_text())

    def kill_process(self) -> None:
        self.process.kill()
        self.process.wait()


class EventReceiver:
    """Keeps each event's first copy and its arrival time, and counts the repeats."""

    def __init__(self) -> None:
        self.events: dict[str, dict] = {}
        self.repeat_count = 0

    def add_event(self, payload: bytes) -> None:
        event = dict(json.loads(payload), received=time.time())
        self.repeat_count += self.events.setdefault(event['id'], event) is not event

    def list_events(self, kind: str | None = None) -> list[dict]:
        return [x for x in list(self.events.values()) if kind in (None, x['event'])]


class MqttReceiver(EventReceiver):
    def __init__(self, broker: Broker) -> None:
        super().__init__()
        self.client = client = Client(CallbackAPIVersion.VERSION2, 'receiver', clean_session=False)
        is_subscribed = threading.Event()
        client.on_connect = lambda *_: client.subscribe('mmdefect/events', qos=1)
        client.on_subscribe = lambda *_: is_subscribed.set()
        client.on_message = lambda _, __, message: self.add_event(message.payload)
        client.reconnect_delay_set(1, 1)
        client.connect(HOST, broker.port)
        client.loop_start()
        wait_until(is_subscribed.is_set)

    def publish_change(self, retain: bool = False, **change: object) -> None:
        self.client.publish('mmdefect/coil', json.dumps(change), qos=1, retain=retain)

    def close(self) -> None:
        self.client.disconnect()
        self.client.loop_stop()


class WebhookReceiver(EventReceiver):
    """Responds with `status`, and keeps an event only if that is 200."""

    def __init__(self) -> None:
        super().__init__()
        receiver, self.status, self.request_count = self, 200, 0

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                payload, status = (
                    self.rfile.read(int(self.headers['Content-Length'])),
                    receiver.status,
                )
                receiver.headers, receiver.request_count = self.headers, receiver.request_count + 1
                if status == 200 and payload:
                    receiver.add_event(payload)
                self.send_response_only(status)
                self.end_headers()

        self.server = ThreadingHTTPServer((HOST, 0), Handler)
        self.url = f'http://{HOST}:{self.server.server_port}/events'
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()


class LineProcess:
    """Its line file must set port 0."""

    def __init__(self, line_file: Path) -> None:
        self.line_file, self.log = line_file, line_file.with_suffix('.log')
        self.client = httpx.Client(trust_env=False, timeout=60)
        self.start_process()

    def start_process(self) -> None:
        with self.log.open('w') as log:
            argv = [sys.executable, '-m', 'mmdefect', 'line', self.line_file]
            self.process = subprocess.Popen(argv, stdout=log, stderr=log)

    def kill_process(self) -> None:
        self.process.kill()
        self.process.wait()

    def _find_url(self) -> re.Match | None:
        if self.process.poll() is not None:
            raise RuntimeError(f'The line has stopped:\n{self.log.read_text()}')
        return re.search(r'Running at (\S+) ', self.log.read_text())

    def request_json(self, path: str, body: dict | None = None) -> Any:
        """Wait until the process listens; then GET `path`, or POST `body` to it."""
        url = wait_until(self._find_url)[1] + path
        response = self.client.get(url) if body is None else self.client.post(url, json=body)
        return response.raise_for_status().json()

    def read_megabytes(self) -> float:
        """Return the resident memory. Linux only."""
        status = Path(f'/proc/{self.process.pid}/status').read_text()
        return round(int(re.search(r'VmRSS:\s*(\d+)', status)[1]) / 1024, 1)


def write_line_file(directory: Path, text: str) -> Path:
    """Write a line file with the cameras top and bottom, after the keys and tables in `text`."""
    tables = '[http]\nport = 0\n'
    for camera in ('top', 'bottom'):
        (directory / camera).mkdir(exist_ok=True)
        tables += f"[cameras.{camera}]\ndirectory = '{camera}'\ndelete_frames = true\n"
    (directory / 'line.toml').write_text(f"output_directory = 'records'\n{text}\n{tables}")
    return directory / 'line.toml'
