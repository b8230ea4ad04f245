"""Measure `learn` on KolektorSDD and the magnetic tiles, beside anomalib's models.

DATA holds `kolektor` and `magnetic-tile`, each with the JPEG directories `reference`, `good` and
`defective`. Split 0 is that one; the others deal the defect-free images again. The defaults of
`learn` were chosen on the defective images of even index, so `auroc` counts only the others.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from measure import MMDEFECT, record, run, temporary_directory

from mmdefect import Detector
from mmdefect.evaluation.image_level import compute_auroc

DATASETS = ('kolektor', 'magnetic-tile')
WALL_TIME_KEYS = ('fit_seconds', 'ms_per_image')


def split_images(root: Path, split: int) -> list[list[Path]]:
    """Return the reference, good and defective images."""
    reference, good, defective = (
        sorted((root / name).rglob('*.jpg')) for name in ('reference', 'good', 'defective')
    )
    defect_free = [*reference, *good]
    if split:
        np.random.default_rng(split).shuffle(defect_free)
    return [sorted(defect_free[: len(reference)]), defect_free[len(reference) :], defective]


def measure_mmdefect(reference: list[Path], scored: list[Path], directory: Path) -> dict:
    fitting = run(*MMDEFECT, 'learn', *reference, '--out', directory / 'bundle')
    detector = Detector(directory / 'bundle', score_thr=0.5)
    scores = [x.scores[0] for x in detector.with_threshold(0).stream(scored)]
    start, cpu_start = time.perf_counter(), time.process_time()
    is_flagged = [bool(len(x)) for x in detector.stream(scored)]
    return dict(
        scores=scores,
        is_flagged=is_flagged,
        fit_seconds=fitting.seconds,
        fit_megabytes=fitting.peak_megabytes,
        ms_per_image=1000 * (time.perf_counter() - start) / len(scored),
        cpu_ms_per_image=1000 * (time.process_time() - cpu_start) / len(scored),
    )


def measure_peer(
    python: str, peer: str, reference: list[Path], scored: list[Path], directory: Path
) -> dict:
    path = directory / 'paths.json'
    path.write_text(json.dumps(dict(reference=reference, scored=scored), default=str))
    script = Path(__file__).with_name('peer_anomaly.py')
    result = run(python, script, path, peer, HF_HUB_OFFLINE='1')
    return dict(result.report, fit_megabytes=result.peak_megabytes)


def summarize_scores(report: dict, good_count: int) -> dict:
    good, defective = np.split(report.pop('scores'), [good_count])
    summary = dict(
        auroc=compute_auroc(defective[1::2], good), auroc_all=compute_auroc(defective, good)
    )
    if is_flagged := report.pop('is_flagged', None):
        summary['false_alarms'] = sum(is_flagged[:good_count])
        summary['detected'] = sum(is_flagged[good_count:])
    return {key: round(value, 3) for key, value in (summary | report).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=Path)
    parser.add_argument(
        '--peer-python', help='a Python with anomalib, and its backbones in the cache'
    )
    parser.add_argument('--peers', nargs='+', choices=('padim', 'patchcore'), default=['padim'])
    parser.add_argument('--datasets', nargs='+', choices=DATASETS, default=DATASETS)
    parser.add_argument('--name', default='anomaly', help='of the results file')
    parser.add_argument('--splits', type=int, default=1)
    parser.add_argument('--no-wall-times', action='store_true', help='on a machine that is busy')
    arguments = parser.parse_args()
    results: dict[str, list] = {name: [] for name in arguments.datasets}
    for name, rows in results.items():
        for split in range(arguments.splits):
            reference, good, defective = split_images(arguments.data / name, split)
            with temporary_directory() as directory:
                job = reference, good + defective, directory
                reports = dict(mmdefect=measure_mmdefect(*job))
                for peer in arguments.peers if arguments.peer_python and not split else ():
                    reports[peer] = measure_peer(arguments.peer_python, peer, *job)
            for method, report in reports.items():
                for key in WALL_TIME_KEYS if arguments.no_wall_times else ():
                    del report[key]
                counts = dict(method=method, split=split, good=len(good), defective=len(defective))
                rows.append(counts | summarize_scores(report, len(good)))
                print(name, rows[-1], flush=True)
    record(arguments.name, results)


if __name__ == '__main__':
    main()
