"""`mmdefect test`."""

from typing import Any

from mmdefect.cli.options import CONFIG_HELP, add_backend_option, add_run_options, parse_fraction


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        'test',
        help='score a checkpoint or a bundle',
        description='Score a model. The flags that it was trained with are the defaults.',
    )
    add_run_options(parser)
    add = parser.add_argument
    add('config', nargs='?', help=f'{CONFIG_HELP}; optional')
    add('checkpoint', help='best.pth or last.pth of a run, or a bundle')
    add('--split', choices=['test', 'val'], help='default: test, or val if there is none')
    add('--work-dir', metavar='DIR', help='for the results (default: beside the model)')
    add('--robustness', action='store_true', help='also under camera faults, such as blur')
    add('--tta', action='store_true', help='test-time augmentation; requires a config')
    add('--show-dir', metavar='DIR', help='save images with ground truth and detections here')
    add(
        '--show-score-thr',
        type=parse_fraction,
        default=0.3,
        metavar='X',
        help='draw detections that score at least this (default: 0.3)',
    )
    add('--out', metavar='FILE.pkl', help="also dump results for MMDetection's analysis tools")
    add_backend_option(parser)
    parser.set_defaults(run=run)


def run(**options: Any) -> None:
    from mmdefect.workflows.test import test

    test(**options)
