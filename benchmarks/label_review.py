"""How many of the images that `data review` ranks in its top 5% have a corrupted label?

5% of CR7-DET's boxes are corrupted: a third each removed, given another class, or copied to a
random location. One model is trained on those labels, as a user's would be, and then reviews them.
In the second, harder case, only enough of the corruptions are kept to affect 5% of the images.
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

from measure import record, temporary_directory

import mmdefect
from mmdefect.data.store import SPLITS, get_annotation_path

FRACTION = 0.05
KINDS = ('missing', 'misclassified', 'spurious')
TRAINING = dict(load_from='steel_neu', img_size=256, epochs=4, batch_size=16, seed=0)


def write_corrupted_dataset(
    data: Path, directory: Path, seed: int, is_per_image: bool = False
) -> dict[str, tuple[str, str]]:
    """Return the split and the kind of corruption of each affected image."""
    (directory / 'annotations').mkdir(parents=True)
    (directory / 'images').symlink_to((data / 'images').resolve())
    corrupted: dict[str, tuple[str, str]] = {}
    for split in SPLITS:
        generator = random.Random(f'{seed}{split}')
        coco = json.loads(get_annotation_path(data, split).read_bytes())
        images, boxes = {image['id']: image for image in coco['images']}, coco['annotations']
        limit = len(corrupted) + round(FRACTION * len(images))
        for index, box in enumerate(generator.sample(boxes, round(FRACTION * len(boxes)))):
            if is_per_image and len(corrupted) == limit:
                break
            image, kind = images[box['image_id']], KINDS[index % 3]
            corrupted[image['file_name']] = split, kind
            if kind == 'missing':
                boxes.remove(box)
            elif kind == 'misclassified':
                others = [x['id'] for x in coco['categories'] if x['id'] != box['category_id']]
                box['category_id'] = generator.choice(others)
            else:
                wh = box['bbox'][2:]
                x = generator.uniform(0, image['width'] - wh[0])
                y = generator.uniform(0, image['height'] - wh[1])
                boxes.append(dict(box, id=-box['id'], bbox=[x, y, *wh]))
        get_annotation_path(directory, split).write_text(json.dumps(coco))
    return corrupted


def measure_review(data: Path, model: Path, seed: int, is_per_image: bool) -> dict:
    with temporary_directory() as directory:
        corrupted = write_corrupted_dataset(data, directory / 'data', seed, is_per_image)
        result = mmdefect.review(directory / 'data', model, directory / 'review')
    ranked = list(dict.fromkeys(issue.file_name for issue in result.issues))
    top_count = round(FRACTION * result.image_count)
    hits = [corrupted[name] for name in ranked[:top_count] if name in corrupted]
    return dict(
        images=result.image_count,
        corrupted_images=len(corrupted),
        top_images=top_count,
        corrupted_in_top=len(hits),
        precision=round(len(hits) / top_count, 3),
        by_kind=Counter(kind for _, kind in hits),
        by_split=Counter(split for split, _ in hits),
    )


def train_model(data: Path, work_dir: Path, seed: int) -> Path:
    """Return a bundle. One that an earlier call left in `work_dir` is reused."""
    if not (bundle := work_dir / 'bundle').exists():
        write_corrupted_dataset(data, work_dir / 'data', seed)
        run = mmdefect.train('steel_quick', data=work_dir / 'data', work_dir=work_dir, **TRAINING)
        mmdefect.export_bundle(run.best_checkpoint, bundle)
    return bundle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--data', type=Path, default=Path('data/cr7-det'))
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/label_review'))
    parser.add_argument('--seed', type=int, default=1, help='the ranking was tuned on seed 0')
    args = parser.parse_args()
    model = train_model(args.data, args.work_dir / f'seed{args.seed}', args.seed)
    results = {
        name: measure_review(args.data, model, args.seed, is_per_image)
        for name, is_per_image in dict(of_boxes=False, of_images=True).items()
    }
    validation = mmdefect.info(model).provenance.best
    record(
        'label_review', dict(seed=args.seed, training=TRAINING, validation=validation, **results)
    )


if __name__ == '__main__':
    main()
