"""Tabulate the finished runs of the papers' studies, and put their claims into docs/papers.md.

It trains nothing. Runs come from benchmarks/results, and from --work-dir if they are new.
"""

import csv
import re
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from measure import RESULTS, create_parser

from mmdefect.studies.study import study
from mmdefect.studies.trials import MAIN_METRICS

FOLD_COUNT = 5
PSC_RECIPE, SCB_RECIPE = 'psc_yolo_neu_reduced', 'scb_yolo_neu_reduced'
STUDIES = {  # name -> label and recipe
    'psc_table3': ('PSC 3', PSC_RECIPE),
    'psc_table2': ('PSC 2', PSC_RECIPE),
    'psc_table4': ('PSC 4 (PConv)', PSC_RECIPE),
    'psc_table5': ('PSC 5 (CPCA)', PSC_RECIPE),
    'psc_table6': ('PSC 6', PSC_RECIPE),
    'scb_table4': ('S-C-B 4', SCB_RECIPE),
    'scb_table5': ('S-C-B 5', SCB_RECIPE),
    'self_check': ('', PSC_RECIPE),
}
COLOURS = dict(confirmed='#0072b2', refuted='#d55e00', undecided='#777777')
GENERATED = re.compile(r'(?<=<!-- claims -->\n).*?(?=<!-- /claims -->)', re.DOTALL)


def read_claims(directory: Path) -> list[dict]:
    """Return the CSV rows that have a published figure, with their difference from the first."""
    claims: dict[str, dict] = {}  # Table 2 repeats a comparison of Table 3
    for name, (label, _) in STUDIES.items():
        with (directory / f'{name}.csv').open(encoding='utf-8-sig', newline='') as file:
            baseline, *rows = csv.DictReader(file)
        for row in (row for row in rows if row['mAP50 claim']):
            model = row['model'].removeprefix("'")  # which escapes a leading + for spreadsheets
            if row['epochs'] not in ('', baseline['epochs']):
                model += f' ({row["epochs"]} epochs)'
            row |= dict(study=name, label=label, comparison=f'{model} against {baseline["model"]}')
            for metric in MAIN_METRICS:
                key = f'{metric} paper'
                row[f'{metric} published'] = float(row[key]) - float(baseline[key])
            claims.setdefault(row['comparison'], row)
    return list(claims.values())


def format_claims(claims: list[dict]) -> str:
    header = ['Table', 'Comparison', 'Folds']
    header += [x for metric in MAIN_METRICS for x in (f'{metric}: paper', 'Ours', 'Claim')]
    lines = [f'| {" | ".join(header)} |', '|---' * len(header) + '|']
    for claim in claims:
        link = f'[{claim["label"]}](../benchmarks/results/{claim["study"]}.md)'
        cells = [link, claim['comparison'], claim['folds']]
        for metric in MAIN_METRICS:
            difference, margin, word = (
                claim[f'{metric} {key}'] for key in ('difference', 'margin', 'claim')
            )
            measured = f'{float(difference):+.3f}' if difference else 'not run'
            measured += f' ± {float(margin):.3f}' if margin else ''
            word = word if word == 'undecided' else f'**{word}**'
            cells += [f'{claim[f"{metric} published"]:+.3f}', measured, word]
        lines.append(f'| {" | ".join(cells)} |')
    return '\n'.join(lines) + '\n'


def plot_claims(claims: list[dict], path: Path) -> None:
    figure = Figure(figsize=(11, 1.4 + 0.25 * len(claims)), layout='constrained')
    panels = figure.subplots(1, len(MAIN_METRICS), sharey=True)
    for axes, metric in zip(panels, MAIN_METRICS, strict=True):
        axes.axvline(0, color='black', linewidth=0.8)
        for index, claim in enumerate(claims):
            if index and claim['study'] != claims[index - 1]['study']:
                axes.axhline(index - 0.5, color='lightgrey', linewidth=0.8)
            if difference := claim[f'{metric} difference']:
                margin, colour = claim[f'{metric} margin'], COLOURS[claim[f'{metric} claim']]
                style = dict(fmt='o', color=colour, markersize=4, capsize=2)
                axes.errorbar(float(difference), index, xerr=float(margin or 'nan'), **style)
            axes.plot(claim[f'{metric} published'], index, 'xk', markersize=5, zorder=3)
        axes.set_xlabel(f'Difference in {metric}, with its 95% interval')
        axes.grid(axis='x', alpha=0.3)
    labels = [f'{claim["label"]}: {claim["comparison"]}' for claim in claims]
    panels[0].set_yticks(range(len(claims)), labels, fontsize=8)
    panels[0].set_ylim(len(claims) - 0.5, -0.5)
    handles = [Line2D([], [], marker='x', color='black', linestyle='', label='the paper')]
    handles += [Line2D([], [], marker='o', color=x, label=word) for word, x in COLOURS.items()]
    figure.legend(handles=handles, loc='outside upper right', ncols=len(handles), frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/studies/runs'))
    parser.add_argument('--peer', type=Path, default=Path('work_dirs/studies/peer'))
    parser.add_argument('--out', type=Path, default=RESULTS)
    parser.add_argument('--page', type=Path, default=RESULTS.parents[1] / 'docs/papers.md')
    parser.add_argument('--epochs', type=int, help='if the runs overrode the recipes')
    args = parser.parse_args()
    page = args.page.read_text(encoding='utf-8')
    if not GENERATED.search(page):
        parser.error(f'{args.page} lacks the lines <!-- claims --> and <!-- /claims -->')
    peer_files = [(x.stem.rpartition('_')[0], x) for x in sorted(args.peer.glob('*_fold*.json'))]
    for name, (_, recipe) in STUDIES.items():
        result = study(
            [name],
            recipe=recipe,
            folds=FOLD_COUNT,
            epochs=args.epochs,
            data=args.data,
            predictions=peer_files if name == 'psc_table2' else (),
            output_directory=args.out,
            work_dir=args.work_dir,
            tables_only=True,
        )
        print(f'{name}: {sum(map(len, result.scores.values()))} runs')
    claims = read_claims(args.out)
    plot_claims(claims, args.out / 'paper_claims.png')
    args.page.write_text(GENERATED.sub(lambda _: format_claims(claims), page), encoding='utf-8')


if __name__ == '__main__':
    main()
