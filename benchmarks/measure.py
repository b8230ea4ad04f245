"""The harness of every benchmark: arguments, subprocess timing and result files. Linux only."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from mmdefect.data.store import NEU_DET_ROOT
from mmdefect.utils.parallel import get_cpu_count

RESULTS = Path(__file__).parent / 'results'
MMDEFECT = (sys.executable, '-m', 'mmdefect')


class Run(NamedTuple):
    seconds: float
    peak_megabytes: int
    lines: list[tuple[float, str]]  # each with the elapsed seconds at which it was printed

    def get_print_times(self, *prefixes: str) -> list[float]:
        return [seconds for seconds, line in self.lines if line.startswith(prefixes)]

    @property
    def report(self) -> dict:
        """The JSON that a worker script printed after `REPORT`."""
        line = next(line for _, line in self.lines if line.startswith('REPORT'))
        return json.loads(line.removeprefix('REPORT'))


def create_parser(description: str | None, peer_packages: str = '') -> argparse.ArgumentParser:
    """A parser with --data, and with --peer-python if the baseline needs `peer_packages`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument('--data', type=Path, default=Path(NEU_DET_ROOT))
    if peer_packages:
        parser.add_argument('--peer-python', required=True, help=f'a Python with {peer_packages}')
    return parser


@contextmanager
def temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def run(*command: object, statuses: Container[int] = (0,), **environment: str) -> Run:
    """Run `command`, and exit with its last output unless it ends with one of `statuses`."""
    started = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | environment,
    )
    lines = [(time.perf_counter() - started, line.rstrip()) for line in process.stdout]
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in statuses:
        sys.exit('\n'.join([f'{command} failed:', *(line for _, line in lines[-30:])]))
    return Run(time.perf_counter() - started, usage.ru_maxrss // 1024, lines)


def time_inference(python: str, directory: Path, env: dict[str, str], **settings: Any) -> dict:
    """Run `time_inference.py` on the images in `directory`, and return its report."""
    script, settings['cpu_count'] = Path(__file__).with_name('time_inference.py'), get_cpu_count()
    return run(python, script, json.dumps(settings, default=str), directory, **env).report


def export_bundles(
    checkpoint: Path, data: Path, directory: Path, *flags: object
) -> dict[str, Path]:
    """Export the default and the INT8 bundle. INT8 loses more at a size other than training's."""
    precisions = dict(default=(), int8=('--int8', '--data', data, '--tolerance', 0.05))
    for name, precision in precisions.items():
        run(*MMDEFECT, 'export', checkpoint, '--out', directory / name, *flags, *precision)
    return {name: directory / name for name in precisions}


def measure_alternately(subjects: dict, round_count: int, measure: Callable[[Any], dict]) -> dict:
    """Interleave the subjects, so that load affects all alike, and keep each one's best round."""
    rounds = [{name: measure(x) for name, x in subjects.items()} for _ in range(round_count)]
    return {
        name: min((results[name] for results in rounds), key=lambda x: x['ms_per_image'])
        for name in subjects
    }


def record(name: str, result: dict) -> None:
    """Print `result` with the machine's description, and write it to `results/NAME.json`."""
    cpu = next(x for x in Path('/proc/cpuinfo').read_text().splitlines() if 'model name' in x)
    machine = dict(
        cpu=cpu.partition(':')[2].strip(),
        cores=get_cpu_count(),
        python=platform.python_version(),
        torch=version('torch'),
    )
    text = json.dumps(dict(result, machine=machine), indent=2)
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f'{name}.json').write_text(text + '\n')
    print(text)
