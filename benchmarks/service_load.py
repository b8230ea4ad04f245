"""How many requests a second does the service handle, and is total_seconds response correct?

The script starts the service on loopback, and shares its cores.
"""

import argparse
import asyncio
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvloop
from measure import MMDEFECT, record, run

CONNECTION_COUNT = 8
INVALID_INTERVAL = 20

Case = tuple[bytes, list | None]  # a body, and its detections or None if it must be rejected


@contextmanager
def start_service(bundle: Path) -> Iterator[tuple[int, int]]:
    """Yield the process id and loopback port of a new service."""
    command = [*MMDEFECT, 'serve', '--model', bundle, '--port', '0']
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.pid, int(re.search(r':(\d+) ', server.stdout.readline())[1])
        finally:
            server.terminate()


def get_rss_megabytes(pid: int) -> int:
    return int(re.search(r'VmRSS:\s+(\d+)', Path(f'/proc/{pid}/status').read_text())[1]) // 1024


async def send_requests(port: int, cases: list[Case], count: int) -> int:
    """Return the index of correct responses. An HTTP library would cost more than the service."""
    indices = iter(range(count))

    async def run_connection() -> int:
        reader, writer = await asyncio.open_connection('127.0.0.1', port)
        correct_count = 0
        for index in indices:
            body, expected = cases[index % len(cases)]
            start = b'POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n'
            writer.write(start % len(body) + body)
            head = await reader.readuntil(b'\r\n\r\n')
            length = int(re.search(rb'content-length: (\d+)', head)[1])
            response = json.loads(await reader.readexactly(length))
            status = b'400' if expected is None else b'200'
            correct_count += head.split()[1] == status and response.get('detections') == expected
        writer.close()
        return correct_count

    return sum(await asyncio.gather(*(run_connection() for _ in range(CONNECTION_COUNT))))


def run_predict(args: argparse.Namespace) -> tuple[list[Case], float]:
    """The command's detections, and its images per second excluding start-up."""
    with tempfile.TemporaryDirectory() as directory:
        command = *MMDEFECT, 'predict', '--model', args.bundle, '--out', directory
        single_seconds, total_seconds = (
            min(run(*command, source).seconds for _ in range(3))
            for source in (next(args.images.iterdir()), args.images)
        )
        lines = list(map(json.loads, Path(directory, 'detections.jsonl').read_text().splitlines()))
    cases = [(Path(line['source']).read_bytes(), line['detections']) for line in lines]
    return cases, len(cases) / (total_seconds - single_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('bundle', type=Path)
    parser.add_argument('--images', type=Path, default=Path('data/neu-det/images'))
    parser.add_argument('--requests', type=int, default=50_000)
    args = parser.parse_args()
    valid_cases, predict_rate = run_predict(args)
    mixed = list(valid_cases)
    for index in range(0, len(mixed), INVALID_INTERVAL):
        body = mixed[index][0]
        mixed[index] = [b'', body[::-1], body[: len(body) // 2]][index % 3], None
    rates, correct_count, memory = [], 0, []
    with start_service(args.bundle) as (pid, port):
        for _ in range(3):
            started = time.perf_counter()
            rates.append(uvloop.run(send_requests(port, valid_cases, len(valid_cases))))
            rates[-1] /= time.perf_counter() - started
        for _ in range(10):
            correct_count += uvloop.run(send_requests(port, mixed, args.requests // 10))
            memory.append(get_rss_megabytes(pid))
    speed = dict(predict_per_second=round(predict_rate), service_per_second=round(max(rates)))
    checks = dict(requests=args.requests, correct_responses=correct_count, megabytes=memory)
    record('service_load', dict(speed, ratio=round(max(rates) / predict_rate, 2), **checks))


if __name__ == '__main__':
    main()
