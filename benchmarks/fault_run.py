"""Does a training run survive repeated kills, a full disk and a NaN loss?

It passes if every checkpoint opens after every fault, no saved epoch is lost, and the final
weights equal those of an uninterrupted run.
"""

import argparse
import random
import resource
import subprocess
import sys
import time
from pathlib import Path

from measure import MMDEFECT, record, run, temporary_directory
from tqdm import trange

from mmdefect.config import find_config
from mmdefect.engine.checkpoint import read_checkpoint

NAN_LOSS_CONFIG = """
_base_ = {base!r}
model = dict(bbox_head=dict(loss_cls=dict(loss_weight=float('nan'))))
"""


def read_saved_epoch(directory: Path) -> int:
    """Open every checkpoint, and return the epoch that a resume would start from."""
    epochs = {path.name: read_checkpoint(path)['meta']['epoch'] for path in directory.glob('*.pth')}
    return epochs.get('last.pth', 0)


def require_true(condition: bool, failure: str) -> None:
    if not condition:
        sys.exit(f'FAILED: {failure}')


def limit_file_size() -> None:
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, 2**22))  # less than any checkpoint


def kill_at_random(command: list[str], directory: Path, generator: random.Random) -> bool:
    """Return whether the kill interrupted a checkpoint write."""
    before, started = read_saved_epoch(directory), time.time()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()  # the imports before this line touch no file
        time.sleep(generator.uniform(0, 2))
        require_true(process.poll() is None, 'the run ended before the kill; raise --epochs')
        process.kill()
    require_true(read_saved_epoch(directory) >= before, 'a saved epoch was lost')
    return any(path.stat().st_mtime > started for path in directory.glob('*.partial'))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--kills', type=int, default=30)
    parser.add_argument('--epochs', type=int, default=160)
    parser.add_argument('--seed', type=int, default=0)
    args = parser.parse_args()
    with temporary_directory() as root:
        run(*MMDEFECT, 'data', 'synthetic', '--out', root / 'labelled', '--images', 40)
        run(*MMDEFECT, 'data', 'import', root / 'labelled', '--out', root / 'data')
        nan_config = root / 'nan_loss.py'
        nan_config.write_text(NAN_LOSS_CONFIG.format(base=str(find_config('psc_yolo_neu'))))
        reference, directory = root / 'reference', root / 'faulty'

        def get_command(work_dir: Path, config: object = 'psc_yolo_neu') -> list[str]:
            flags = ('--data', root / 'data', '--img-size', 64, '--epochs', args.epochs, '--resume')
            argv = (*MMDEFECT, 'train', config, *flags, '--device', 'cpu', '--work-dir', work_dir)
            return list(map(str, argv))

        run(*get_command(reference))
        generator = random.Random(args.seed)
        interrupted_write_count = sum(
            kill_at_random(get_command(directory), directory, generator) for _ in trange(args.kills)
        )
        last, epoch = (directory / 'last.pth').read_bytes(), read_saved_epoch(directory)
        for command, limit in (
            (get_command(directory), limit_file_size),
            (get_command(directory, nan_config), None),
        ):
            result = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
            require_true(result.returncode == 1 and '--resume' in result.stderr, result.stderr)
            require_true((directory / 'last.pth').read_bytes() == last, 'last.pth was overwritten')
        run(*get_command(directory))
        for name in ('best.pth', 'last.pth'):
            actual, expected = (
                read_checkpoint(x / name)['state_dict'] for x in (directory, reference)
            )
            require_true(
                all(actual[key].equal(expected[key]) for key in expected), f'{name} differs'
            )
    result = dict(
        kills=args.kills, kills_during_a_write=interrupted_write_count, epoch_at_last_kill=epoch
    )
    record('fault_run', dict(result, epochs=args.epochs))


if __name__ == '__main__':
    main()
