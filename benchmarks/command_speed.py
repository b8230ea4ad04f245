"""How long does each command take as a whole process, and how much memory does it use?

`baseline` compares with Ultralytics' commands on the same YOLO11n weights. `scaling` runs every
command on a small input and on one ten times as large. `datasets` imports and trains on NEU-DET,
on 18,000 synthetic images and on 3,024 px frames.
"""

import argparse
import itertools
import json
import shlex
from pathlib import Path

import cv2
import numpy as np
from measure import MMDEFECT, create_parser, record, run, temporary_directory
from peer import create_peer_environment, export_for_peer

from mmdefect.data.formats import voc
from mmdefect.data.synthetic import make_sample
from mmdefect.io.images import to_bgr, write_image
from mmdefect.utils.parallel import map_in_threads

IMG_SIZE = 224
IMAGE_COUNTS = dict(large=4000, small=400)  # large first: every command uses its model
IMAGES_PER_FRAME = 4
CLASSES = 'inclusion,dents,oil_spots,pits,punching,linear,macular'
MODEL, BUNDLE = '{root}/large/run/best.pth', '{root}/large/int8'
PREDICT = 'predict {input}/labelled/image --out {input}/predicted --model'
INSPECT = f'inspect {{input}}/frames --model {BUNDLE} --tile 400 --rules {{root}}/rules.toml'
INSPECT += ' --no-camera-checks'  # the ten frames repeat, as a frozen camera's do
TRAIN, TEST = 'steel_quick --data {input}/data --epochs 2', '--data {input}/data --work-dir'
# In dependency order.
COMMANDS = {
    '--help': '--help',
    'doctor': 'doctor',
    'data synthetic': 'data synthetic --out {input}/synthetic --images {image_count}',
    'data import': f'data import {{input}}/labelled --out {{input}}/data --classes {CLASSES} '
    '--split 2:1:1',
    'data download': 'data download neu-det --from {neu_det} --out {root}/neu-det',
    'train': f'train {TRAIN} --load-from steel_neu --work-dir {{input}}/run',
    'study': f'study {TRAIN} --seeds 1 --out {{input}}/study --work-dir {{input}}/study',
    'export': f'export {MODEL} --out {{root}}/bundle --overwrite',
    'export --int8': f'export {MODEL} --out {{input}}/int8 --int8 --data {{input}}/data '
    '--tolerance 0.1',
    'test CONFIG CHECKPOINT': f'test steel_quick {MODEL} {TEST} {{input}}/test',
    'test BUNDLE': f'test {BUNDLE} {TEST} {{input}}/test',
    'test BUNDLE --robustness': f'test {BUNDLE} {TEST} {{input}}/test --robustness',
    'score': 'score {input}/test/predictions.json --data {input}/data',
    'calibrate': 'calibrate {root}/bundle --data {input}/data',
    'predict': f'{PREDICT} {BUNDLE}',
    'predict, checkpoint': f'{PREDICT} {MODEL}',
    'predict --draw': f'{PREDICT} {BUNDLE} --draw',
    'predict --csv --coco --labelimg': f'{PREDICT} {BUNDLE} --csv --coco --labelimg',
    'predict, video': f'predict {{input}}/video.avi --out {{input}}/predicted --model {BUNDLE}',
    'predict --tile': f'predict {{input}}/frames --out {{input}}/predicted --model {BUNDLE} '
    '--tile 400',
    'inspect': f'{INSPECT} --out {{input}}/coil',
    'inspect --watch --doubtful': (
        f'{INSPECT} --out {{input}}/watched --watch 1 --min-length 1 --doubtful'
    ),
}


def compare_with_baseline(args: argparse.Namespace, root: Path) -> dict:
    models = export_for_peer(args.peer_python, args.checkpoint, args.data, IMG_SIZE, root / 'peer')
    pt, int8 = (f'model={models[name]}' for name in ('pytorch', 'openvino_int8'))
    data_yaml, images = f'data={root}/peer/data/data.yaml', args.data / 'images'
    bundle = root / 'bundle'
    export = 'export', args.checkpoint, '--out', bundle, '--overwrite'
    test = '--data', args.data, '--split', 'val', '--work-dir', root / 'test'
    predict, source = ('predict', images, '--out', root / 'out', '--model'), f'source={images}'
    pairs = {  # the arguments of `mmdefect` and of `yolo`
        'export': (export, ('export', pt, 'format=openvino')),
        'export --int8': (
            (*export, '--int8', '--data', args.data, '--tolerance', 0.05),
            ('export', pt, 'format=openvino', 'int8=True', data_yaml),
        ),
        'test, checkpoint': (
            ('test', 'yolo11n_neu_cpu', args.checkpoint, *test),
            ('val', pt, data_yaml),
        ),
        'test, INT8': (('test', bundle, *test), ('val', int8, data_yaml)),
        'predict, checkpoint': ((*predict, args.checkpoint), ('predict', pt, source, 'save=False')),
        'predict --draw, INT8': ((*predict, bundle, '--draw'), ('predict', int8, source)),
    }
    yolo, env = Path(args.peer_python).with_name('yolo'), create_peer_environment(root / 'peer')
    options, results = (f'imgsz={IMG_SIZE}', f'project={root}/runs', 'task=detect'), {}
    for name, (argv, peer_argv) in pairs.items():
        rounds = [
            (run(*MMDEFECT, *argv).seconds, run(yolo, *peer_argv, *options, **env).seconds)
            for _ in range(args.rounds)
        ]
        seconds, peer_seconds = map(min, zip(*rounds, strict=True))
        values = dict(seconds=seconds, peer_seconds=peer_seconds, ratio=peer_seconds / seconds)
        results[name] = {key: round(value, 2) for key, value in values.items()}
    return results


