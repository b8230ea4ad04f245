"""`mmdefect compare`."""

import argparse
from pathlib import Path
from typing import Any

from mmdefect.cli.options import add_backend_option, add_device_option, parse_fraction

EXIT_REJECTED = 4  # as in `inspect`


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        'compare',
        help='compare new models with an old one',
        description=f'The exit status is 0 if every new model passes, and else {EXIT_REJECTED}.',
    )
    add = parser.add_argument
    add('old', metavar='OLD', help='the bundle or checkpoint in use')
    add('new', nargs='+', metavar='NEW', help='its candidate replacements')
    add('--data', type=Path, required=True, metavar='DIR', help='the dataset to score them on')
    add('--split', choices=['test', 'val'], help='default: test, or val if there is none')
    add(
        '--max-drop',
        type=parse_fraction,
        default=argparse.SUPPRESS,
        metavar='X',
        help="that mAP50, a class's AP50 or recall may have (default: 0.02)",
    )
    add(
        '--out',
        dest='output_directory',
        default=argparse.SUPPRESS,
        metavar='DIR',
        help='for the report (default: work_dirs/compare)',
    )
    add_backend_option(parser)
    add_device_option(parser)
    parser.set_defaults(run=run)


def run(**options: Any) -> int:
    from mmdefect.workflows.compare import compare_models

    return 0 if compare_models(**options).passed else EXIT_REJECTED
