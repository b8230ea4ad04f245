"""How fast and accurate is tiling, against SAHI with the same weights, tile and overlap?

The 3,024 px frames are the test images, packed in rows at their original scale, with their labels.
"""

import sys
from pathlib import Path

import numpy as np
from measure import (
    create_parser,
    export_bundles,
    measure_alternately,
    record,
    temporary_directory,
    time_inference,
)
from peer import create_peer_environment, export_for_peer

from mmdefect.data.store import StoredImage, StoredSplit, get_annotation_path, read_split
from mmdefect.evaluation.coco import score_coco
from mmdefect.evaluation.results import to_results
from mmdefect.inference.bundle import read_manifest
from mmdefect.io.images import read_image, to_bgr, write_image

SIDE = 3024


def write_frames(data: Path, directory: Path) -> StoredSplit:
    split, layouts = read_split(get_annotation_path(data, 'test')), []
    left = top = bottom = SIDE
    for image in sorted(split.images, key=lambda image: image.size):
        width, height = image.size
        if left + width > SIDE:
            left, top = 0, bottom
        if top + height > SIDE:
            left = top = bottom = 0
            layouts.append([])
        layouts[-1].append((image, left, top))
        left, bottom = left + width, max(bottom, top + height)
    frames = []
    directory.mkdir()
    for index, layout in enumerate(layouts):
        pixels = np.full((SIDE, SIDE, 3), 114, np.uint8)
        for image, x, y in layout:
            patch = to_bgr(read_image(data / 'images' / image.file_name))
            pixels[y : y + patch.shape[0], x : x + patch.shape[1]] = patch
        write_image(directory / f'{index:03d}.jpg', pixels)
        boxes = np.concatenate([image.boxes + (x, y) * 2 for image, x, y in layout])
        labels = np.concatenate([image.labels for image, _, _ in layout])
        frames.append(StoredImage(index, f'{index:03d}.jpg', (SIDE, SIDE), boxes, labels))
    split.images[:] = frames
    return split


def score_detections(split: StoredSplit, detections: list[list]) -> dict:
    results, ids = [], np.array(split.category_ids)
    for image, rows in zip(split.images, detections, strict=True):
        table = np.reshape(rows, (-1, 6))
        results += to_results(image.id, table[:, :4], table[:, 4], ids[table[:, 5].astype(int)])
    scores = score_coco(split, results)
    return dict(map50=round(scores['bbox_mAP_50'], 3), map=round(scores['bbox_mAP'], 3))


def main() -> None:
    parser = create_parser(__doc__, 'ultralytics and sahi')
    parser.add_argument('checkpoint', type=Path, help='of a YOLO11n that was trained on tiles')
    parser.add_argument('--rounds', type=int, default=2)
    parser.add_argument('--name', default='tiled_speed', help='of the results file')
    args = parser.parse_args()
    with temporary_directory() as directory:
        frames, peer_directory = directory / 'frames', directory / 'peer'
        split = write_frames(args.data, frames)
        bundles = export_bundles(args.checkpoint, args.data, directory)
        subjects = {name: dict(tool='mmdefect', model=path) for name, path in bundles.items()}
        tiling = read_manifest(bundles['default']).framing
        size, env = tiling.input_size[0], create_peer_environment(peer_directory)
        models = export_for_peer(args.peer_python, args.checkpoint, args.data, size, peer_directory)
        for name, model in models.items():
            # SAHI's default whole-frame pass stays enabled only for its default back end.
            settings = dict(tiling.tiling, size=size, whole_frame=name == 'pytorch')
            subjects[f'sahi_{name}'] = dict(settings, tool='sahi', model=model)

        def measure(settings: dict, threshold: float = 0.25) -> dict:
            python = args.peer_python if settings['tool'] == 'sahi' else sys.executable
            report = time_inference(
                python, frames, env, **settings, threshold=threshold, is_tiled=True
            )
            scores = score_detections(split, report.pop('detections'))
            return report | scores

        results = measure_alternately(subjects, args.rounds, measure)
        for name, settings in subjects.items():
            scores = measure(settings, 0.01)
            results[name] |= {f'{key}_from_0.01': scores[key] for key in ('map50', 'map')}
    ms = {name: x['ms_per_image'] for name, x in results.items()}
    fastest = min(x for name, x in ms.items() if name.startswith('sahi'))
    ratios = {
        f'{name}_to_{peer}': round(peer_ms / ms[name], 2)
        for name in bundles
        for peer, peer_ms in dict(pytorch=ms['sahi_pytorch'], fastest=fastest).items()
    }
    record(args.name, dict(ratios=ratios, frames=len(split.images), **results))


if __name__ == '__main__':
    main()
