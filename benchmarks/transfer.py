"""How well do the steel recipes transfer, untuned, to CR7-DET?

`recipe` trains steel_neu and YOLO11n at one size for the same number of epochs. `fine-tune` trains
on 100 of the images, from random and from pretrained weights. Both resume when repeated.
"""

import argparse
import json
import logging
import random
from pathlib import Path

from measure import RESULTS

from mmdefect.data.store import SPLITS, get_annotation_path
from mmdefect.studies.study import study
from mmdefect.utils.files import staged_directory

SUBSET_SIZE = 100


def write_training_subset(data: Path) -> Path:
    subset = data.with_name(f'{data.name}-{SUBSET_SIZE}')
    if subset.exists():
        return subset
    with staged_directory(subset) as staging:
        (staging / 'images').symlink_to((data / 'images').resolve())
        (staging / 'annotations').mkdir()
        for split in SPLITS:
            coco = json.loads(get_annotation_path(data, split).read_bytes())
            if split == 'train':
                coco['images'] = random.Random(0).sample(coco['images'], SUBSET_SIZE)
                ids = {image['id'] for image in coco['images']}
                coco['annotations'] = [x for x in coco['annotations'] if x['image_id'] in ids]
            get_annotation_path(staging, split).write_text(json.dumps(coco))
    return subset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('part', choices=['recipe', 'fine-tune'])
    parser.add_argument('--data', type=Path, default=Path('data/cr7-det'))
    parser.add_argument('--seeds', type=int, default=3)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format='%(message)s')
    if args.part == 'recipe':
        name, options = 'cr7_recipe', dict(data=args.data, img_size=192, epochs=12)
    else:
        name, options = 'cr7_fine_tune', dict(data=write_training_subset(args.data))
    config = str(Path(__file__).with_name('cr7') / f'{name}.py')
    result = study([config], seeds=args.seeds, output_directory=RESULTS, **options)
    print(result.markdown)
    if result.failures:
        raise SystemExit(f'Failed: {result.failures}')


if __name__ == '__main__':
    main()
