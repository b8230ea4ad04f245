"""The line's routes. Only `POST /coil` changes anything."""

import functools
import itertools
from pathlib import Path
from typing import Annotated

import cv2
from fastapi import FastAPI, HTTPException, Query, Request, Response, Security
from fastapi import Path as PathParameter
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from mmdefect import __version__
from mmdefect.inspection.events import EVENT_FILE, read_events
from mmdefect.inspection.result import REPORT_FILES
from mmdefect.io.sources import read_frames
from mmdefect.line.intake import MAX_MESSAGE_BYTES, parse_coil_change
from mmdefect.line.journal import Coil
from mmdefect.line.status import LineStatus
from mmdefect.ops.letterbox import fit_size, resize
from mmdefect.service.access import create_access_check
from mmdefect.service.http_server import render_page_response
from mmdefect.utils.errors import InputError

MAX_PREVIEW_SIDE = 1024
MAX_EVENT_COUNT = 5000  # per response
MAX_INTEGER = 2**62

CoilNumber = Annotated[int, PathParameter(ge=0, le=MAX_INTEGER)]


def create_app(status: LineStatus, token: str | None = None) -> FastAPI:
    # FastAPI's documentation pages would load scripts from the internet.
    app = FastAPI(title='mmdefect line', version=__version__, docs_url=None, redoc_url=None)
    protected: dict = dict(dependencies=[Security(create_access_check(token))])
    journal, detector = status.intake.journal, status.worker.settings.detector

    def require_coil(number: int) -> Coil:
        if not (coil := journal.read_coil(number)):
            raise HTTPException(404, f'There is no coil with the number {number}.')
        return coil

    @functools.lru_cache(len(status.intake.sources))
    def encode_preview(path: Path) -> bytes:
        pixels = next(read_frames(path)).read_pixels(detector.white_level, detector.bayer)
        size = pixels.shape[1], pixels.shape[0]
        pixels = resize(pixels, min(size, fit_size(size, (MAX_PREVIEW_SIDE,) * 2)))
        return cv2.imencode('.jpg', pixels, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()

    @app.post('/coil', **protected)
    async def change_coil(request: Request) -> dict | None:
        """End the running coil, and start the next. The response follows once that is on disk."""
        # A browser lets any web page post a form to loopback, and then names that page.
        origin = request.headers.get('origin')
        if origin and not token and origin.partition('://')[2] != request.headers.get('host'):
            raise HTTPException(403, "Another site's page cannot change the coil.")
        body = b''
        async for chunk in request.stream():
            if len(body := body + chunk) > MAX_MESSAGE_BYTES:
                raise HTTPException(413, f'The body is over {MAX_MESSAGE_BYTES} bytes.')
        try:
            coil = await run_in_threadpool(status.intake.change_coil, parse_coil_change(body))
        except InputError as error:
            raise HTTPException(400, str(error)) from None
        return status.describe_coil(coil) if coil else None

    @app.get('/', include_in_schema=False)
    def get_page() -> Response:
        return render_page_response('line/live.html')

    @app.get('/health')
    async def get_health() -> dict:
        return dict(status='ok')

    @app.get('/state', **protected)
    def get_state() -> dict:
        """Return the running coil, each camera's state, and each output's queue."""
        return status.describe_line()

    @app.get('/cameras/{name}/frame.jpg', **protected)
    def get_latest_frame(name: str) -> Response:
        if not (relative_path := journal.database.read_state(f'latest frame {name}')):
            raise HTTPException(404, 'This camera is unknown, or has delivered no frame.')
        try:
            content = encode_preview(journal.directory / relative_path)
        except InputError:
            raise HTTPException(404, 'The latest frame is unreadable or deleted.') from None
        return Response(content, headers={'Cache-Control': 'no-store'}, media_type='image/jpeg')

    @app.get('/alarms', **protected)
    def get_alarms() -> list[dict]:
        """Return the latest alarms of all coils, newest first."""
        return status.worker.outbox.read_alarms()

    @app.get('/coils', **protected)
    def get_coils(
        before: Annotated[int, Query(ge=0, le=MAX_INTEGER)] = MAX_INTEGER,
        limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    ) -> list[dict]:
        """Return the coils with a number below `before`, newest first."""
        coils = journal.read_coils('number < ? order by number desc limit ?', before, limit)
        return list(map(status.describe_coil, coils))

    @app.get('/coils/{number}/events', **protected)
    def get_events(number: CoilNumber, offset: Annotated[int, Query(ge=0, le=2**40)] = 0) -> dict:
        """Return a coil's events from `offset`, and the offset of the next request."""
        lines = read_events(journal.get_coil_directory(require_coil(number)), offset)
        events = list(itertools.islice(lines, MAX_EVENT_COUNT))
        return dict(events=[x for x, _ in events], offset=offset + sum(x for _, x in events))

    @app.get('/coils/{number}/{name}', **protected)
    def get_coil_file(number: CoilNumber, name: str) -> Response:
        """Return one of a finished coil's report files."""
        coil = require_coil(number)
        path = journal.get_coil_directory(coil) / name
        if not (name in (*REPORT_FILES, EVENT_FILE) and coil.summary and path.is_file()):
            raise HTTPException(404, 'The coil is not finished, or has no such file.')
        return FileResponse(path)

    return app
