"""Who may connect to an HTTP server: loopback clients, or those with the bearer token."""

import ipaddress
import os
import re
import secrets
import socket
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import HTTPException, Request, Security
from fastapi.security import HTTPBearer

from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import describe_error

TOKEN_VARIABLE = 'MMDEFECT_TOKEN'
MIN_TOKEN_LENGTH = 16
HOST_HEADER = re.compile(r'(?P<name>[^:]+|\[.+\])(:\d+)?')


def is_loopback(host: str | None) -> bool:
    try:
        return host == 'localhost' or ipaddress.ip_address(host or '').is_loopback
    except ValueError:
        return False


def create_access_check(token: str | None) -> Callable:
    async def require_loopback_name(request: Request) -> None:
        # Prevents DNS rebinding: a remote page can resolve its own host name to this machine.
        # `request.url` would substitute the server's own address for an invalid header.
        match = HOST_HEADER.fullmatch(request.headers.get('host', '').lower())
        if not (match and is_loopback(match['name'].strip('[]'))):
            raise HTTPException(403, 'Without a token, the service accepts only localhost.')

    async def require_token(bearer: Annotated[Any, Security(HTTPBearer(auto_error=False))]) -> None:
        actual = bearer.credentials if bearer else ''
        if not secrets.compare_digest(actual.encode(), str(token).encode()):
            challenge = {'WWW-Authenticate': 'Bearer'}
            raise HTTPException(401, 'Send the header "Authorization: Bearer TOKEN".', challenge)

    return require_token if token else require_loopback_name


def read_token(host: str) -> str | None:
    """Return the token from the environment. A non-loopback `host` requires one."""
    token = os.environ.get(TOKEN_VARIABLE, '').strip()
    is_strong = len(token) >= MIN_TOKEN_LENGTH and token.isascii()
    if (token or not is_loopback(host)) and not is_strong:
        raise InputError(
            f'To listen on {host or "every address"}, set {TOKEN_VARIABLE} to a secret of at least '
            f'{MIN_TOKEN_LENGTH} ASCII characters. Clients send it as a bearer token.'
        )
    return token or None


def create_listener(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ':' in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise InputError(
            f'Cannot listen on {host}, port {port}: {describe_error(error)}'
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def format_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f'http://[{host}]:{port}' if ':' in host else f'http://{host}:{port}'
