"""`mmdefect score`."""

from pathlib import Path
from typing import Any


def add_parser(commands: Any) -> None:
    parser = commands.add_parser('score', help="score any tool's predictions")
    add = parser.add_argument
    add('predictions', type=Path, help='a file of COCO results')
    add('--data', type=Path, required=True, metavar='DIR', help='the dataset that they are for')
    add('--split', choices=['test', 'val'], help='default: test, or val if there is none')
    add('--out', type=Path, metavar='DIR', help='for the report (default: PREDICTIONS-scores)')
    parser.set_defaults(run=run)


def run(**options: Any) -> None:
    from mmdefect.workflows.score import score_predictions

    score_predictions(**options)
