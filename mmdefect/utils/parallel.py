"""Thread pools, progress bars and the usable CPU count."""

import contextlib
import functools
import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

MAX_THREADS = 8


@functools.cache
def read_cpu_quota(root: Path = Path('/')) -> float:
    """Return the lowest CPU quota, in cores, of this process's cgroups and their ancestors."""
    quotas, mount = [math.inf], root / 'sys/fs/cgroup'
    with contextlib.suppress(OSError):  # not Linux
        for line in (root / 'proc/self/cgroup').read_text(errors='replace').splitlines():
            _, controllers, name = line.split(':', 2)
            group = Path(name.lstrip('/'))
            # cgroup v2 has no controller list, and stores quota and period in one file.
            files = ('cpu.cfs_quota_us', 'cpu.cfs_period_us') if controllers else ('cpu.max',)
            for ancestor in (group, *group.parents):
                with contextlib.suppress(OSError, ValueError):  # another controller, or "max"
                    texts = [(mount / controllers / ancestor / x).read_text() for x in files]
                    quota, period = map(int, ' '.join(texts).split())
                    quotas.append(quota / period if quota > 0 else math.inf)
    return min(quotas)


def get_cpu_count() -> int:
    """Return the number of cores that the CPU affinity and a container's quota allow."""
    return math.ceil(min(os.process_cpu_count() or 1, read_cpu_quota()))


def show_progress[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterable[Item]:
    """Show a progress bar on a terminal, after a delay of one second."""
    return tqdm(items, description, total, leave=False, disable=None, delay=1)


def prefetch_results[Result](tasks: Iterable[Callable[[], Result]], depth: int) -> Iterator[Result]:
    """Yield each task's result, with up to `depth` in flight. Iterating `tasks` starts them."""
    pending: deque[Callable[[], Result]] = deque()
    for get_result in tasks:
        pending.append(get_result)
        if len(pending) > depth:
            yield pending.popleft()()
    while pending:
        yield pending.popleft()()


def stream_in_threads[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    is_inline: Callable[[Item], bool] | None = None,
) -> Generator[Result]:
    """Yield results in order. Items that cost less than a thread switch should be `is_inline`."""
    thread_count = min(get_cpu_count(), MAX_THREADS)
    pool = ThreadPoolExecutor(thread_count)
    try:
        if is_inline is None:
            yield from pool.map(function, items, buffersize=2 * thread_count)
            return
        tasks = (
            functools.partial(function, x) if is_inline(x) else pool.submit(function, x).result
            for x in items
        )
        yield from prefetch_results(tasks, 2 * thread_count)
    finally:
        pool.shutdown(cancel_futures=True)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> Iterator[Result]:
    return stream_in_threads(function, show_progress(items, description))