def write_inputs(directory: Path, image_count: int, cr7_det: Path, gc10: Path) -> None:
    """Link labelled images and frames into `directory`, and write the images as a video."""
    images = sorted((cr7_det / 'image').iterdir())
    images = [images[index * len(images) // image_count] for index in range(image_count)]
    labels = [cr7_det / 'label' / f'{path.stem}.txt' for path in images]
    links = {directory / 'labelled' / x.parent.name / x.name: x for x in images + labels}
    frames = itertools.cycle(sorted(gc10.glob('*.jpg')))
    for index in range(image_count // IMAGES_PER_FRAME):
        links[directory / f'frames/{index}.jpg'] = next(frames)
    for link, target in links.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target.absolute())
    video = cv2.VideoWriter(
        directory / 'video.avi', cv2.VideoWriter.fourcc(*'MJPG'), 25, (400, 400)
    )
    for path in images:
        video.write(cv2.resize(cv2.imread(path), (400, 400)))
    video.release()


def measure_scaling(args: argparse.Namespace, root: Path) -> dict:
    for size, count in IMAGE_COUNTS.items():
        write_inputs(root / size, count, args.cr7_det, args.gc10)
    # A rule that is never violated, so that `inspect` exits with status 0.
    (root / 'rules.toml').write_text("[[rule]]\nverdict='review'\nmore_than=9999999")
    results = {name: {} for name in COMMANDS}
    for name, template in COMMANDS.items():
        for size in IMAGE_COUNTS if '{input}' in template else ['small']:
            values = dict(input=root / size, image_count=IMAGE_COUNTS[size], neu_det=args.neu_det)
            result = run(*MMDEFECT, *(x.format(root=root, **values) for x in shlex.split(template)))
            usage = dict(seconds=round(result.seconds, 2), megabytes=result.peak_megabytes)
            results[name][size] = usage
            print(name, size, usage, flush=True)
    return results


def write_synthetic_jpegs(directory: Path, count: int, side: int, zoom: int = 1) -> Path:
    """Enlarged images are tinted, so that they are decoded as colour."""

    def write_sample(index: int) -> None:
        image, boxes = make_sample(np.random.default_rng(index), side // zoom)
        if zoom > 1:
            image = cv2.resize(cv2.add(to_bgr(image), (0, 5, 12, 0)), (side, side))
        path = directory / f'{index}.jpg'
        write_image(path, image)
        boxes = [(name, np.multiply(xyxy, zoom)) for name, xyxy in boxes]
        voc.write_annotations(
            path.with_suffix('.xml'), path.name, (side, side), boxes, is_unreviewed=False
        )

    directory.mkdir()
    list(map_in_threads(write_sample, range(count), f'Generating {directory.name}'))
    return directory


def measure_dataset(source: Path, directory: Path) -> dict:
    imported = run(*MMDEFECT, 'data', 'import', source, '--out', directory / 'data')
    audit = json.loads((directory / 'data/audit.json').read_text())
    flags = '--data', directory / 'data', '--work-dir', directory, '--img-size', IMG_SIZE
    trained = run(*MMDEFECT, 'train', 'yolo11n_neu', *flags, '--epochs', 1, '--device', 'cpu')
    start, end = trained.get_print_times('Log:', 'Epoch ')
    return dict(
        images=audit['images'],
        related_images=audit['related_images'],
        import_seconds=round(imported.seconds, 1),
        import_peak_megabytes=imported.peak_megabytes,
        start_up_seconds=round(start, 1),
        epoch_seconds=round(end - start, 1),
        training_peak_megabytes=trained.peak_megabytes,
    )


def measure_datasets(args: argparse.Namespace, root: Path) -> dict:
    sources = dict(
        neu_det=args.neu_det,
        ten_times=write_synthetic_jpegs(root / 'small_images', 18_000, 200),
        large_frames=write_synthetic_jpegs(root / 'large_images', 300, 3024, zoom=6),
    )
    return {name: measure_dataset(path, root / name) for name, path in sources.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_mode = parser.add_subparsers(dest='mode', required=True).add_parser
    baseline = add_mode('baseline', parents=[create_parser('', 'ultralytics')], add_help=False)
    baseline.add_argument('checkpoint', type=Path, help='of yolo11n_neu_cpu')
    baseline.add_argument('--rounds', type=int, default=3)
    scaling, datasets = add_mode('scaling'), add_mode('datasets')
    scaling.add_argument('cr7_det', type=Path, help='with the directories image and label')
    scaling.add_argument('gc10', type=Path, help="a directory of GC10-DET's frames")
    for mode in (scaling, datasets):
        mode.add_argument('neu_det', type=Path, help="NEU-DET's images and VOC labels")
    args = parser.parse_args()
    modes = dict(baseline=compare_with_baseline, scaling=measure_scaling, datasets=measure_datasets)
    with temporary_directory() as root:
        record(f'command_speed_{args.mode}', modes[args.mode](args, root))


if __name__ == '__main__':
    main()
