"""Plot a run's losses and validation scores."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mmdefect.utils.files import atomic_write

SCORE_NAMES = {'coco/bbox_mAP_50': 'mAP50', 'coco/bbox_mAP': 'mAP50-95'}


def plot_curves(history: Sequence[dict], best_epoch: int | None, path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout='constrained')
    losses, scores = figure.subplots(1, 2)
    parts = {key: key.removeprefix('train/loss_') for key in history[-1] if '/loss_' in key}
    panels = ((losses, 'Training loss', parts), (scores, 'Validation', SCORE_NAMES))
    for axes, title, names in panels:
        for key, name in names.items():
            rows = [row for row in history if key in row]
            axes.plot([row['epoch'] for row in rows], [row[key] for row in rows], '.-', label=name)
        axes.set(title=title, xlabel='Epoch')
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    if best_epoch is not None:
        scores.axvline(best_epoch, color='grey', linestyle=':', label='best.pth')
    losses.legend()
    scores.legend()
    with atomic_write(path) as file:
        figure.savefig(file, format='png', dpi=110)
