"""Plot curves or average the iteration time, from MMEngine's vis_data/scalars.json files."""

import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib import pyplot as plt

from mmdefect.cli import run_command
from mmdefect.cli.analysis import save_figure, show_figure
from mmdefect.cli.parser import Parser
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import format_list

STYLES = ('dark', 'darkgrid', 'white', 'whitegrid', 'ticks')


def read_log(path: Path) -> list[dict]:
    """Return the records. Those of validation have no `iter`, and their `step` is the epoch."""
    try:
        records = [json.loads(line) for line in path.read_bytes().splitlines()]
        records = [dict(epoch=record['step']) | record for record in records]
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f'{path} is not a log such as vis_data/scalars.json.') from error
    # As in MMDetection, coco/bbox_mAP is also available as bbox_mAP.
    return [{key.rpartition('/')[2]: x for key, x in record.items()} | record for record in records]


def plot_curves(
    json_logs: list[Path],
    keys: list[str],
    start_epoch: int,
    eval_interval: int | None,
    title: str | None,
    legend: list[str] | None,
    backend: str | None,
    style: str,
    out: Path | None,
) -> None:
    labels = legend or [f'{path} {key}' for path in json_logs for key in keys]
    if len(labels) != len(json_logs) * len(keys):
        raise InputError(f'`legend` needs {len(json_logs) * len(keys)} names, one per log and key.')
    if backend:
        plt.switch_backend(backend)
    series = []
    for path in json_logs:
        records = [record for record in read_log(path) if record['epoch'] >= start_epoch]
        for key in keys:
            series.append([record for record in records if key in record])
            if not series[-1]:
                known = format_list(sorted({name for record in records for name in record}), 20)
                raise InputError(f'{path} has no {key} from epoch {start_epoch}. It has: {known}.')
    x_key = 'iter' if all('iter' in records[0] for records in series) else 'epoch'
    with plt.style.context(f'seaborn-v0_8-{style}'), plt.rc_context({'text.parse_math': False}):
        figure, axes = plt.subplots(layout='constrained')
        for records, key, label in zip(series, keys * len(json_logs), labels, strict=True):
            axes.plot([x[x_key] for x in records], [x[key] for x in records], '.-', label=label)
        axes.set(xlabel=x_key, title=title)
        axes.legend()
        save_figure(figure, out) if out else show_figure()


def print_train_time(json_logs: list[Path], include_outliers: bool) -> None:
    for path in json_logs:
        times = defaultdict(list)
        for record in read_log(path):
            if 'iter' in record:
                times[record['epoch']].append(record['time'])
        if not times:
            raise InputError(f'{path} has no training iterations.')
        start = 0 if include_outliers else 1
        means = {epoch: statistics.fmean(x[start:] or x) for epoch, x in times.items()}
        print(path)
        for name, select in dict(slowest=max, fastest=min).items():
            epoch = select(means, key=means.__getitem__)
            print(f'{name} epoch {epoch}, average time is {means[epoch]:.4f} s/iter')
        print(f'time std over epochs is {statistics.pstdev(means.values()):.4f}')
        print(f'average iter time: {statistics.fmean(means.values()):.4f} s/iter')


if __name__ == '__main__':
    parser = Parser(description=__doc__)
    tasks = parser.add_subparsers(required=True, metavar='TASK')
    plot = tasks.add_parser('plot_curve', help='plot losses or metrics')
    timing = tasks.add_parser('cal_train_time', help='average the time per iteration')
    for task, run in ((plot, plot_curves), (timing, print_train_time)):
        task.add_argument('json_logs', type=Path, nargs='+', help='scalars.json files')
        task.set_defaults(run=run)
    add = plot.add_argument
    add('--keys', nargs='+', default=['bbox_mAP'], help='(default: bbox_mAP)')
    add('--start-epoch', type=int, default=1, help='omit earlier epochs')
    add('--eval-interval', type=int, help='unused, since the log names each epoch')
    add('--title')
    add('--legend', nargs='+', help='one name per log and key')
    add('--backend', help="Matplotlib's backend")
    add('--style', choices=STYLES, default='dark')
    add('--out', type=Path, metavar='FILE', help='save the figure instead of showing it')
    timing.add_argument(
        '--include-outliers', action='store_true', help="include each epoch's first record"
    )
    sys.exit(run_command(parser))
