"""`mmdefect info`."""

import json
from typing import Any


def add_parser(commands: Any) -> None:
    parser = commands.add_parser('info', help='show what a model was trained on, and its scores')
    parser.add_argument(
        'model', metavar='MODEL', help='a bundle, a checkpoint or a pretrained name'
    )
    parser.add_argument('--json', dest='as_json', action='store_true', help='print JSON instead')
    parser.set_defaults(run=run)


def run(model: str, as_json: bool) -> None:
    from mmdefect.workflows.info import read_model_info

    info = read_model_info(model)
    print(json.dumps(info.to_dict(), indent=2) if as_json else info)
