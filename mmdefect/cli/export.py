"""`mmdefect export`."""

from pathlib import Path
from typing import Any

from mmdefect.cli.options import add_tiling_options, parse_fraction


def add_parser(commands: Any) -> None:
    parser = commands.add_parser('export', help='make a bundle that runs without PyTorch')
    add = parser.add_argument
    add('checkpoint', type=Path, help='best.pth of a run')
    add('--out', type=Path, required=True, metavar='BUNDLE', help='the directory to create')
    add('--overwrite', action='store_true', help='replace the bundle in that directory')
    add('--data', type=Path, metavar='DIR', help='a dataset, to calibrate and validate on')
    add_precision = parser.add_mutually_exclusive_group().add_argument
    precision = dict(dest='precision', action='store_const', default='auto')
    add_precision('--int8', **precision, const='int8', help='the fastest; requires --data')
    add_precision('--float32', **precision, const='float32', help='never compute in 16 bits')
    add(
        '--tolerance',
        type=parse_fraction,
        default=0.01,
        metavar='X',
        help='the validation mAP50 that INT8 may lose; a class, five times that (default: 0.01)',
    )
    add('--img-size', type=int, metavar='N', help='input side (default: as trained)')
    add('--config', metavar='CONFIG', help='build the network from this, for custom modules')
    add_tiling_options(parser)
    parser.set_defaults(run=run)


def run(out: Path, **options: Any) -> None:
    from mmdefect.evaluation.table import format_notes
    from mmdefect.export.exporter import export
    from mmdefect.utils.memory import retain_freed_memory

    retain_freed_memory()
    result = export(output_directory=out, **options)
    print(
        f'\n{result.backend_description}, {result.manifest.framing}:', *format_notes(result.latency)
    )
    print(f'Wrote the bundle {result.directory}')
