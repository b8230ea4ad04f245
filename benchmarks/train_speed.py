"""Train YOLO11n here and in Ultralytics, on a GPU if there is one; time and score both.

Model, size, batch, augmentation and optimizer are the same, and an epoch includes validation and
checkpoints. The peer gets every core and its RAM cache. Each tool then streams the same arrays
through the weights that it trained.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from measure import MMDEFECT, Run, record, run
from peer import create_peer_environment, write_yolo_dataset

from mmdefect import Detector
from mmdefect.data.store import get_annotation_path, read_split
from mmdefect.evaluation.coco import score_coco


def summarize_run(args: argparse.Namespace, result: Run, marks: list, detections: list) -> dict:
    """`marks` are the times at which training began and each epoch ended."""
    scores = score_coco(read_split(get_annotation_path(args.data, 'val')), detections)
    return dict(
        seconds_per_epoch=round(float(np.median(np.diff(marks[: args.epochs + 1]))), 2),
        seconds_to_last_epoch=round(marks[args.epochs], 1),
        peak_megabytes=result.peak_megabytes,
        val_map50=round(scores['bbox_mAP_50'], 3),
        val_map=round(scores['bbox_mAP'], 3),
    )


def time_mmdefect(args: argparse.Namespace, directory: Path, stream_file: Path) -> dict:
    flags = ('--data', args.data, '--img-size', args.img_size, '--device', args.device)
    flags += ('--work-dir', directory)
    result = run(*MMDEFECT, 'train', 'yolo11n_neu', *flags, '--epochs', args.epochs)
    run(*MMDEFECT, 'test', 'yolo11n_neu', directory / 'best.pth', *flags, '--split', 'val')
    detections = json.loads(next(directory.rglob('predictions.json')).read_text())
    summary = summarize_run(args, result, result.get_print_times('Log:', 'Epoch '), detections)
    detector = Detector(directory / 'best.pth', device=args.device, tile=0)
    images, rates = list(np.load(stream_file)), []
    for _ in range(4):
        start_time = time.perf_counter()
        rates.append(len(list(detector.stream(images))) / (time.perf_counter() - start_time))
    return dict(summary, images_per_second=round(max(rates)))


def time_peer(args: argparse.Namespace, directory: Path, stream_file: Path) -> dict:
    settings = dict(
        data=str(write_yolo_dataset(args.data, directory / 'data')),
        project=str(directory),
        stream_file=str(stream_file),
        device=0 if args.device == 'cuda' else 'cpu',
        imgsz=args.img_size,
        epochs=args.epochs,
        batch=16,
        optimizer='AdamW',
        lr0=0.001,
        momentum=0.9,
        warmup_bias_lr=0.0,
        cos_lr=True,
        close_mosaic=min(10, args.epochs // 5),
    )
    script = Path(__file__).with_name('peer_train.py')
    result = run(
        args.peer_python, script, json.dumps(settings), **create_peer_environment(directory)
    )
    ids = {x.file_name: x.id for x in read_split(get_annotation_path(args.data, 'val')).images}
    predictions = json.loads((directory / 'val/predictions.json').read_text())
    detections = [dict(box, image_id=ids[box['file_name']]) for box in predictions]
    return dict(
        summarize_run(args, result, result.get_print_times('PEER ', 'EPOCH DONE'), detections),
        images_per_second=round(result.report['images_per_second']),
        version=next(line.split()[1] for _, line in result.lines if line.startswith('PEER ')),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--peer-python', required=True, help='a Python that has ultralytics')
    parser.add_argument('--data', type=Path, default=Path('data/neu-det'))
    default_device = 'cuda' if torch.cuda.is_available() else 'cpu'
    parser.add_argument('--device', choices=['cpu', 'cuda'], default=default_device)
    parser.add_argument('--img-size', type=int, help='default: 640 on a GPU, 224 on a CPU')
    parser.add_argument('--epochs', type=int, default=20)
    args = parser.parse_args()
    is_cuda = args.device == 'cuda'
    args.img_size = args.img_size or (640 if is_cuda else 224)
    with tempfile.TemporaryDirectory() as temporary:
        directory, stream_file = Path(temporary), Path(temporary, 'images.npy')
        paths = sorted((args.data / 'images').iterdir())[:: 2 if is_cuda else 15]
        np.save(stream_file, [cv2.resize(cv2.imread(x), (args.img_size,) * 2) for x in paths])
        mmdefect_result = time_mmdefect(args, directory / 'mmdefect', stream_file)
        print(f'mmdefect: {mmdefect_result}', flush=True)
        peer_result = time_peer(args, directory / 'peer', stream_file)
    has_bfloat16 = not is_cuda and torch.cpu.get_capabilities().get('avx512_bf16')
    hardware = 'cuda' if is_cuda else 'bfloat16' if has_bfloat16 else 'float32'
    result = dict(
        device=torch.cuda.get_device_name() if is_cuda else 'cpu',
        epochs=args.epochs,
        mmdefect=mmdefect_result,
        ultralytics=peer_result,
        epoch_speed_ratio=round(
            peer_result['seconds_per_epoch'] / mmdefect_result['seconds_per_epoch'], 2
        ),
        stream_speed_ratio=round(
            mmdefect_result['images_per_second'] / peer_result['images_per_second'], 2
        ),
    )
    record(f'train_speed_{hardware}_{args.img_size}', result)


if __name__ == '__main__':
    main()
