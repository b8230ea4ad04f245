"""`mmdefect inspect`."""

import argparse
import math
from pathlib import Path
from typing import Any

from mmdefect.cli.image_options import add_bayer_option, add_camera_checks_option
from mmdefect.cli.options import add_detector_options, add_output_option, parse_positive
from mmdefect.utils.errors import InputError

EXIT_CODES = {'pass': 0, 'review': 3, 'reject': 4}


class CameraInputs(argparse.Action):
    """Collect each NAME=INPUT in a dictionary."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        name, _, source = values.partition('=')
        cameras = getattr(namespace, self.dest) or {}
        if not (name and source):
            raise argparse.ArgumentError(self, f'expected NAME=INPUT, got "{values}"')
        if name in cameras:
            raise argparse.ArgumentError(self, f'two cameras are named "{name}"')
        setattr(namespace, self.dest, {**cameras, name: source})


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        'inspect',
        help='inspect a coil from its frames, and give a verdict',
        epilog='The exit status is 0 for pass, 3 for review and 4 for reject.',
    )
    add = parser.add_argument
    add(
        'inputs',
        nargs='*',
        metavar='INPUT',
        help='consecutive frames: files, directories or a video',
    )
    add(
        '--camera',
        dest='cameras',
        action=CameraInputs,
        metavar='NAME=INPUT',
        help='instead of INPUT, once per camera; all share one length and one verdict',
    )
    add('--coil', metavar='ID', help="the coil's name (default: the input's)")
    add_output_option(parser, 'for the report; one per coil')
    add('--rules', type=Path, metavar='FILE.toml', help='default: any defect means review')
    add('--mm-per-pixel', type=parse_positive, metavar='X', help='gives positions in mm and metres')
    add('--mm-per-row', type=parse_positive, metavar='X', help='along the strip, if that differs')
    add(
        '--watch',
        nargs='?',
        type=parse_positive,
        const=math.inf,
        metavar='SECONDS',
        help='watch a directory until a file named END appears, or no frame does for this long',
    )
    add(
        '--min-length',
        type=parse_positive,
        metavar='X',
        help='a shorter coil is incomplete; in metres, or in rows without --mm-per-pixel',
    )
    add(
        '--min-width',
        type=parse_positive,
        metavar='X',
        help='of the strip that each camera must see; in mm, or in pixels without --mm-per-pixel',
    )
    add_bayer_option(parser)
    add_camera_checks_option(parser)
    add('--doubtful', action='store_true', help='write low-confidence frames to doubtful/')
    add_detector_options(parser, needs_model=True)  # a verdict needs an explicit model
    parser.set_defaults(run=run)


def run(inputs: list[str], cameras: dict[str, str] | None, **options: Any) -> int:
    from mmdefect.workflows.inspect import inspect

    if bool(inputs) == bool(cameras):
        raise InputError('Give either INPUT, or --camera NAME=INPUT for every camera.')
    return EXIT_CODES[inspect(cameras or inputs, **options).verdict]
