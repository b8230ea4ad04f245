"""How much mAP50 does a model keep under camera faults, and does it flag blank frames?"""

from pathlib import Path

import numpy as np
from measure import create_parser, record

from mmdefect import Detector
from mmdefect.evaluation.coco import score_coco
from mmdefect.evaluation.split_run import SplitRun
from mmdefect.evaluation.table import get_robustness_rows

UNTRAINED_KINDS = ('glare', 'dirt', 'gamma', 'hot_pixels')  # absent from the training pipeline
BLANK_SHAPES = ((200, 200), (120, 200))  # the second is letterboxed
BLANK_NOISE = (0, 2)  # grey levels


def count_flagged_blanks(detector: Detector) -> dict[str, int]:
    generator = np.random.default_rng(0)
    frames = [
        generator.normal(level, noise, shape).round().clip(0, 255).astype(np.uint8)
        for level in range(256)
        for shape in BLANK_SHAPES
        for noise in BLANK_NOISE
    ]
    return dict(frames=len(frames), flagged=sum(len(x) > 0 for x in detector.stream(frames)))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument('--model', default='steel_neu')
    parser.add_argument('--split', default='val', choices=['val', 'test'])
    args = parser.parse_args()
    run = SplitRun.open(Detector(args.model, score_thr=0), args.data, args.split)
    clean = score_coco(run.split, run.compute_results())['bbox_mAP_50']
    rows = get_robustness_rows(run.measure_model(robustness=True))
    result = dict(
        split=args.split,
        clean_map50=round(clean, 3),
        map50_by_strength={kind: np.round(row, 3).tolist() for kind, row in rows.items()},
        kept_fraction=round(np.mean([*rows.values()]) / clean, 3),
        kept_fraction_untrained=round(np.mean([rows[x] for x in UNTRAINED_KINDS]) / clean, 3),
        blank=count_flagged_blanks(Detector(args.model)),
    )
    record(f'camera_faults_{Path(args.model).stem}', result)


if __name__ == '__main__':
    main()
