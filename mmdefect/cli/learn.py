"""`mmdefect learn`."""

from typing import Any

from mmdefect.cli.image_options import add_bayer_option
from mmdefect.cli.options import add_output_option, make_int_parser, parse_fraction, parse_positive


def add_parser(commands: Any) -> None:
    parser = commands.add_parser('learn', help='make a bundle from good images, without labels')
    add = parser.add_argument
    add('inputs', nargs='+', metavar='GOOD_IMAGES', help='images, videos, directories or globs')
    add_output_option(parser, 'the bundle to create')
    add('--overwrite', action='store_true', help='replace the bundle in that directory')
    add('--model', metavar='BUNDLE', help='a detector to include; its defects keep their classes')
    add('--minutes', type=parse_positive, default=4.0, metavar='N', help='time limit (default: 4)')
    add(
        '--false-alarm-rate',
        type=parse_fraction,
        default=0.005,
        metavar='X',
        help='the fraction of good images that may be flagged (default: 0.005)',
    )
    add(
        '--tile',
        type=make_int_parser(0),
        metavar='N',
        help='tiles of N source pixels; 0 for none (default: by the image size)',
    )
    add('--white-level', type=make_int_parser(1), metavar='N', help='white in 16-bit images')
    add_bayer_option(parser)
    parser.set_defaults(run=run)


def run(**options: Any) -> None:
    from mmdefect.workflows.learn import learn

    learn(**options)
