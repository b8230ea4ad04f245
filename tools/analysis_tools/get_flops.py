"""Count a config's parameters and operations, by the method of `mmdefect test`."""

import sys
from typing import Any

from mmdefect.cli import run_command
from mmdefect.cli.analysis import create_config_parser, load_scoped_config
from mmdefect.config import validate_img_scale
from mmdefect.evaluation.table import format_notes


def print_cost(shape: list[int] | None, num_images: int | None, **options: Any) -> None:
    cfg = load_scoped_config(**options)
    from mmengine.registry import MODELS

    from mmdefect.engine.config_loading import config_errors
    from mmdefect.models.cost import compute_model_cost

    configured = cfg.test_dataloader.dataset.get('img_scale', 640)
    width, height = validate_img_scale((shape[-1], shape[0]) if shape else configured)
    with config_errors(cfg):
        cost = compute_model_cost(MODELS.build(cfg.model), (width, height))
    print(f'Input shape: ({height}, {width})')
    print(*format_notes({f'model/{key}': value for key, value in cost.items()}))
    print(f"MMDetection's script counts multiply-adds: {cost['gflops'] / 2:.2f} G.")


if __name__ == '__main__':
    parser = create_config_parser(__doc__)
    parser.add_argument('--shape', type=int, nargs='+', help='height and width, or one side')
    parser.add_argument('--num-images', type=int, help='unused, since all inputs have one size')
    parser.set_defaults(run=print_cost)
    sys.exit(run_command(parser))
