"""Show or save the training samples after augmentation, with their boxes."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from mmdefect.cli import run_command
from mmdefect.cli.analysis import create_config_parser, has_display, load_scoped_config
from mmdefect.cli.options import make_int_parser, parse_positive
from mmdefect.io.images import write_image
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import check_output_directory
from mmdefect.utils.parallel import show_progress
from mmdefect.visualization.draw import draw_boxes


def unpack_sample(sample: dict) -> tuple[str, np.ndarray, np.ndarray, list[int]]:
    """Return the path, BGR image, boxes and labels, whether or not the pipeline packs them."""
    if 'inputs' not in sample:
        labels = sample['gt_bboxes_labels'].tolist()
        return sample['img_path'], sample['img'], sample['gt_bboxes'], labels
    instances, image = sample['data_samples'].gt_instances, sample['inputs'].permute(1, 2, 0)
    boxes = getattr(instances.bboxes, 'tensor', instances.bboxes).numpy()
    path = sample['data_samples'].get('img_path', 'sample')
    return path, image.contiguous().numpy(), boxes, instances.labels.tolist()


def browse_dataset(
    output_dir: Path | None,
    not_show: bool,
    show_interval: float,
    show_number: int | None,
    **options: Any,
) -> None:
    is_shown = not not_show and has_display()
    if output_dir:
        check_output_directory(output_dir)
    elif not is_shown:
        raise InputError('Without a display, `output_dir` is required.')
    cfg = load_scoped_config(**options)
    from matplotlib import pyplot as plt
    from mmengine.registry import DATASETS

    dataset = DATASETS.build(cfg.train_dataloader.dataset)
    classes, indices = dataset.metainfo['classes'], range(len(dataset))[:show_number]
    for index in show_progress(indices, 'Drawing'):
        path, image, boxes, labels = unpack_sample(dataset[index])
        image = draw_boxes(image, boxes, labels, [classes[label] for label in labels])
        if output_dir:
            output_dir.mkdir(parents=True, exist_ok=True)
            write_image(output_dir / f'{Path(path).stem}-{index}.jpg', image)
        if is_shown:
            plt.clf()
            plt.imshow(image[..., ::-1])
            plt.pause(show_interval)
    if output_dir:
        print(f'Wrote the samples in {output_dir}')


if __name__ == '__main__':
    parser = create_config_parser(__doc__)
    add = parser.add_argument
    add('--output-dir', type=Path, metavar='DIR', help='a new or empty directory for the images')
    add('--not-show', action='store_true', help='open no window')
    add('--show-interval', type=parse_positive, default=2, metavar='SECONDS', help='(default: 2)')
    add('--show-number', type=make_int_parser(1), metavar='N', help='stop after N samples')
    parser.set_defaults(run=browse_dataset)
    sys.exit(run_command(parser))
