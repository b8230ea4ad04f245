"""Read an image from a request, buffering at most `max_bytes`."""

import asyncio
from collections.abc import AsyncGenerator

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

UPLOAD_TIMEOUT_SECONDS = 30


async def read_upload(request: Request, max_bytes: int) -> bytes:
    """Return the raw body, or the only file of a multipart form."""
    too_large = HTTPException(413, f'The body is over the limit of {max_bytes:,} bytes.')
    if int(request.headers.get('content-length', 0)) > max_bytes:
        raise too_large

    async def read_chunks() -> AsyncGenerator[bytes]:
        received = 0
        async for chunk in request.stream():
            if (received := received + len(chunk)) > max_bytes:
                raise too_large
            yield chunk

    async def read_body() -> bytes:
        if not request.headers.get('content-type', '').lower().startswith('multipart/form-data'):
            return b''.join([chunk async for chunk in read_chunks()])
        form = await MultiPartParser(
            request.headers, read_chunks(), max_files=1, max_fields=16
        ).parse()
        try:
            files = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
            return await files[0].read() if files else b''
        finally:
            await form.close()

    try:
        data = await asyncio.wait_for(read_body(), UPLOAD_TIMEOUT_SECONDS)
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(
            408, f'The upload timed out after {UPLOAD_TIMEOUT_SECONDS} s.'
        ) from error
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f'Cannot read the form, which takes one file: {error}') from error
    if not data:
        raise HTTPException(400, 'No image. Send it as the body, or as the one file of a form.')
    return data
