"""The flags that several commands share."""

import argparse
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmdefect.cli.parser import make_parser_type
from mmdefect.utils import pretrained

CONFIG_HELP = "a config file, or a packaged config's name such as steel_quick"


class ConfigOptions(argparse.Action):
    """MMEngine's `DictAction`, imported only when the flag is used."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        from mmengine.config import DictAction

        try:
            DictAction(self.option_strings, self.dest)(parser, namespace, values)
        except (ValueError, AssertionError) as error:
            raise argparse.ArgumentError(self, 'expected KEY=VALUE pairs') from error


class LocalRank(argparse.Action):
    """`torch.distributed.launch` passes as a flag what MMEngine reads from the environment."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        os.environ.setdefault('LOCAL_RANK', values)


def make_int_parser(minimum: int) -> Callable[[str], int]:
    return make_parser_type(
        int, f'a whole number of at least {minimum}', lambda value: value >= minimum
    )


parse_fraction = make_parser_type(
    float, 'a number from 0 to 1, such as 0.25', lambda value: 0 <= value <= 1
)
parse_positive = make_parser_type(
    float, 'a number above 0, such as 1.5', lambda value: 0 < value < math.inf
)


def add_tiling_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group('large frames (default: as in training)').add_argument
    add('--tile', type=make_int_parser(0), metavar='N', help='tiles of N source pixels; 0 for none')
    add('--overlap', type=parse_fraction, metavar='X', help='of neighbouring tiles (default: 0.2)')
    add(
        '--whole-frame',
        action=argparse.BooleanOptionalAction,
        help='also detect in the whole frame, for defects larger than a tile',
    )


def add_output_option(parser: argparse.ArgumentParser, help_text: str) -> None:
    parser.add_argument(
        '--out', dest='output_directory', type=Path, required=True, metavar='DIR', help=help_text
    )


def add_backend_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--backend', choices=['openvino', 'onnxruntime'], help='for a bundle (default: openvino)'
    )


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--device', default='auto', metavar='D', help='auto (default), cpu, cuda or cuda:N'
    )


def add_detector_options(parser: argparse.ArgumentParser, needs_model: bool = False) -> None:
    """The arguments of `Detector`."""
    add = parser.add_argument
    names = ', '.join(pretrained.NAMES) + ('' if needs_model else ' (default)')
    add(
        '--model',
        required=needs_model,
        metavar='MODEL',
        help=f'a bundle, a checkpoint, or the pretrained {names}',
    )
    add(
        '--score-thr',
        type=parse_fraction,
        metavar='X',
        help="instead of the model's own thresholds",
    )
    add(
        '--white-level',
        type=make_int_parser(1),
        metavar='N',
        help='the value of white in 16-bit images',
    )
    add('--no-screen', dest='screen', action='store_false', help='run the network on every tile')
    add_backend_option(parser)
    add_device_option(parser)
    add_tiling_options(parser)


def print_pretrained_notice(model: str | None) -> None:
    if model is None:
        print(pretrained.NOTICE, file=sys.stderr)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('--data', metavar='DIR', help='a dataset created by `mmdefect data`')
    add('--img-size', type=int, metavar='N', help='input side in pixels, a multiple of 32')
    add('--batch-size', type=int, metavar='N', help='images per batch and process')
    add_device_option(parser)
    add_tiling_options(parser)
    add(
        '--cfg-options',
        nargs='+',
        action=ConfigOptions,
        metavar='KEY=VALUE',
        help='override config entries, as in MMDetection',
    )
    add(
        '--launcher',
        choices=['none', 'pytorch', 'slurm', 'mpi'],
        default='none',
        help='how several processes were started',
    )
    add(
        '--local-rank',
        '--local_rank',
        action=LocalRank,
        default=argparse.SUPPRESS,
        help=argparse.SUPPRESS,
    )
