"""Write CSV files, escaping cells that a spreadsheet would evaluate."""

import codecs
import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mmdefect.utils.files import atomic_write


def _escape_formula(cell: object) -> object:
    """Prefix an apostrophe to a cell that starts like a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(('=', '+', '-', '@'))
    return f"'{cell}" if is_formula else cell


@contextmanager
def open_spreadsheet(path: Path, header: Sequence[str]) -> Iterator[Callable[[Iterable], object]]:
    """Yield a function that writes one row."""
    # Without the BOM, Excel reads the system's code page. Quotes keep a semicolon within a name
    # from starting a cell where that is the separator.
    with atomic_write(path) as file:
        stream = codecs.getwriter('utf-8-sig')(file, 'backslashreplace')
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_escape_formula, header))
        yield lambda row: writer.writerow(map(_escape_formula, row))
