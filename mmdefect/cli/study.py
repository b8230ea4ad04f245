"""`mmdefect study`."""

import argparse
from pathlib import Path
from typing import Any

from mmdefect.cli.options import ConfigOptions, add_device_option, make_int_parser
from mmdefect.cli.parser import make_parser_type
from mmdefect.utils.errors import RunError
from mmdefect.utils.messages import format_list


def parse_named_file(text: str) -> tuple[str, Path]:
    name, path = text.split('=', 1)
    return name, Path(path)


def parse_shard(text: str) -> tuple[int, int]:
    position, count = map(int, text.split('/'))
    return position - 1, count


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        'study', help='compare configs over seeds or folds', argument_default=argparse.SUPPRESS
    )
    add = parser.add_argument
    add('configs', nargs='+', metavar='STUDY', help='a study, or configs with the baseline first')
    add(
        '--seeds',
        type=make_int_parser(1),
        metavar='N',
        help='per row (default: 3; with --folds, 1)',
    )
    add('--folds', type=make_int_parser(2), metavar='K', help='cross-validate, in paired runs')
    add('--first-folds', type=make_int_parser(1), metavar='N', help='train on only these folds')
    add('--export-folds', type=Path, metavar='DIR', help='only write each fold as a dataset')
    add('--data', type=Path, metavar='DIR', help='a dataset made by `mmdefect data`')
    for flag in ('--epochs', '--img-size', '--batch-size'):
        add(flag, type=int, metavar='N', help='for every row')
    options: dict[str, Any] = dict(nargs='+', action=ConfigOptions)
    add('--cfg-options', **options, metavar='KEY=VALUE', help='config entries for every row')
    add('--grid', **options, metavar='KEY=A,B', help='a row for each combination of these values')
    add('--load-from', metavar='CHECKPOINT', help='initial weights for every row')
    add(
        '--recipe',
        metavar='CONFIG',
        help='take all settings except the network from this',
    )
    add(
        '--wiring',
        choices=['described', 'reported', 'reported-everywhere'],
        help="of YOLO11's head; `reported` changes the rows whose backbone ends in attention",
    )
    add('--split', choices=['test', 'val'], help='to tabulate; choose on val (default: test)')
    add('--only', action='append', metavar='ROW', help='train only this row; may be repeated')
    add(
        '--predictions',
        action='append',
        type=make_parser_type(parse_named_file, 'ROW=FILE'),
        metavar='ROW=FILE',
        help="another tool's COCO results, as one run of a row; may be repeated",
    )
    shard = make_parser_type(parse_shard, 'from 1/N to N/N', lambda value: 0 <= value[0] < value[1])
    add(
        '--shard',
        type=shard,
        metavar='I/N',
        help='of the runs (default: by Slurm job array)',
    )
    add('--out', type=Path, metavar='DIR', help='for the tables (default: work_dirs/studies)')
    add(
        '--work-dir',
        type=Path,
        metavar='DIR',
        help='for the runs (default: work_dirs/studies/runs)',
    )
    add('--jobs', type=make_int_parser(1), metavar='N', help='concurrent runs (default: 1)')
    add('--dry-run', action='store_true', help='only estimate the time')
    add('--tables-only', action='store_true', help='only tabulate the finished runs')
    add_device_option(parser)
    parser.set_defaults(run=run)


def run(**options: Any) -> None:
    from mmdefect.studies.study import study

    if 'out' in options:
        options['output_directory'] = options.pop('out')
    result = study(**options)
    if result.markdown is None:  # a dry run, or an export
        return
    print(f'\n{result.markdown}\nWrote {result.path_stem}.md, .csv, .tex, .png and .json')
    if result.failures:
        reasons = format_list(f'{name} ({reason})' for name, reason in result.failures.items())
        raise RunError(f'These failed, and are not in the table: {reasons}')
