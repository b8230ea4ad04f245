"""Time one model from files to results. Runs in mmdefect's environment or in the baseline's.

Each loader returns a function for one path and one for a directory. The latter returns the rows
(x1, y1, x2, y2, score, label) of each image.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

WARM_UP_COUNT, LATENCY_COUNT = 5, 300


def load_mmdefect(settings: dict) -> tuple[Callable, Callable]:
    from mmdefect import Detector

    detector = Detector(
        settings['model'], backend=settings.get('backend'), score_thr=settings.get('threshold')
    )
    return detector, lambda directory: [
        np.column_stack([x.boxes, x.scores, x.labels])
        for x in detector.stream(sorted(directory.iterdir()))
    ]


def use_all_cores(settings: dict) -> None:
    """By default, Ultralytics' PyTorch path leaves one core idle after its first prediction."""
    import torch

    if settings['model'].endswith('.pt'):
        torch.set_num_threads(settings['cpu_count'])


def load_ultralytics(settings: dict) -> tuple[Callable, Callable]:
    from ultralytics import YOLO

    yolo, size = YOLO(settings['model'], task='detect'), settings['size']
    options = dict(imgsz=size, iou=0.5, verbose=False)
    yolo.predict(np.zeros((size, size, 3), np.uint8), **options)
    use_all_cores(settings)
    return (
        lambda path: yolo.predict(path, **options),
        lambda directory: [x.boxes.data for x in yolo.predict(directory, stream=True, **options)],
    )


def load_sahi(settings: dict) -> tuple[Callable, Callable]:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model = AutoDetectionModel.from_pretrained(
        'ultralytics',
        model_path=settings['model'],
        confidence_threshold=settings['threshold'],
        image_size=settings['size'],
        device='cpu',
        task='detect',
    )
    tiling = [settings['tile']] * 2 + [settings['overlap']] * 2 + [settings['whole_frame']]

    def detect(path: Path) -> np.ndarray:
        result = get_sliced_prediction(str(path), model, *tiling, verbose=0)
        use_all_cores(settings)
        objects = result.object_prediction_list
        return np.array([[*x.bbox.to_xyxy(), x.score.value, x.category.id] for x in objects])

    return detect, lambda directory: list(map(detect, sorted(directory.iterdir())))


def time_call(function: Callable, argument: Path) -> tuple[float, list]:
    started = time.perf_counter()
    result = function(argument)
    return time.perf_counter() - started, result


def main() -> None:
    settings, directory = json.loads(sys.argv[1]), Path(sys.argv[2])
    loaders = dict(mmdefect=load_mmdefect, ultralytics=load_ultralytics, sahi=load_sahi)
    detect, detect_all = loaders[settings['tool']](settings)
    paths = sorted(directory.iterdir())
    if settings.get('is_tiled'):  # one pass, which takes seconds
        detect(paths[0])
        seconds, rows = time_call(detect_all, directory)
        report = dict(detections=[x.tolist() for x in rows])
    else:
        latencies = [time_call(detect, x)[0] for x in paths[:WARM_UP_COUNT] + paths[:LATENCY_COUNT]]
        p50, p99 = (1000 * np.percentile(latencies[WARM_UP_COUNT:], [50, 99])).round(2)
        durations = []  # the first pass also warms up
        while len(durations) < 2 or (len(durations) < 6 and sum(durations) < 3):
            seconds, rows = time_call(detect_all, directory)
            durations.append(seconds)
        seconds, report = min(durations), dict(p50_ms=p50, p99_ms=p99, boxes=sum(map(len, rows)))
    print('REPORT', json.dumps(dict(ms_per_image=round(1000 * seconds / len(paths), 2), **report)))


if __name__ == '__main__':
    main()
