"""Measure the latency of one image."""

import itertools
import time
from collections.abc import Sequence

import numpy as np

from mmdefect.inference.detector import Detector, Image
from mmdefect.io.images import to_bgr

WARM_UP_RUNS, MIN_RUNS, MAX_RUNS = 2, 3, 100


def measure_latency(detector: Detector, images: Sequence[Image], seconds: float = 1.0) -> dict:
    """Return the median milliseconds per stage at batch size 1, with the detector's thresholds.

    Preprocessing includes reading the file. Tiles run sequentially.
    """
    durations: list[np.ndarray] = []
    for image in itertools.islice(itertools.cycle(images), WARM_UP_RUNS + MAX_RUNS):
        timestamps = [time.perf_counter()]
        decoded = detector.decode_image(image)
        inputs = list(map(to_bgr, decoded.generate_inputs()))
        timestamps.append(time.perf_counter())
        predictions = [detector.backend.submit(x, latency_mode=True)() for x in inputs]
        timestamps.append(time.perf_counter())
        outputs = [detector.suppress_boxes(x, decoded.is_tiled) for x in predictions]
        detector.postprocess(decoded, outputs)
        durations.append(np.diff([*timestamps, time.perf_counter()]))
        if len(durations) >= WARM_UP_RUNS + MIN_RUNS and np.sum(durations[WARM_UP_RUNS:]) > seconds:
            break
    pre, inference, post = (1000 * np.median(durations[WARM_UP_RUNS:], 0)).tolist()
    fps = 1000 / (pre + inference + post)
    times = dict(preprocess_ms=pre, inference_ms=inference, postprocess_ms=post, fps=fps)
    return {f'speed/{key}': value for key, value in times.items()}
