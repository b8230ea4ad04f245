"""Format values for log records and error messages."""

import difflib
import os
import re
import shlex
import subprocess
from collections.abc import Iterable


def format_list(items: Iterable[object], limit: int = 5) -> str:
    """Join the first `limit` items, and count the remainder."""
    names = [str(item) for item in items]
    rest = f' and {len(names) - limit} more' if len(names) > limit else ''
    return ', '.join(names[:limit]) + rest


def format_count(count: int, noun: str) -> str:
    """Pluralize `noun`, as in `1 box` and `2,000 boxes`."""
    suffix = '' if count == 1 else 'es' if noun.endswith(('s', 'x')) else 's'
    return f'{count:,} {noun}{suffix}'


def suggest_name(name: object, known: Iterable[str], default: str) -> str:
    """Suggest the closest match in `known`, or return `default` if none is close."""
    matches = difflib.get_close_matches(str(name), list(known), n=1)
    return f'Did you mean "{matches[0]}"?' if matches else default


def describe_error(error: Exception) -> str:
    """Format an exception as one line, without its type or errno."""
    if callable(details := getattr(error, 'errors', None)):  # Pydantic's ValidationError
        first = details()[0]
        return f'{".".join(map(str, first["loc"]))}: {first["msg"]}'.removeprefix(': ')
    if isinstance(error, KeyError):
        return f'missing key {error}'
    return re.sub(r'\s+', ' ', getattr(error, 'strerror', None) or str(error) or repr(error))


def format_command(*argv: object) -> str:
    """Quote `argv` for the platform's shell."""
    parts = [str(argument) for argument in argv]
    return subprocess.list2cmdline(parts) if os.name == 'nt' else shlex.join(parts)
