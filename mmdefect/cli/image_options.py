"""The flags that describe a camera's raw images."""

import argparse


def add_bayer_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--bayer',
        metavar='PATTERN',
        help='demosaic raw colour images: rggb, bggr, grbg or gbrg; none reads them as grey',
    )


def add_camera_checks_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--no-camera-checks',
        dest='camera_checks',
        action='store_false',
        help='trust every readable image, even if it is dark, blank or defocused',
    )
