"""`mmdefect doctor`."""

import platform
import sys
from typing import Any

from mmdefect import __version__
from mmdefect.utils.errors import RunError


def add_parser(commands: Any) -> None:
    commands.add_parser('doctor', help='check the installation').set_defaults(run=run)


def run() -> None:
    from mmdefect.doctor import check_installation, find_conflicts

    print(f'mmdefect {__version__}, Python {platform.python_version()}, {sys.executable}')
    for names in find_conflicts():
        print(f'warning: {" and ".join(names)} overwrite each other. Keep one, and reinstall it.')
    results = check_installation()
    for result in results:
        print(f'{result.status:8}{result.commands}: {result.detail}'.removesuffix(': '))
        if result.fix:
            print(f'{"":8}{result.fix}')
    if broken_count := sum(result.status == 'BROKEN' for result in results):
        raise RunError(f'{broken_count} of {len(results)} checks failed.')
