"""A study's results as Markdown, CSV, LaTeX and plots."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mmdefect.evaluation.precision import RECALLS
from mmdefect.io.spreadsheet import open_spreadsheet
from mmdefect.studies.comparison import Comparison, FoldScore, compare, compare_paired
from mmdefect.studies.plan import Row
from mmdefect.studies.trials import MAIN_METRICS, Trial
from mmdefect.utils.messages import format_count

# Heading -> metric and format.
DETAILS = {
    'Precision': ('best_f1/precision', '.3f'),
    'Recall': ('best_f1/recall', '.3f'),
    'mAP50, VOC': ('voc/mAP_50', '.3f'),
    'mAP50, Ultralytics 8.3': ('ultralytics/mAP_50', '.3f'),
    'mAP50-95, Ultralytics 8.3': ('ultralytics/mAP', '.3f'),
    'Parameters': ('model/parameters', ',.0f'),
    'GFLOPs': ('model/gflops', '.2f'),
    'FPS': ('speed/fps', '.0f'),
}
CLASS_METRICS = {'AP50': 'coco/{}_AP_50', 'AP50-95': 'coco/{}_precision'}
LATEX = {'\\': r'\textbackslash{}', '~': r'\~{}', '^': r'\^{}', '±': r'$\pm$'}
LATEX |= {x: f'\\{x}' for x in '&%$#_{}'} | {x: f'${x}$' for x in '<>|'} | {'[': '{[}', '*': '{*}'}
SEEDS_NOTE = (
    'Mean ± standard deviation over seeds. Differences are from the first row, with simultaneous '
    '95% intervals. They cover variance between seeds, not between samples of images.'
)
FOLDS_NOTE = (
    'Mean ± standard deviation over runs. Folds differ in difficulty, so compare rows by their '
    'difference, which is from the first row on the folds and seeds that both have. Each 95% '
    'interval covers variance between runs and between samples of images.'
)
CLAIMS_NOTE = (
    " A claim, the paper's difference, is refuted if it lies outside the interval, confirmed if "
    'the interval contains it but not zero, and otherwise undecided.'
)

Trials = Mapping[str, Mapping[int, Trial]]  # by row name and seed
Table = list[list[str]]  # the headings first


@dataclass(frozen=True)
class StudyDescription:
    title: str
    method: str
    rows: Sequence[Row]
    classes: Sequence[str]
    epochs: Mapping[str, int]  # by the name of each row that has a config
    fold_count: int | None


def _compare_trials(trials: Trials, name: str, has_folds: bool) -> list[Comparison | None]:
    key = MAIN_METRICS[name]
    if not has_folds:
        return compare([[x.metrics[key] for x in row.values()] for row in trials.values()])
    return compare_paired(
        [
            {n: FoldScore(x.metrics[key], x.resampled[name]) for n, x in row.items() if x.resampled}
            for row in trials.values()
        ]
    )


def _count_trials(study: StudyDescription, name: str, seeds: Collection[int]) -> dict[str, Any]:
    """Return the cells that say how much a row was trained, by heading."""
    if not study.fold_count:
        return {'Seeds': len(seeds)}
    fold_count = len({seed % study.fold_count for seed in seeds})
    return {'Folds': fold_count, 'Runs': len(seeds), 'Epochs': study.epochs.get(name)}


def _format_cells(result: Comparison | None) -> list[str]:
    if result is None:
        return ['not run', '', '']
    mean = f'{result.mean:.3f}' + ('' if result.deviation is None else f' ± {result.deviation:.3f}')
    difference = '' if result.difference is None else f'{result.difference:+.3f}'
    return [
        mean,
        difference + ('' if result.margin is None else f' ± {result.margin:.3f}'),
        result.verdict,
    ]


def _drop_empty_columns(table: Table) -> Table:
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    return list(map(list, zip(*columns, strict=True)))


def _to_markdown(table: Table) -> str:
    def escape(cell: str) -> str:
        return re.sub(r'([\\`*_\[\]<>|&~$])', r'\\\1', ' '.join(cell.split()))

    lines = [f'| {" | ".join(map(escape, row))} |' for row in table]
    return '\n'.join([lines[0], '|---' * len(table[0]) + '|', *lines[1:]])


def _to_latex(table: Table) -> str:
    lines = [' & '.join(x.translate(str.maketrans(LATEX)) for x in row) + r' \\' for row in table]
    opening = rf'\begin{{tabular}}{{{"l" * len(table[0])}}}'
    return '\n'.join(
        [opening, r'\hline', lines[0], r'\hline', *lines[1:], r'\hline', r'\end{tabular}']
    )


def _average_seeds(runs: Sequence[Mapping[str, float]], key: str) -> float | None:
    """Return None for a metric that is absent, or undefined for lack of boxes."""
    values = [value for run in runs if (value := run.get(key, -1)) >= 0]
    return float(np.mean(values)) if values else None


def write_tables(stem: Path, study: StudyDescription, trials: Trials) -> str:
    """Write STEM.md, .csv, .tex and the plots, and return the Markdown."""
    rows, classes, has_folds = study.rows, study.classes, bool(study.fold_count)
    compared = {name: _compare_trials(trials, name, has_folds) for name in MAIN_METRICS}
    has_claims = has_folds and bool(rows[0].paper)
    # The tables of means, by their first heading: the heading, metric and format of each column.
    columns = {'Model': [(heading, *column) for heading, column in DETAILS.items()]} | {
        f'{name} by class': [(x, key.format(x), '.3f') for x in classes]
        for name, key in CLASS_METRICS.items()
    }
    tables = {name: [[name, *(x[0] for x in group)]] for name, group in columns.items()}
    parts = ('', ' difference', ' verdict', ' in the paper', ' claim')
    count_names = list(_count_trials(study, '', ()))
    main: Table = [['Model', *count_names, *(name + x for name in MAIN_METRICS for x in parts)]]
    fields = (*Comparison._fields, 'verdict', 'paper', *['claim'] * has_folds)
    header = ['model', *map(str.lower, count_names)]
    header += [*(f'{name} {x}' for name in MAIN_METRICS for x in fields), *DETAILS]
    header += [f'{x} {name}' for name in CLASS_METRICS for x in classes]
    with open_spreadsheet(Path(f'{stem}.csv'), header) as write_row:
        for index, row in enumerate(rows):
            scores = [trial.metrics for trial in trials[row.name].values()]
            values = [row.name, *_count_trials(study, row.name, trials[row.name]).values()]
            texts = ['' if value is None else str(value) for value in values]
            for metric_index, column in enumerate(compared.values()):
                result, paper = column[index], row.paper[metric_index] if row.paper else None
                claim = ''
                if has_folds and index and paper is not None and rows[0].paper:
                    published = paper - rows[0].paper[metric_index]
                    claim = result.judge_claim(published) if result else 'undecided'
                texts += [*_format_cells(result), '' if paper is None else f'{paper:.3f}', claim]
                values += [*result, result.verdict, paper] if result else [*[None] * 5, paper]
                values += [claim] * has_folds
            main.append(texts)
            for name, group in columns.items():
                means = [(_average_seeds(scores, key), spec) for _, key, spec in group]
                cells = ('' if mean is None else format(mean, spec) for mean, spec in means)
                tables[name].append([row.name, *cells])
                values += [mean for mean, _ in means]
            write_row(values)
    shown = [x for x in map(_drop_empty_columns, [main, *tables.values()]) if len(x[0]) > 1]
    first, *others = map(_to_markdown, shown)
    note = FOLDS_NOTE + CLAIMS_NOTE * has_claims if has_folds else SEEDS_NOTE
    page = '\n\n'.join([f'# {study.title}', study.method, first, note, *others]) + '\n'
    Path(f'{stem}.md').write_text(page, encoding='utf-8')
    Path(f'{stem}.tex').write_text('\n\n'.join(map(_to_latex, shown)) + '\n', 'utf-8')
    _plot_differences(Path(f'{stem}.png'), study.title, rows, compared)
    curves = {
        name: [x.pr_curve for x in row.values() if x.pr_curve] for name, row in trials.items()
    }
    _plot_pr_curves(stem, study.title, curves, 'run' if has_folds else 'seed')
    return page


def _plot_differences(
    path: Path, title: str, rows: Sequence[Row], compared: Mapping[str, list]
) -> None:
    figure = Figure(figsize=(10, 1.8 + 0.4 * len(rows)), layout='constrained')
    figure.suptitle(title, parse_math=False)
    panels = figure.subplots(1, len(compared), sharey=True)
    for column, (axes, (name, results)) in enumerate(zip(panels, compared.items(), strict=True)):
        axes.axvline(0, color='grey')
        for index, (row, result) in enumerate(zip(rows, results, strict=True)):
            if result and result.difference is not None:
                axes.errorbar(result.difference, index, xerr=result.margin, fmt='oC0', capsize=3)
            if index and row.paper and rows[0].paper:
                axes.plot(row.paper[column] - rows[0].paper[column], index, 'xC1')
        paper = ', ✕ the paper' if rows[0].paper else ''
        axes.set(xlabel=f'{name} minus the first row\n● measured, with its interval{paper}')
        axes.grid(axis='x', alpha=0.3)
    panels[0].set_yticks(range(len(rows)), [row.name for row in rows], parse_math=False)
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    figure.savefig(path, dpi=110)


def _plot_pr_curves(stem: Path, title: str, curves: Mapping[str, Sequence], unit: str) -> None:
    """Overlay each row's mean curve over classes and runs, in STEM_pr.png and .svg."""
    figure = Figure(figsize=(9, 5), layout='constrained')
    axes, names = figure.subplots(), [name for name in curves if curves[name]]
    lines = [
        axes.plot(RECALLS, np.mean(curves[name], 0), ('-', '--', ':')[index // 10 % 3])[0]
        for index, name in enumerate(names)
    ]
    axes.set(xlabel='Recall', ylabel='Precision at IoU 0.5', xlim=(0, 1), ylim=(0, 1.01))
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    labels = [f'{name} ({format_count(len(curves[name]), unit)})' for name in names]
    for text in figure.legend(lines, labels, loc='outside right upper').get_texts():
        text.set_parse_math(False)
    for path in (Path(f'{stem}_pr.png'), Path(f'{stem}_pr.svg')):
        figure.savefig(path, dpi=110) if names else path.unlink(missing_ok=True)
