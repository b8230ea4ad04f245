import socket
import threading
import time

import httpx
import pytest

from mmdefect.service.app import Limits, create_app
from mmdefect.service.http_server import create_http_server
from tests.blobs import create_blob_detector


@pytest.fixture
def serve():
    """Start a real server on loopback, and return a client for it, which can `stop_server`."""
    clients = []

    def start(detector=None, token=None, port=0, name='blobs', **limits):
        app = create_app(detector or create_blob_detector(tile=128), token, Limits(**limits), name)
        listener, server = socket.create_server(('127.0.0.1', port)), create_http_server(app)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        address = f'http://127.0.0.1:{listener.getsockname()[1]}'
        clients.append(client := httpx.Client(base_url=address, trust_env=False))

        def stop_server():
            client.close()
            server.should_exit = True
            thread.join()

        client.stop_server = stop_server
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        return client

    yield start
    for client in clients:
        client.stop_server()
