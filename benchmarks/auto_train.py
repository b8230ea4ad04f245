"""How does `mmdefect train --data DIR --minutes 6` compare with hand-picked settings?

`auto` is that command. `hand` fine-tunes steel_quick for the same time with each of a dataset's
`HAND_PICKED` settings. `ultralytics` trains YOLO11n from random weights for twice the time.
Every model is scored on both splits by `mmdefect score`'s method; compare the hand-picked run
that is best on validation. A repeated command skips the runs in its results file.
All runs take about two hours, on cores that must be otherwise idle.
"""

import argparse
import json
from pathlib import Path

from measure import MMDEFECT, RESULTS, record, run, temporary_directory
from peer import create_peer_environment, write_yolo_dataset

from mmdefect.data.store import get_annotation_path

SCORED_SPLITS = ('val', 'test')
CONTENDERS = ('auto', 'hand', 'ultralytics')
# --img-size and --tile.
HAND_PICKED = {
    'bsdata': [(320, 640)],
    'kolektor': [(192, 256)],
    'magnetic-tile': [(320, 0)],
    'cr7-det': [(288, 0)],
    'neu-det': [(192, 0)],
}
PEER_SIZES = {'bsdata': 640, 'kolektor': 416, 'magnetic-tile': 320, 'cr7-det': 256, 'neu-det': 224}
# They give a named config a time limit, and the sampler that fills it.
TIMED_OPTIONS = {
    'train_cfg.type': 'TimedTrainLoop',
    'train_cfg.max_epochs': 20,
    'train_cfg.val_interval': 4,
    'train_cfg.val_begin': 16,
    'train_dataloader.sampler.type': 'BalancedSampler',
    'train_dataloader.sampler.samples_per_epoch': 10**6,
    'default_hooks.param_scheduler.warmup_iters': 80,
    'default_hooks.averaging.ramp_steps': 300,
    'optim_wrapper.optimizer.lr': 0.007,
}


def read_scores(directory: Path) -> dict[str, float]:
    (path,) = directory.glob('metrics*.json')
    metrics = json.loads(path.read_bytes())
    return dict(map50=round(metrics['coco/bbox_mAP_50'], 3), map=round(metrics['coco/bbox_mAP'], 3))


def measure_mmdefect(data: Path, directory: Path, minutes: float, *flags: object) -> dict:
    flags = *flags, '--data', data, '--work-dir', directory, '--minutes', minutes
    result: dict = dict(seconds=round(run(*MMDEFECT, 'train', *flags).seconds))
    for split in SCORED_SPLITS:
        flags = '--split', split, '--work-dir', directory / split
        run(*MMDEFECT, 'test', directory / 'best.pth', *flags)
        result[split] = read_scores(directory / split)
    return result


def measure_ultralytics(python: str, data: Path, directory: Path, minutes: float) -> dict:
    data, environment = data.absolute(), create_peer_environment(directory)
    settings = dict(
        data=str(write_yolo_dataset(data, directory / 'data')),
        project=str(directory),
        imgsz=PEER_SIZES[data.name],
        batch=16,
        time=minutes / 60,
    )
    scripts = Path(__file__).parent
    trained = run(python, scripts / 'peer_train.py', json.dumps(settings), **environment)
    result: dict = dict(seconds=round(trained.seconds), img_size=settings['imgsz'])
    for split in SCORED_SPLITS:
        path, weights = directory / f'{split}.json', directory / 'train/weights/best.pt'
        annotations = get_annotation_path(data, split)
        run(python, scripts / 'peer_predict.py', weights, annotations, path, **environment)
        run(*MMDEFECT, 'score', path, '--data', data, '--split', split, '--out', directory / split)
        result[split] = read_scores(directory / split)
    return result


def list_runs(dataset: str, contenders: list[str]) -> dict[str, tuple | None]:
    """Return the arguments of `mmdefect train` for each run, or None for Ultralytics."""
    runs: dict[str, tuple | None] = {'auto': ()}
    options = [f'{key}={value}' for key, value in TIMED_OPTIONS.items()]
    for size, tile in HAND_PICKED[dataset]:
        flags = '--load-from', 'steel_neu', '--img-size', size, '--tile', tile, '--batch-size', 16
        runs[f'hand {size} px, tile {tile}'] = 'steel_quick', *flags, '--cfg-options', *options
    runs['ultralytics'] = None
    return {name: flags for name, flags in runs.items() if name.split()[0] in contenders}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add('--data-root', type=Path, default=Path('data'), help='holds the imported datasets')
    add('--datasets', nargs='+', choices=HAND_PICKED, default=list(HAND_PICKED))
    add('--contenders', nargs='+', choices=CONTENDERS, default=CONTENDERS)
    add('--minutes', type=float, default=6)
    add('--peer-python', help='a Python with ultralytics')
    args = parser.parse_args()
    if 'ultralytics' in args.contenders and not args.peer_python:
        parser.error('the contender ultralytics needs --peer-python')
    name = f'auto_train_{args.minutes:g}_minutes'
    path = RESULTS / f'{name}.json'
    results = json.loads(path.read_bytes())['datasets'] if path.exists() else {}
    for dataset in args.datasets:
        data, finished = args.data_root / dataset, results.setdefault(dataset, {})
        for contender, flags in list_runs(dataset, args.contenders).items():
            if contender in finished:
                continue
            with temporary_directory() as directory:
                finished[contender] = (
                    measure_ultralytics(args.peer_python, data, directory, 2 * args.minutes)
                    if flags is None
                    else measure_mmdefect(data, directory, args.minutes, *flags)
                )
            record(name, dict(minutes=args.minutes, datasets=results))


if __name__ == '__main__':
    main()
