"""`mmdefect train`."""

import time
from typing import Any

from mmdefect.cli.options import CONFIG_HELP, add_run_options, parse_positive


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        'train',
        help='train a detector',
        description='Without a config, the settings are chosen from --data and this machine.',
    )
    add_run_options(parser)
    add = parser.add_argument
    add('config', nargs='?', help=f'{CONFIG_HELP}; optional')
    add(
        '--minutes',
        type=parse_positive,
        metavar='N',
        help='time limit without a config (default: 10)',
    )
    add(
        '--work-dir',
        metavar='DIR',
        help='for checkpoints and logs (default: work_dirs/NAME, after the config or the dataset)',
    )
    add('--epochs', type=int, metavar='N', help='length of the run; the schedule follows')
    add('--seed', type=int, metavar='N', help='for weights, order and augmentation (default: 0)')
    add(
        '--resume',
        nargs='?',
        const=True,
        default=False,
        metavar='CHECKPOINT',
        type=lambda value: value == 'auto' or value,
        help="continue from the work directory's last.pth, with the settings that run began with",
    )
    add(
        '--load-from',
        metavar='CHECKPOINT',
        help='fine-tune an mmdefect, MMYOLO or MMDetection checkpoint, or steel_neu',
    )
    add('--amp', action='store_true', help="mixed precision; mmdefect's models use it anyway")
    add('--auto-scale-lr', action='store_true', help='scale the learning rate by the batch size')
    parser.set_defaults(run=run)


def run(**options: Any) -> None:
    start_time = time.monotonic()  # importing PyTorch counts towards --minutes
    from mmdefect.workflows.train import train

    train(**options, start_time=start_time)
