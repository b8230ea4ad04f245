"""The `mmdefect` command. Each subcommand imports its heavy libraries only when it runs."""

import os
import sys
import warnings
from collections.abc import Sequence

from mmdefect import __version__
from mmdefect.cli import (
    calibrate,
    compare,
    data,
    doctor,
    explain,
    export,
    info,
    inspect,
    learn,
    line,
    predict,
    score,
    select,
    serve,
    study,
    test,
    train,
)
from mmdefect.cli.output import print_log_records, rewrite_parameters
from mmdefect.cli.parser import EXIT_BAD_INPUT, Parser
from mmdefect.utils.errors import InputError, RunError
from mmdefect.utils.messages import describe_error

EXIT_FAILED, EXIT_INTERRUPTED = 1, 130
PATH_ERROR_MESSAGES = {
    FileNotFoundError: 'no such file or directory',
    FileExistsError: 'is a file, but must be a directory',
    IsADirectoryError: 'is a directory, but must be a file',
    NotADirectoryError: 'part of this path is a file, not a directory',
}
# OpenMP threads busy-wait between operations, which starves training on a shared CPU. GNU's
# runtime spins GOMP_SPINCOUNT times and then sleeps; the others read only the policy.
OPENMP_DEFAULTS = dict(OMP_WAIT_POLICY='PASSIVE', GOMP_SPINCOUNT='10000')
COMMANDS = (
    data, train, learn, test, score, compare, info, study, explain, export, predict, select,
    calibrate, inspect, line, serve, doctor,
)  # fmt: skip


def build_parser() -> Parser:
    parser = Parser('mmdefect', description='Find surface defects on steel.')
    parser.add_argument('--version', action='version', version=__version__)
    commands = parser.add_subparsers(required=True, metavar='COMMAND')
    for command in COMMANDS:
        command.add_parser(commands)
    return parser


def configure_process() -> None:
    """Apply the process-wide settings. OpenMP reads its variables when PyTorch is imported."""
    if not OPENMP_DEFAULTS.keys() & os.environ.keys():  # either would override the user's other
        os.environ.update(OPENMP_DEFAULTS)
    warnings.filterwarnings('ignore', module=r'PIL\.')  # such files raise an InputError anyway
    # A class or file name that the console cannot encode must not abort the command.
    # Windows would write a redirected stream in its ANSI code page, so logs are made UTF-8.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, 'reconfigure'):
            encoding = None if stream.isatty() or 'PYTHONIOENCODING' in os.environ else 'utf-8'
            stream.reconfigure(encoding=encoding, errors='backslashreplace', line_buffering=True)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(build_parser(), argv)


def run_command(parser: Parser, argv: Sequence[str] | None = None) -> int:
    """Call the parsed `run` function with the other arguments, and return the exit status."""
    argv = (sys.argv[1:] if argv is None else argv) or ['--help']
    configure_process()
    try:
        arguments = vars(parser.parse_args(argv))
        parser = arguments.pop('command_parser')
        with print_log_records(parser):
            return arguments.pop('run')(**arguments) or 0
    except BrokenPipeError:  # as after `| head`; Python would flush stdout once more at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_FAILED
    except (InputError, RunError) as error:
        status = EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED
        return _report_error(rewrite_parameters(str(error), parser), status)
    except OSError as error:
        if not error.filename:
            return _report_error(error, EXIT_FAILED)
        cause = PATH_ERROR_MESSAGES.get(type(error))
        status = EXIT_BAD_INPUT if cause else EXIT_FAILED
        return _report_error(f'{error.filename}: {cause or describe_error(error)}.', status)
    except KeyboardInterrupt as interrupt:
        print(f'\n{rewrite_parameters(str(interrupt), parser) or "Interrupted."}', file=sys.stderr)
        return EXIT_INTERRUPTED
    except ModuleNotFoundError as error:
        return _report_error(
            f'this needs the package {error.name}. Training, exporting and checkpoints require the '
            'full install; `mmdefect doctor` says how to add what is missing.',
            EXIT_FAILED,
        )
    except ImportError as error:
        return _report_error(
            f'cannot load a library ({describe_error(error)}). Run `mmdefect doctor`.',
            EXIT_FAILED,
        )


def _report_error(message: object, status: int) -> int:
    print(f'error: {message}', file=sys.stderr)
    return status
