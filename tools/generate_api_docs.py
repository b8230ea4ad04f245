"""Write docs/api.md from the docstrings of the public API. Run it from the repository root."""

import inspect
import pkgutil
import re
import textwrap
from annotationlib import Format
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mmdefect

# Public, in addition to `mmdefect.__all__`.
QUALIFIED_NAMES = (
    'mmdefect.data.importer.import_dataset',
    'mmdefect.data.importer.ImportOptions',
    'mmdefect.data.neu_det.download_neu_det',
    'mmdefect.data.synthetic.write_synthetic',
    'mmdefect.workflows.test.test',
    'mmdefect.workflows.score.score_predictions',
    'mmdefect.train',
    'mmdefect.export_bundle',
    'mmdefect.study',
    'mmdefect.explain',
    'mmdefect.load_model',
    'mmdefect.config.retarget',
    'mmdefect.config.find_config',
)
HEADER = """# Python API

<!-- Generated from the docstrings by tools/generate_api_docs.py. Do not edit. -->

Functions return result objects and log to the `mmdefect` logger. To see the messages that the
commands print, call `logging.basicConfig(level=logging.INFO)`. Some examples read `data/neu-det`,
which `mmdefect data download neu-det` creates."""


def get_public_objects() -> dict[str, Any]:
    """Return each public function and class once, under its shortest name."""
    names: dict[Any, str] = {}
    for name in (*(f'mmdefect.{name}' for name in mmdefect.__all__), *QUALIFIED_NAMES):
        module, _, attribute = name.rpartition('.')
        names.setdefault(getattr(pkgutil.resolve_name(module), attribute), name)
    return {name: value for value, name in names.items()}


def format_signature(name: str, value: Any) -> str:
    try:
        signature = inspect.signature(value, annotation_format=Format.STRING)
    except TypeError, ValueError:  # a property or an exception
        return name
    parameters = [x.replace(annotation=x.empty) for x in signature.parameters.values()]
    parameters = [x for x in parameters if x.name != 'self']
    text = f'{name}{inspect.Signature(parameters)}'
    if inspect.isfunction(value) and signature.return_annotation not in (signature.empty, 'None'):
        text += f' -> {signature.return_annotation}'
    return textwrap.fill(text, 96, subsequent_indent='    ')


def format_docstring(value: Any) -> str:
    """Convert Google-style sections to Markdown: a code block for examples, else a list."""

    def format_section(match: re.Match) -> str:
        title, body = match[1], textwrap.dedent(match[2]).strip()
        if title.startswith('Example'):
            return f'```pycon\n{re.sub(r" +# doctest: .*", "", body)}\n```\n\n'
        body = re.sub(r'^([\w*]+(?:, \w+)*):', r'- `\1`:', re.sub(r'\n +', ' ', body), flags=re.M)
        return f'{body}\n\n' if title == 'Args' else f'{title}:\n\n{body}\n\n'

    section = re.compile(r'^(\w+):\n((?:    .*\n|\n)+)', re.M)
    return section.sub(format_section, f'{inspect.getdoc(value)}\n').strip()


def format_object(name: str, value: Any, is_result: bool = False) -> Iterator[str]:
    yield f'## {name}'
    if not is_result:
        yield f'```python\n{format_signature(name.rpartition(".")[2], value)}\n```'
    yield format_docstring(value)
    for key, member in vars(value).items() if inspect.isclass(value) else ():
        is_method = inspect.isfunction(member) or isinstance(member, property)
        if is_method and member.__doc__ and (key == '__call__' or not key.startswith('_')):
            signature = ' '.join(format_signature(key, member).split())
            yield f'**`{signature}`**\n\n{format_docstring(member)}'


def generate_reference() -> str:
    objects, sections = get_public_objects(), [HEADER]
    documented = set(objects.values())
    for name, value in objects.items():
        sections += format_object(name, value)
        annotations = inspect.get_annotations(value, format=Format.FORWARDREF)
        result = annotations.get('return')
        is_own_class = inspect.isclass(result) and result.__module__.startswith('mmdefect.')
        if is_own_class and result not in documented:
            documented.add(result)
            sections += format_object(result.__name__, result, is_result=True)
    return '\n\n'.join(sections) + '\n'


if __name__ == '__main__':
    Path('docs/api.md').write_text(generate_reference(), encoding='utf-8', newline='\n')
