"""Package the run with the best validation fitness as a pretrained model.

Every run is exported to INT8, and its test predictions are scored by pycocotools itself.
"""

import argparse
import json
import shutil
from pathlib import Path

from measure import MMDEFECT, record, run, temporary_directory
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdefect.data.store import NEU_DET_ROOT, get_annotation_path, read_split
from mmdefect.engine.checkpoint import read_checkpoint, write_checkpoint
from mmdefect.utils import pretrained

DATA = Path(NEU_DET_ROOT)


def score_on_test(bundle: Path, directory: Path) -> dict:
    labels = get_annotation_path(DATA, 'test')
    images = [DATA / 'images' / image.file_name for image in read_split(labels).images]
    flags = '--model', bundle, '--out', directory, '--coco', labels, '--score-thr', 0
    run(*MMDEFECT, 'predict', *images, *flags)
    ground_truth = COCO(str(labels))
    detections = ground_truth.loadRes(json.loads((directory / 'detections.coco.json').read_bytes()))
    evaluation = COCOeval(ground_truth, detections, 'bbox')
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    precision = evaluation.eval['precision'][..., 0, -1]  # (IoUs, recalls, classes)
    classes = {
        category['name']: [round(x.mean(), 3) for x in (precision[0, :, k], precision[..., k])]
        for k, category in enumerate(ground_truth.loadCats(sorted(ground_truth.getCatIds())))
    }
    map50_95, map50 = evaluation.stats[:2].round(4).tolist()
    return dict(test_map50=map50, test_map=map50_95, test_classes=classes)


def write_compact_checkpoint(source: Path, destination: Path) -> None:
    """Store the kernels in float16, which halves the file. Loading converts them back."""
    checkpoint = read_checkpoint(source)
    state = checkpoint['state_dict']
    state |= {k: x.half() for k, x in state.items() if x.ndim > 1 and k.endswith('weight')}
    write_checkpoint(destination, checkpoint)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('name', choices=pretrained.NAMES)
    parser.add_argument('checkpoints', nargs='+', type=Path, help='best.pth of each run')
    args = parser.parse_args()
    metas = {path: read_checkpoint(path)['meta'] for path in args.checkpoints}
    best_path = max(metas, key=lambda path: metas[path]['best']['fitness'])
    runs = []
    for path, meta in metas.items():
        with temporary_directory() as directory:
            checkpoint, bundle = directory / 'best.pth', directory / 'bundle'
            write_compact_checkpoint(path, checkpoint)
            run(*MMDEFECT, 'export', checkpoint, '--out', bundle, '--int8', '--data', DATA)
            run(*MMDEFECT, 'calibrate', bundle, '--data', DATA)
            scores = score_on_test(bundle, directory / 'predicted')
            runs.append(dict(seed=meta['seed'], val=meta['best'], **scores))
            if path == best_path:
                shutil.rmtree(pretrained.DIRECTORY / args.name, ignore_errors=True)
                shutil.copytree(bundle, pretrained.DIRECTORY / args.name)
                shutil.copy(checkpoint, pretrained.get_checkpoint(args.name))
    record(f'pretrained_{args.name}', dict(packaged_seed=metas[best_path]['seed'], runs=runs))


if __name__ == '__main__':
    main()
