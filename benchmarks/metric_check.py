"""Do mmdefect's `ultralytics/` metrics equal those of Ultralytics 8.3 on the same predictions?"""

import json
from pathlib import Path

from measure import create_parser, record, run, temporary_directory
from peer import create_peer_environment

from mmdefect.data.store import get_annotation_path, read_split
from mmdefect.evaluation.assessment import compute_all_metrics
from mmdefect.evaluation.results import group_by_image, read_results


def main() -> None:
    parser = create_parser(__doc__, "'ultralytics<8.4'")
    parser.add_argument('predictions', type=Path, help='for the test split')
    args = parser.parse_args()
    split = read_split(get_annotation_path(args.data, 'test'))
    results = read_results(args.predictions, split)
    images = [
        [
            x.tolist()
            for x in (output.boxes, output.scores, output.labels, image.boxes, image.labels)
        ]
        for image, output in zip(split.images, group_by_image(split, results), strict=True)
    ]
    with temporary_directory() as directory:
        (path := directory / 'images.json').write_text(json.dumps(images))
        script = Path(__file__).with_name('peer_score.py')
        expected = run(args.peer_python, script, path, **create_peer_environment(directory)).report
    version, actual = expected.pop('version'), compute_all_metrics(split, results)[0]
    pairs = {key: dict(actual=actual[key], expected=value) for key, value in expected.items()}
    record('metric_check', dict(pairs, version=version))


if __name__ == '__main__':
    main()
