"""Group images into the connected components of their links."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def find_connected_groups(count: int, links: Iterable[tuple[int, int]]) -> list[list[int]]:
    """Partition 0..count-1 so that linked indices are in one group."""
    rows, columns = np.array(list(links), int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(rows)), (rows, columns)), shape=(count, count))
    groups = defaultdict(list)
    for index, group in enumerate(connected_components(graph, directed=False)[1]):
        groups[group].append(index)
    return list(groups.values())


def is_oversized(group_size: int, total: int) -> bool:
    """Return whether a group is too large for a balanced split."""
    return group_size > max(total / 4, 20)
