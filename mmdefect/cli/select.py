"""`mmdefect select`."""

from pathlib import Path
from typing import Any

from mmdefect.cli.image_options import add_bayer_option, add_camera_checks_option
from mmdefect.cli.options import add_detector_options, add_output_option, make_int_parser


def add_parser(commands: Any) -> None:
    parser = commands.add_parser('select', help='pick the unlabelled images most worth labelling')
    add = parser.add_argument
    add('inputs', nargs='+', metavar='INPUT', help='images, videos, directories or globs')
    add('--count', type=make_int_parser(1), required=True, metavar='N', help='of images to pick')
    add_output_option(parser, 'a new directory for the images and their LabelImg files')
    add('--data', type=Path, metavar='DIR', help='a dataset, whose images are not picked')
    add_detector_options(parser, needs_model=True)
    add_bayer_option(parser)
    add_camera_checks_option(parser)
    parser.set_defaults(run=run)


def run(**options: Any) -> None:
    from mmdefect.workflows.select import select_images

    select_images(**options)
