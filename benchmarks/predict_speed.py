"""How fast is inference from files to results, alone or against Ultralytics' YOLO11n?

With --peer-python, CHECKPOINT must be a YOLO11n, whose weights Ultralytics runs too.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import (
    MMDEFECT,
    create_parser,
    export_bundles,
    measure_alternately,
    record,
    run,
    temporary_directory,
    time_inference,
)
from peer import create_peer_environment, export_for_peer

from mmdefect.data.store import get_annotation_path, read_split
from mmdefect.utils import pretrained

COMMAND_RUN_COUNT = 20


def time_command(bundle: Path, images: Path, directory: Path) -> dict:
    """Time `mmdefect predict` as a whole process; its first run also compiles the network."""
    cache = tempfile.mkdtemp(dir=directory)

    def time_predict(source: Path) -> float:
        argv = 'predict', source, '--model', bundle, '--out', directory / 'out'
        return run(*MMDEFECT, *argv, XDG_CACHE_HOME=cache).seconds

    first, *later = map(time_predict, sorted(images.iterdir())[: COMMAND_RUN_COUNT + 1])
    times = dict(
        first_run_s=first,
        one_image_s=np.median(later),
        slowest_s=max(later),
        directory_s=min(time_predict(images) for _ in range(3)),
    )
    return {key: round(value, 2) for key, value in times.items()}


def time_peer_command(args: argparse.Namespace, model: str, images: Path, env: dict) -> dict:
    def time_predict(source: Path) -> float:
        argv = 'predict', f'model={model}', f'source={source}', f'imgsz={args.img_size}'
        command = Path(args.peer_python).with_name('yolo'), 'detect', *argv, 'save=False'
        return round(min(run(*command, **env).seconds for _ in range(2)), 2)

    return dict(one_image_s=time_predict(next(images.iterdir())), directory_s=time_predict(images))


def measure_speed(args: argparse.Namespace, images: Path, directory: Path) -> dict:
    size, env, peer_models = args.img_size, create_peer_environment(directory / 'peer'), {}
    if args.pretrained:
        bundles = dict(pretrained=pretrained.BUNDLE)
    else:
        bundles = export_bundles(args.checkpoint, args.data, directory, '--img-size', size)
    subjects = {name: dict(tool='mmdefect', model=path) for name, path in bundles.items()}
    if 'default' in subjects:
        subjects['onnxruntime'] = dict(subjects['default'], backend='onnxruntime')
    if args.peer_python:
        peer_models = export_for_peer(
            args.peer_python, args.checkpoint, args.data, size, directory / 'peer'
        )
    for name, model in peer_models.items():
        subjects[f'peer_{name}'] = dict(tool='ultralytics', model=model, size=size)

    def measure(settings: dict) -> dict:
        python = sys.executable if settings['tool'] == 'mmdefect' else args.peer_python
        return time_inference(python, images, env, **settings)

    times = measure_alternately(subjects, args.rounds, measure)
    commands = {name: time_command(path, images, directory) for name, path in bundles.items()}
    for name in sorted(peer_models.keys() & {'pytorch', 'openvino_int8'}):
        commands[f'peer_{name}'] = time_peer_command(args, peer_models[name], images, env)
    ms = {name: result['ms_per_image'] for name, result in times.items()}
    ratios = {
        f'{name}_to_{peer}': round(ms[f'peer_{peer}'] / ms[name], 2)
        for name in bundles
        for peer in peer_models
    }
    return dict(ratios=ratios, python=times, command=commands)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument('checkpoint', type=Path)
    parser.add_argument('--peer-python', help='a Python with ultralytics and its export packages')
    parser.add_argument('--pretrained', action='store_true', help='run steel_neu in mmdefect')
    parser.add_argument('--name', default='yolo11n', help='of the result file')
    parser.add_argument('--img-size', type=int, default=224)
    parser.add_argument('--rounds', type=int, default=3)
    args = parser.parse_args()
    with temporary_directory() as directory:
        (images := directory / 'images').mkdir()
        for image in read_split(get_annotation_path(args.data, 'test')).images:
            shutil.copy(args.data / 'images' / image.file_name, images)
        result = measure_speed(args, images, directory)
    name = 'pretrained' if args.pretrained else f'{args.name}_{args.img_size}'
    record(f'predict_speed_{name}', result)


if __name__ == '__main__':
    main()
