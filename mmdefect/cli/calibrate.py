"""`mmdefect calibrate`."""

from pathlib import Path
from typing import Any

from mmdefect.cli.options import add_backend_option, parse_fraction


def add_parser(commands: Any) -> None:
    parser = commands.add_parser('calibrate', help="fit a bundle's threshold for each class")
    add = parser.add_argument
    add('model', type=Path, help='a bundle, in which the thresholds are stored')
    add('--data', type=Path, required=True, metavar='DIR', help='its validation split is used')
    add(
        '--max-escape',
        type=parse_fraction,
        metavar='X',
        help='the fraction of defects that may be missed (default: maximize F1)',
    )
    add(
        '--iou',
        type=parse_fraction,
        default=0.5,
        metavar='X',
        help='that counts as a match (default: 0.5)',
    )
    add_backend_option(parser)
    parser.set_defaults(run=run)


def run(**options: Any) -> None:
    from mmdefect.workflows.calibrate import calibrate

    calibrate(**options)
