import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np

from mmdefect.data.store import SPLITS, get_annotation_path
from mmdefect.io.images import write_image

ROOT = Path(__file__).parents[1]
CONFIGS = sorted(path.stem for path in (ROOT / 'configs').glob('[!_]*.py'))
TINY_RUN = ('--img-size', '64', '--batch-size', '8', '--device', 'cpu')


def run_python(*argv, **kwargs):
    command = [sys.executable, *map(str, argv)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **kwargs)


def write_noise_image(path, width=100, height=80, seed=None):
    """Write noise that differs for every path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    seed = list('/'.join(path.parts[-3:]).encode()) if seed is None else seed
    write_image(path, np.random.default_rng(seed).integers(0, 256, (height, width), np.uint8))
    return path


def make_scratch_image():
    """Dark texture with a bright vertical line at x = 70, from y = 20 to 180."""
    image = np.random.default_rng(0).normal(70, 4, (200, 200))
    image[20:180, 68:73] += 120
    return cv2.GaussianBlur(image, (0, 0), 1).astype(np.uint8)


def write_text_file(path, text, encoding='utf-8'):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((text if isinstance(text, str) else json.dumps(text)).encode(encoding))
    return path


def read_stored_boxes(root):
    """{file name: sorted [(class, x1, y1, x2, y2)]}, read without the package's own reader."""
    boxes = {}
    for split in SPLITS:
        coco = json.loads(get_annotation_path(root, split).read_text())
        names = {category['id']: category['name'] for category in coco['categories']}
        for image in coco['images']:
            boxes[image['file_name']] = sorted(
                (names[box['category_id']], x, y, round(x + w, 3), round(y + h, 3))
                for box in coco['annotations']
                if box['image_id'] == image['id']
                for x, y, w, h in [box['bbox']]
            )
    return boxes


def read_stored_splits(root):
    return {
        image['file_name']: split
        for split in SPLITS
        for image in json.loads(get_annotation_path(root, split).read_text())['images']
    }


def edit_split(root, split, edit):
    path = get_annotation_path(root, split)
    coco = json.loads(path.read_text())
    edit(coco)
    path.write_text(json.dumps(coco))


def load_config(name):
    from mmengine import Config

    return Config.fromfile(ROOT / 'configs' / f'{name}.py')


def build_model(cfg):
    from mmyolo.registry import MODELS

    return MODELS.build(cfg.model)


def read_weights(path):
    import torch

    return torch.load(path, weights_only=True)['state_dict']


def find_differing_keys(first, second):
    assert first.keys() == second.keys()
    return [name for name in first if not first[name].equal(second[name])]
