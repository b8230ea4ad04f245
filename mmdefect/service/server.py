"""Run the HTTP service."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from mmdefect.inference.bundle import resolve_model_path
from mmdefect.inference.detector import Detector
from mmdefect.service.access import create_listener, format_url, read_token
from mmdefect.service.app import Limits, create_app
from mmdefect.service.http_server import create_http_server
from mmdefect.utils import pretrained

logger = logging.getLogger(__name__)


def serve(
    host: str = '127.0.0.1',
    port: int = 8000,
    limits: Limits | None = None,
    camera_checks: bool = True,
    **detector_options: Any,
) -> None:
    """Serve HTTP requests until SIGTERM or Ctrl-C, then finish the accepted ones.

    `camera_checks` and `detector_options` are as for `Detector`.
    A non-loopback `host` needs MMDEFECT_TOKEN.

    Example:
        >>> import mmdefect
        >>> mmdefect.serve(port=8000, score_thr=0.4)  # doctest: +SKIP
    """
    token = read_token(host)
    detector = Detector(camera_checks=camera_checks, **detector_options)
    for latency_mode in (True, False):  # compile the network before the first request
        blank = np.zeros((*detector.framing.input_size[::-1], 3), np.uint8)
        detector.backend.submit(blank, latency_mode)()
    listener = create_listener(host, port)
    model = resolve_model_path(Path(detector_options.get('model') or pretrained.NAME))
    app = create_app(detector, token, limits, model.resolve().name)
    logger.info(f'Serving at {format_url(listener)} ({detector.description})')
    create_http_server(app).run([listener])
