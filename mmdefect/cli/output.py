"""Print the library's log records and errors, with parameter names rewritten as flags."""

import argparse
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

PARAMETER = re.compile(r'`(\w+)(?:=([^`]+))?`')


def rewrite_parameters(message: str, parser: argparse.ArgumentParser) -> str:
    """Rewrite `white_level` as --white-level, `tile=0` as --tile 0 and `draw=True` as --draw.

    A parameter matches a flag's name or `dest`; `output_directory` also matches --out.
    Parameters for which `parser` has no flag stay as they are.
    """
    flags = {}
    for action in parser._actions:
        for flag in action.option_strings[:1]:
            flags[action.dest] = flags[flag.lstrip('-').replace('-', '_')] = flag
    if 'out' in flags:
        flags.setdefault('output_directory', flags['out'])

    def format_flag(match: re.Match) -> str:
        name, value = match.groups()
        if name not in flags:
            return match[0]
        if value == 'False':
            return flags[name].replace('--', '--no-')
        return flags[name] if value in (None, 'True') else f'{flags[name]} {value.strip("'")}'

    return PARAMETER.sub(format_flag, message)


class ConsoleHandler(logging.Handler):
    """Print INFO records to stdout and warnings to stderr, above any progress bar."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        super().__init__()
        self.parser = parser

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        message = rewrite_parameters(record.getMessage(), self.parser)
        if record.levelno < logging.WARNING:
            tqdm.write(message, sys.stdout)
        else:
            tqdm.write(f'{record.levelname.lower()}: {message}', sys.stderr)


@contextmanager
def print_log_records(parser: argparse.ArgumentParser) -> Iterator[None]:
    """Attach a `ConsoleHandler` to the `mmdefect` logger while a command runs."""
    logger, handler = logging.getLogger('mmdefect'), ConsoleHandler(parser)
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # a root handler that a dependency adds would repeat every record
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
