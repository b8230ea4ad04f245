"""`mmdefect predict`."""

import sys
from pathlib import Path
from typing import Any

from mmdefect.cli.image_options import add_bayer_option, add_camera_checks_option
from mmdefect.cli.options import add_detector_options, add_output_option, print_pretrained_notice

OPENVINO_CONVERTER = 'openvino.tools.ovc'


def add_parser(commands: Any) -> None:
    parser = commands.add_parser('predict', help='find defects in images and videos')
    add = parser.add_argument
    add('inputs', nargs='+', metavar='INPUT', help='images, videos, directories or globs')
    add_output_option(parser, 'for detections.jsonl')
    add('--draw', action='store_true', help='also save each image with its boxes, in drawn/')
    add('--csv', action='store_true', help='also write detections.csv')
    add(
        '--coco',
        nargs='?',
        type=Path,
        const=True,
        default=False,
        metavar='ANNOTATIONS',
        help='also write detections.coco.json, with the ids of this COCO file if one is given',
    )
    add('--labelimg', action='store_true', help='also write images and labels to labelimg/')
    add_detector_options(parser)
    add_bayer_option(parser)
    add_camera_checks_option(parser)
    parser.set_defaults(run=run)


def run(**options: Any) -> None:
    from mmdefect.workflows.predict import predict

    print_pretrained_notice(options['model'])
    # OpenVINO imports its model converter if it can, which is half of its import time.
    sys.modules.setdefault(OPENVINO_CONVERTER, None)  # type: ignore[arg-type]
    try:
        predict(**options, keep_detections=False)
    finally:
        if sys.modules[OPENVINO_CONVERTER] is None:
            del sys.modules[OPENVINO_CONVERTER]
