"""`mmdefect serve`."""

import os
from typing import Any

from mmdefect.cli.image_options import add_bayer_option, add_camera_checks_option
from mmdefect.cli.options import add_detector_options, make_int_parser, print_pretrained_notice
from mmdefect.cli.parser import make_parser_type


def add_parser(commands: Any) -> None:
    parser = commands.add_parser('serve', help='run the HTTP service and its web page')
    add = parser.add_argument
    add('--host', default='127.0.0.1', metavar='H', help='any but loopback needs MMDEFECT_TOKEN')
    port = make_parser_type(int, 'a port from 0 to 65535', lambda value: 0 <= value <= 65535)
    add('--port', type=port, default=8000, metavar='N', help='default: 8000')
    add('--max-bytes', type=make_int_parser(1), metavar='N', help='per request (default: 64 MiB)')
    add(
        '--max-pixels',
        type=make_int_parser(1),
        metavar='N',
        help='per image, and decoded at once (default: 100 million)',
    )
    add(
        '--max-requests',
        type=make_int_parser(1),
        metavar='N',
        help='concurrent (default: 8 per core)',
    )
    add_detector_options(parser)
    add_bayer_option(parser)
    add_camera_checks_option(parser)
    parser.set_defaults(run=run)


def run(**options: Any) -> None:
    # glibc returns blocks over 32 MiB when they are freed; each thread would retain smaller ones.
    os.environ.setdefault('PILLOW_BLOCK_SIZE', '64m')
    from mmdefect.service.app import Limits
    from mmdefect.service.server import serve

    print_pretrained_notice(options['model'])
    limits = {key: options.pop(key) for key in ('max_bytes', 'max_pixels', 'max_requests')}
    serve(limits=Limits(**{key: value for key, value in limits.items() if value}), **options)
