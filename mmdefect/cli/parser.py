"""An argument parser that reports an invalid argument in one line."""

import argparse
import contextlib
import re
from collections.abc import Callable
from typing import Any, NoReturn

from mmdefect.utils.messages import suggest_name

EXIT_BAD_INPUT = 2


class Parser(argparse.ArgumentParser):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.set_defaults(command_parser=self)  # the innermost subparser overrides the others

    def error(self, message: str) -> NoReturn:
        self.exit(EXIT_BAD_INPUT, f'error: {message} (see `{self.prog} --help`)\n')

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Reject an unknown flag in the subparser, which can suggest the closest valid one."""
        namespace, unknown = super().parse_known_args(args, namespace)
        if unknown:
            flags = re.findall(r'--\w[\w-]*', self.format_usage())
            hint = suggest_name(unknown[0].partition('=')[0], flags, '')
            self.error(f'unknown argument {unknown[0]}. {hint}'.removesuffix('. '))
        return namespace, unknown


def make_parser_type(
    convert: Callable[[str], Any], expected: str, is_valid: Callable[[Any], bool] = bool
) -> Callable[[str], Any]:
    """Return an argparse `type` whose error describes the `expected` value."""

    def parse(text: str) -> Any:
        with contextlib.suppress(ValueError):
            if is_valid(value := convert(text)):
                return value
        raise argparse.ArgumentTypeError(f'expected {expected}, got "{text}"')

    return parse
