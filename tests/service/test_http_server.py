import logging
from contextlib import closing

from fastapi import FastAPI

from mmdefect.service.http_server import create_http_server


def test_server_leaves_log_handlers_open(tmp_path):
    with closing(logging.FileHandler(tmp_path / 'user.log', 'w')) as handler:
        create_http_server(FastAPI())
        assert handler.stream is not None
