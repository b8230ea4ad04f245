"""`mmdefect line`."""

import contextlib
import signal
from pathlib import Path
from typing import Any

from mmdefect.cli.options import make_int_parser
from mmdefect.cli.parser import make_parser_type
from mmdefect.utils.errors import InputError

# Windows cannot deliver SIGTERM; a service wrapper sends Ctrl-C or Ctrl-Break.
STOP_SIGNAL = getattr(signal, 'SIGBREAK', signal.SIGTERM)


def add_parser(commands: Any) -> None:
    parser = commands.add_parser('line', help='inspect coil after coil on a line, until stopped')
    source = parser.add_mutually_exclusive_group(required=True).add_argument
    source(
        'line_file',
        nargs='?',
        type=Path,
        metavar='LINE.toml',
        help='names the cameras, model, scale, rules and outputs',
    )
    source('--simulate', type=Path, metavar='DIR', help='create a simulated line there, and run it')
    add = parser.add_argument_group('with --simulate').add_argument
    add('--coils', type=make_int_parser(1), metavar='N', help='stop after this many')
    port = make_parser_type(int, 'a port from 0 to 65535', lambda value: 0 <= value <= 65535)
    add('--port', type=port, metavar='N', help='default: 8000')
    parser.set_defaults(run=run)


def run(line_file: Path, simulate: Path | None, coils: int | None, port: int | None) -> None:
    if not simulate and (coils, port) != (None, None):
        raise InputError('--coils and --port need --simulate. A line file has its own port.')
    from mmdefect.line.runner import run_line
    from mmdefect.line.simulation import simulate_line

    previous_handler = signal.signal(STOP_SIGNAL, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt):  # the normal end
            if simulate:
                simulate_line(simulate, coils, 8000 if port is None else port)
            else:
                run_line(line_file)
    finally:
        signal.signal(STOP_SIGNAL, previous_handler)
