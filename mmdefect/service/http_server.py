"""The HTTP server of `serve` and `line`, and the response that holds a page."""

import asyncio
import socket
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import uvicorn
from fastapi import FastAPI
from fastapi.responses import HTMLResponse

from mmdefect.visualization.pages import render_template

ACCEPT_RETRY_SECONDS = 0.001


async def accept_with_retry[Result](
    accept: Callable[[socket.socket], Awaitable[Result]], listener: socket.socket
) -> Result:
    """Skip each client that resets before it is accepted, which gives many different errors."""
    while True:
        try:
            return await accept(listener)
        except OSError:
            if listener.fileno() < 0:
                raise
        await asyncio.sleep(ACCEPT_RETRY_SECONDS)


if sys.platform == 'win32':
    # The default loop closes its listening socket after one such reset (CPython's gh-93821), and
    # the selector loop fails beyond 512 sockets.
    class RetryingProactor(asyncio.IocpProactor):
        def accept(self, listener: socket.socket) -> asyncio.Future:
            return asyncio.ensure_future(accept_with_retry(super().accept, listener))

    def _log_loop_error(loop: asyncio.AbstractEventLoop, context: dict) -> None:
        """Omit the traceback that the proactor's own task logs for each skipped client."""
        if 'accept_coro' not in repr(context.get('future')):
            loop.default_exception_handler(context)

    def create_windows_loop() -> asyncio.AbstractEventLoop:
        loop = asyncio.ProactorEventLoop(RetryingProactor())
        loop.set_exception_handler(_log_loop_error)
        return loop


def create_http_server(app: FastAPI, **options: Any) -> uvicorn.Server:
    """`options` are for `uvicorn.Config`."""
    loop = f'{__name__}:create_windows_loop' if sys.platform == 'win32' else 'auto'
    # Uvicorn's default `log_config` would close every log handler of the process.
    options |= dict(log_config=None, log_level='warning', access_log=False)
    return uvicorn.Server(uvicorn.Config(app, loop=loop, ws='none', **options))


def render_page_response(template: str, **values: Any) -> HTMLResponse:
    page = ''.join(render_template(template, is_served=True, **values))
    return HTMLResponse(
        page, headers={'Cache-Control': 'no-store', 'X-Frame-Options': 'SAMEORIGIN'}
    )
