"""Plot the confusion matrix of the test split's predictions."""

import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import pyplot as plt

from mmdefect.cli import run_command
from mmdefect.cli.analysis import create_config_parser, load_scoped_config, save_figure, show_figure
from mmdefect.cli.options import parse_fraction
from mmdefect.data.store import StoredSplit, get_annotation_path, read_labelled_split
from mmdefect.evaluation.matching import MatchTable
from mmdefect.evaluation.report import compute_confusion_matrix
from mmdefect.evaluation.results import group_by_image, read_results, to_results
from mmdefect.io.spreadsheet import open_spreadsheet
from mmdefect.structures.detections import Detections
from mmdefect.utils.errors import InputError


def read_pickled_results(path: Path, split: StoredSplit) -> list[dict]:
    samples = pickle.loads(path.read_bytes())
    file_names = {image.id: Path(image.file_name).name for image in split.images}
    category_ids, results = np.array(split.category_ids), []
    for sample in samples:
        if file_names.get(sample['img_id']) != Path(sample['img_path']).name:
            raise InputError(f'{path} is for another dataset or split: {sample["img_path"]}.')
        instances = {key: value.numpy() for key, value in sample['pred_instances'].items()}
        ids = category_ids[instances['labels']]
        results += to_results(sample['img_id'], instances['bboxes'], instances['scores'], ids)
    return results


def apply_nms(detections: Detections, iou_threshold: float) -> Detections:
    import torch
    from torchvision.ops import batched_nms

    arrays = detections.boxes, detections.scores, detections.labels
    return detections[batched_nms(*map(torch.from_numpy, arrays), iou_threshold).numpy()]


def plot_confusion_matrix(
    prediction_path: Path,
    save_dir: Path,
    show: bool,
    color_theme: str,
    score_thr: float,
    tp_iou_thr: float,
    nms_iou_thr: float | None,
    **options: Any,
) -> None:
    dataset = load_scoped_config(**options).test_dataloader.dataset
    root = Path(dataset.get('data_root') or '')
    path = dataset.get('ann_file') or get_annotation_path(root, dataset.split).absolute()
    split = read_labelled_split(root / path, dataset.get('metainfo', {}).get('classes'))
    read = read_pickled_results if prediction_path.suffix in ('.pkl', '.pickle') else read_results
    detections = group_by_image(split, read(prediction_path, split))
    if nms_iou_thr:
        detections = [apply_nms(x, nms_iou_thr) for x in detections]
    table, names = MatchTable.from_split(split, detections), [*split.classes, 'background']
    matrix = compute_confusion_matrix(table, score_thr, len(split.classes), tp_iou_thr)

    side = 3 + 0.6 * len(names)
    figure, axes = plt.subplots(figsize=(side + 1, side), layout='constrained')
    image = axes.imshow(matrix / matrix.sum(1, keepdims=True).clip(1), color_theme, vmin=0, vmax=1)
    figure.colorbar(image, label='Fraction of the row')
    axes.set(xlabel='Detected as', ylabel='Labelled as', title=f'Scores of at least {score_thr}')
    axes.set_xticks(range(len(names)), names, rotation=45, ha='right', parse_math=False)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    for (row, column), count in np.ndenumerate(matrix):
        is_dark = sum(image.to_rgba(image.get_array()[row, column])[:3]) < 1.5
        axes.text(column, row, count, ha='center', va='center', color='w' if is_dark else 'k')
    save_figure(figure, save_dir / 'confusion_matrix.png')
    with open_spreadsheet(save_dir / 'confusion_matrix.csv', ['labelled as', *names]) as write_row:
        for name, counts in zip(names, matrix.tolist(), strict=True):
            write_row([name, *counts])
    if show:
        show_figure()


if __name__ == '__main__':
    parser = create_config_parser(__doc__)
    add = parser.add_argument
    add('prediction_path', type=Path, help='predictions.json, or a trusted .pkl of `test --out`')
    add('save_dir', type=Path, help='for confusion_matrix.png and .csv')
    add('--show', action='store_true', help='also open a window')
    add('--color-theme', default='plasma', choices=plt.colormaps(), metavar='COLORMAP')
    add('--score-thr', type=parse_fraction, default=0.3, help='the lowest score (default: 0.3)')
    add('--tp-iou-thr', type=parse_fraction, default=0.5, help='the IoU of a match (default: 0.5)')
    add('--nms-iou-thr', type=parse_fraction, help='apply NMS again, at this IoU')
    parser.set_defaults(run=plot_confusion_matrix)
    sys.exit(run_command(parser))
