"""Train the rows of PSC-YOLO's Table 2 that only Ultralytics has, on the study's folds.

Each run leaves OUT/ROW_foldN.json, for `mmdefect study psc_table2 --folds 5 --predictions`.
Ultralytics has no RT-DETR with the paper's ResNet-18, so that row is its smallest, RT-DETR-L.
"""

import json
from pathlib import Path

from measure import create_parser, run, temporary_directory
from peer import create_peer_environment, write_yolo_dataset

from mmdefect.studies.folds import make_folds, write_folds

FOLD_COUNT = 5
# The reduced recipe's augmentation and schedule, as far as Ultralytics has them, with AdamW.
RECIPE = dict(
    optimizer='AdamW', lr0=0.002, weight_decay=0.05, warmup_bias_lr=0.0, batch=64, mosaic=0.25,
    close_mosaic=0, scale=0.2, fliplr=0.5, flipud=0.5, hsv_h=0.0, hsv_s=0.0, hsv_v=0.3,
)  # fmt: skip
ROWS = {
    'YOLOv9t': dict(model='yolov9t.yaml'),
    'YOLOv10n': dict(model='yolov10n.yaml'),
    'RT-DETR': dict(model='rtdetr-l.yaml', lr0=0.0002, weight_decay=0.0001, batch=16),
}


def main() -> None:
    parser = create_parser(__doc__, 'ultralytics')
    parser.add_argument('--out', type=Path, default=Path('work_dirs/studies/peer'))
    parser.add_argument('--rows', nargs='+', choices=ROWS, default=list(ROWS))
    parser.add_argument('--first-folds', type=int, default=1)
    parser.add_argument('--epochs', type=int, default=60)
    parser.add_argument('--img-size', type=int, default=224)
    parser.add_argument('--device', default='cpu', help='cpu, or the index of a GPU')
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    folds = make_folds(args.data, FOLD_COUNT)[: args.first_folds]
    script = Path(__file__).with_name('peer_fold_train.py')
    with temporary_directory() as directory:
        environment = create_peer_environment(directory)
        for fold, root in zip(folds, write_folds(folds, args.data, directory), strict=True):
            data_yaml = write_yolo_dataset(root, root / 'yolo')
            for row in args.rows:
                path = args.out.absolute() / f'{row}_{root.name}.json'
                if not path.exists():
                    settings = RECIPE | ROWS[row] | dict(epochs=args.epochs, imgsz=args.img_size)
                    settings |= dict(data=str(data_yaml), project=str(root / row), seed=fold.index)
                    settings |= dict(device=args.device, nbs=settings['batch'])
                    run(args.peer_python, script, json.dumps(settings), root, path, **environment)
                print(f'--predictions {row}={path}', flush=True)


if __name__ == '__main__':
    main()
