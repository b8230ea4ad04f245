"""What the scripts in tools/analysis_tools share."""

from pathlib import Path
from typing import Any

from mmdefect.cli.options import CONFIG_HELP, ConfigOptions
from mmdefect.cli.parser import Parser
from mmdefect.config import retarget
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import atomic_write


def create_config_parser(description: str | None) -> Parser:
    """Return a parser for the arguments of `load_scoped_config`."""
    parser = Parser(description=description)
    add = parser.add_argument
    add('config', help=CONFIG_HELP)
    add('--data', metavar='DIR', help='a dataset created by `mmdefect data`')
    add('--img-size', type=int, metavar='N', help='input side in pixels, a multiple of 32')
    add('--cfg-options', nargs='+', action=ConfigOptions, metavar='KEY=VALUE', help='overrides')
    return parser


def load_scoped_config(
    config: str, data: str | None, img_size: int | None, cfg_options: dict | None
) -> Any:
    """Load a config and make its scope the default, as building a runner would."""
    from mmengine.registry import init_default_scope

    from mmdefect.engine.config_loading import load_config

    cfg = load_config(config, cfg_options)
    retarget(cfg, data_root=data, img_scale=img_size)
    init_default_scope(cfg.get('default_scope', 'mmdet'))
    return cfg


def has_display() -> bool:
    from matplotlib import pyplot as plt

    return plt.get_backend().lower() != 'agg'


def show_figure() -> None:
    from matplotlib import pyplot as plt

    if not has_display():
        raise InputError('There is no display to show the figure on. Save it to a file instead.')
    plt.show()


def save_figure(figure: Any, path: Path) -> None:
    file_format = path.suffix[1:].lower() or 'png'
    if file_format not in figure.canvas.get_supported_filetypes():
        raise InputError(f'{path}: a figure must be an image, such as .png, .svg or .pdf.')
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        figure.savefig(file, format=file_format, dpi=150)
    print(f'Wrote {path}')
