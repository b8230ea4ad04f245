"""The service's routes."""

import asyncio
import base64
import copy
import hashlib
import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Annotated

import cv2
import numpy as np
from fastapi import FastAPI, HTTPException, Query, Request, Response, Security
from fastapi.responses import JSONResponse
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from mmdefect import __version__
from mmdefect.inference.detector import Detector
from mmdefect.io.images import IMAGE_SUFFIXES, InMemoryFile, read_image_size
from mmdefect.ops.letterbox import resize
from mmdefect.service.access import create_access_check
from mmdefect.service.http_server import render_page_response
from mmdefect.service.pixel_budget import PixelBudget
from mmdefect.service.schemas import ERROR_DESCRIPTIONS, IMAGE_BODY, ErrorResponse, PredictResponse
from mmdefect.service.uploads import read_upload
from mmdefect.utils import pretrained
from mmdefect.utils.errors import InputError, TooLargeError
from mmdefect.utils.parallel import get_cpu_count

MIN_PAGE_THRESHOLD = 0.05
MAX_PREVIEW_PIXELS = 2**24
LATENCY_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


@dataclass(frozen=True)
class Limits:
    max_bytes: int = 64 * 2**20
    max_pixels: int = 100_000_000  # of one image, and of all that are decoded at once
    max_requests: int = field(default_factory=lambda: 8 * get_cpu_count())  # concurrent


def describe_model(detector: Detector, name: str, limits: Limits) -> dict:
    thresholds = (round(value, 6) for value in detector.thresholds.tolist())
    model = dict(
        name=name,
        description=detector.description,
        classes=detector.classes,
        thresholds=dict(zip(detector.classes, thresholds, strict=True)),
        framing=asdict(detector.framing),
        training_tile=detector.framer.training_tile,
        backend=detector.backend.description,
        sha256=detector.manifest.sha256,
        limits=asdict(limits),
    )
    settings = model, asdict(detector.manifest), detector.bayer, detector.camera_checks
    return model | dict(fingerprint=hashlib.sha256(repr(settings).encode()).hexdigest())


def encode_preview(pixels: np.ndarray) -> dict:
    """Return the pixels as a base64 PNG, downscaled only beyond `MAX_PREVIEW_PIXELS`."""
    height, width = pixels.shape[:2]
    if (ratio := math.sqrt(MAX_PREVIEW_PIXELS / (width * height))) < 1:
        pixels = resize(pixels, (math.ceil(width * ratio), math.ceil(height * ratio)))
    png = cv2.imencode('.png', pixels)[1].tobytes()
    return dict(image=base64.b64encode(png).decode(), image_width=pixels.shape[1])


def create_app(
    detector: Detector,
    token: str | None = None,
    limits: Limits | None = None,
    model_name: str = pretrained.NAME,
) -> FastAPI:
    limits = limits or Limits()
    # FastAPI's documentation pages would load scripts from the internet.
    app = FastAPI(title='mmdefect', version=__version__, docs_url=None, redoc_url=None)
    protected: dict = dict(dependencies=[Security(create_access_check(token))])
    # Each thread blocks on one request: enough to fill the back end's queue while others decode.
    pool, in_flight = ThreadPoolExecutor(detector.backend.queue_depth + get_cpu_count()), 0
    budget, model = PixelBudget(limits.max_pixels), describe_model(detector, model_name, limits)
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    shared: dict = dict(registry=registry)
    request_counter = Counter('mmdefect_requests', 'Responses of /predict', ['status'], **shared)
    defect_counter = Counter('mmdefect_defects', 'Defects reported', ['label'], **shared)
    latency = Histogram('mmdefect_predict_seconds', 'Per image', buckets=LATENCY_BUCKETS, **shared)
    Gauge('mmdefect_busy', 'Requests in flight', **shared).set_function(lambda: in_flight)

    def run_detection(
        data: bytes, score_thr: float | None, is_preview: bool, latency_mode: bool
    ) -> Response:
        # A detector holds its latest image's pixels, so each request has its own copy.
        selected = copy.copy(detector) if score_thr is None else detector.with_threshold(score_thr)
        try:
            pixel_count = math.prod(read_image_size(InMemoryFile(data)))
            # An image over the limit is rejected without waiting.
            with budget.reserve_pixels(pixel_count if pixel_count <= limits.max_pixels else 0):
                detections = selected.detect(data, latency_mode, limits.max_pixels)
                width, height = detections.size
                body: dict = dict(detections=detections.to_records(), width=width, height=height)
                if is_preview:
                    body |= dict(encode_preview(detections.source()), model=model)  # type: ignore
                del selected
        except InputError as error:
            status = 413 if isinstance(error, TooLargeError) else 400
            # The traceback's frames hold the pixels, and would outlive the reservation.
            error.__traceback__ = error.__context__ = error.__cause__ = None
            raise HTTPException(status, str(error)) from None
        for name in [] if is_preview else detections.names:
            defect_counter.labels(name).inc()
        return JSONResponse(body)

    async def handle_upload(
        request: Request, score_thr: float | None, is_preview: bool
    ) -> Response:
        nonlocal in_flight
        in_flight, status, start_time = in_flight + 1, 500, time.perf_counter()
        try:
            if in_flight > limits.max_requests:  # before its body is read
                raise HTTPException(503, 'Too many concurrent requests.', {'Retry-After': '1'})
            data = await read_upload(request, limits.max_bytes)
            # A single request uses all CPU cores; concurrent requests use one core each.
            future = pool.submit(run_detection, data, score_thr, is_preview, in_flight == 1)
            response = await asyncio.wrap_future(future)
            if not is_preview:
                latency.observe(time.perf_counter() - start_time)
            status = 200
            return response
        except HTTPException as error:
            status = error.status_code
            raise
        finally:
            in_flight -= 1
            if not is_preview:
                request_counter.labels(status).inc()

    @app.post(
        '/predict',
        response_model=PredictResponse,
        responses={
            code: dict(description=text, model=ErrorResponse)
            for code, text in ERROR_DESCRIPTIONS.items()
        },
        openapi_extra=dict(requestBody=IMAGE_BODY),
        **protected,
    )
    async def predict(
        request: Request, score_thr: Annotated[float | None, Query(ge=0, le=1)] = None
    ) -> Response:
        """Find the defects in one image. `score_thr` replaces the model's own thresholds."""
        return await handle_upload(request, score_thr, is_preview=False)

    @app.post('/preview', include_in_schema=False, **protected)
    async def create_preview(request: Request) -> Response:
        """For the page: also the decoded image, and every detection that its slider can show."""
        score_thr = min(MIN_PAGE_THRESHOLD, float(detector.thresholds.min()))
        return await handle_upload(request, score_thr, is_preview=True)

    @app.get('/health')
    async def get_health() -> dict:
        return dict(status='ok')

    @app.get('/model', **protected)
    async def get_model() -> dict:
        """Return the active model's name, classes, thresholds, tiling and limits."""
        return model

    @app.get('/metrics', **protected)
    async def get_metrics() -> Response:
        """Return the Prometheus metrics."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @app.get('/', include_in_schema=False)
    async def get_page() -> Response:
        values = dict(min_threshold=MIN_PAGE_THRESHOLD, suffixes=sorted(IMAGE_SUFFIXES))
        return render_page_response('service/page.html', **values)

    return app
