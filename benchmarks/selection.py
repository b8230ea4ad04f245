"""Does labelling what `select` picks train a better model than labelling as many random images?

For each seed, a model is fine-tuned on a few random images of CR7-DET's training split. Both
methods then add the same number of images from a pool, with their real labels. That model is
fine-tuned on each union, and its last weights are scored on the test split.
"""

import argparse
import json
import random
from collections.abc import Collection
from pathlib import Path
from statistics import mean

from measure import record, temporary_directory

import mmdefect
from mmdefect.data.store import SPLITS, get_annotation_path, read_split

INITIAL_COUNT, ADDED_COUNT, POOL_COUNT, VALIDATION_COUNT = 60, 80, 600, 8
TRAINING = dict(img_size=160, epochs=10, batch_size=8)


def train_on_subset(
    data: Path, names: Collection[str], start: str | Path, directory: Path, seed: int
) -> Path:
    """Return the last checkpoint. Validation selects nothing, so it has only a few images."""
    (directory / 'annotations').mkdir(parents=True)
    (directory / 'images').symlink_to((data / 'images').resolve())
    for split in SPLITS[:2]:
        coco = json.loads(get_annotation_path(data, split).read_bytes())
        subset = [image for image in coco['images'] if image['file_name'] in names]
        coco['images'] = subset or coco['images'][:VALIDATION_COUNT]
        ids = {image['id'] for image in coco['images']}
        coco['annotations'] = [x for x in coco['annotations'] if x['image_id'] in ids]
        get_annotation_path(directory, split).write_text(json.dumps(coco))
    options = dict(data=directory, work_dir=directory / 'run', load_from=start, seed=seed)
    return mmdefect.train('steel_quick', **options, **TRAINING).last_checkpoint


def measure_seed(data: Path, directory: Path, seed: int) -> dict:
    images = read_split(get_annotation_path(data, 'train')).images
    box_counts = {image.file_name: len(image.boxes) for image in images}
    names = random.Random(seed).sample(list(box_counts), INITIAL_COUNT + POOL_COUNT)
    initial, pool = names[:INITIAL_COUNT], names[INITIAL_COUNT:]
    first = train_on_subset(data, initial, 'steel_neu', directory / 'initial', seed)
    paths = [data / 'images' / name for name in pool]
    selection = mmdefect.select(paths, first, ADDED_COUNT, directory / 'out', camera_checks=False)
    choices = dict(random=pool[:ADDED_COUNT], select=[Path(x).name for x in selection.sources])
    results = {}
    for method, added in choices.items():
        checkpoint = train_on_subset(data, {*initial, *added}, first, directory / method, seed)
        scores = mmdefect.test(checkpoint, data=data)
        results[method] = dict(
            added_boxes=sum(box_counts[name] for name in added),
            test_map50=round(scores['coco/bbox_mAP_50'], 4),
        )
    print(seed, results, flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--data', type=Path, default=Path('data/cr7-det'))
    parser.add_argument('--seeds', type=int, default=3)
    args = parser.parse_args()
    with temporary_directory() as directory:
        runs = [measure_seed(args.data, directory / str(x), x) for x in range(args.seeds)]
    means = {x: round(mean(run[x]['test_map50'] for run in runs), 4) for x in runs[0]}
    counts = dict(initial=INITIAL_COUNT, added=ADDED_COUNT, pool=POOL_COUNT)
    record('selection', dict(images=counts, training=TRAINING, runs=runs, mean_test_map50=means))


if __name__ == '__main__':
    main()
