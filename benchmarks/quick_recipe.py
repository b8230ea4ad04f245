"""How much sooner does steel_quick finish than Ultralytics' default 100 epochs of YOLO11n?

With fewer `--peer-epochs`, each remaining epoch counts as long as the fastest one that ran.
"""

import json
from pathlib import Path

import numpy as np
from measure import MMDEFECT, create_parser, record, run, temporary_directory
from peer import create_peer_environment, write_yolo_dataset

PEER_EPOCHS = 100


def train_peer(python: str, data: Path, directory: Path, epochs: int) -> list[float]:
    """Return the elapsed seconds at which training began and each epoch ended."""
    data_yaml = write_yolo_dataset(data, directory / 'data')
    settings = dict(data=str(data_yaml), project=str(directory), imgsz=224, batch=16, epochs=epochs)
    script = Path(__file__).with_name('peer_train.py')
    result = run(python, script, json.dumps(settings), **create_peer_environment(directory))
    return result.get_print_times('PEER ', 'EPOCH DONE')[: epochs + 1]


def main() -> None:
    parser = create_parser(__doc__, 'ultralytics')
    parser.add_argument('--peer-epochs', type=int, default=PEER_EPOCHS)
    args = parser.parse_args()
    with temporary_directory() as directory:
        flags = '--data', args.data, '--device', 'cpu'
        seconds = run(*MMDEFECT, 'train', 'steel_quick', '--work-dir', directory, *flags).seconds
        timestamps = train_peer(args.peer_python, args.data, directory / 'peer', args.peer_epochs)
        run(*MMDEFECT, 'test', 'steel_quick', directory / 'best.pth', *flags)
        metrics = json.loads((directory / 'metrics.json').read_bytes())
    peer_seconds = timestamps[-1] + (PEER_EPOCHS - args.peer_epochs) * float(
        np.diff(timestamps).min()
    )
    result = dict(
        seconds=round(seconds),
        test_map50=round(metrics['coco/bbox_mAP_50'], 3),
        test_map=round(metrics['coco/bbox_mAP'], 3),
    )
    peer = dict(seconds=round(peer_seconds), epochs_timed=args.peer_epochs)
    ratio = round(peer_seconds / seconds, 2)
    record('quick_recipe', dict(ratio=ratio, mmdefect=result, ultralytics=peer))


if __name__ == '__main__':
    main()
