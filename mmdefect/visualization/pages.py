"""Offline HTML pages: single files with embedded images and escaped text."""

import base64
import functools
import hashlib
import html
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2

from mmdefect.utils.files import atomic_write
from mmdefect.utils.messages import format_count
from mmdefect.visualization.draw import PALETTE

PACKAGE_DIRECTORY = Path(__file__).parents[1]


def get_css_colour(label: int) -> str:
    return '#{2:02x}{1:02x}{0:02x}'.format(*PALETTE[label % len(PALETTE)])


def _format_rectangle(xyxy: Sequence[float]) -> str:
    left, top, right, bottom = xyxy
    return f'x="{left:.1f}" y="{top:.1f}" width="{right - left:.1f}" height="{bottom - top:.1f}"'


def _load_scripts(*paths: str) -> tuple[str, str]:
    """Return the scripts as one module, and the hash that lets only that module run."""
    script = '\n'.join((PACKAGE_DIRECTORY / path).read_text('utf-8') for path in paths)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return script, f'sha256-{digest}'


@functools.cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PACKAGE_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        extensions=['jinja2.ext.do'],
    )
    environment.filters['number'] = lambda value, digits=0: f'{value:,.{digits}f}'
    environment.filters['counted'] = format_count
    environment.globals.update(
        get_css_colour=get_css_colour,
        get_css_palette=lambda: list(map(get_css_colour, range(len(PALETTE)))),
        format_rectangle=_format_rectangle,
        load_scripts=_load_scripts,
    )
    return environment


def render_template(template: str, **values: Any) -> Iterator[str]:
    """Render a template, named by its path within the package."""
    return _get_environment().get_template(template).generate(embedded_ids=set(), **values)


def write_page(path: Path, template: str, **values: Any) -> None:
    with atomic_write(path) as file:
        file.writelines(x.encode(errors='replace') for x in render_template(template, **values))


def format_iframe(path: Path) -> str:
    """Return a page as HTML for Jupyter. The iframe isolates it from the notebook."""
    style = 'width: 100%; height: 40em; border: 0; background: white'
    page = html.escape(path.read_text('utf-8'))
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
