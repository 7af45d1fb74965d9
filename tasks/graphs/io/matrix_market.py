"""Matrix Market files, which SciPy parses."""

import io
import re

import numpy as np
import pandas as pd
from scipy import sparse

from shoal._errors import InputError
from shoal.tasks.graphs.graph import Graph
from shoal.tasks.graphs.io.numeric_edge_list import MATRIX_MARKET

_NUMBERS = b"0123456789+-.eE \t\n"
_VALUES = {"pattern": 0, "complex": 2}
#: A row takes memory even if it is empty. A file may claim so many, or so many for each entry.
_MOST_ROWS, _MOST_ROWS_PER_ENTRY = 10**7, 10


def is_matrix_market(content: bytes) -> bool:
    """Recognise the banner."""
    return MATRIX_MARKET.match(content) is not None


def parse_matrix(content: bytes, source: object, directed: bool | None) -> Graph:
    """Return the graph of a square matrix, whose nodes are numbered from 1 as in the file."""
    from scipy.io import mminfo, mmread

    content = MATRIX_MARKET.sub(b"%%MatrixMarket", content, count=1).rstrip() + b"\n"
    _check_numbers(content, source)
    try:
        n_rows, n_columns, n_entries, layout, field, _ = mminfo(io.BytesIO(content))
        if n_rows != n_columns or n_rows >= 2**31:
            raise ValueError(f"a graph needs a square matrix, not {n_rows} x {n_columns}")
        if n_entries > 2 * len(content):  # SciPy would make room for them all first.
            raise ValueError(f"it announces {n_entries:,} entries, so it must be cut short")
        if n_rows > (most := max(_MOST_ROWS, _MOST_ROWS_PER_ENTRY * n_entries)):
            raise ValueError(
                f"it announces {n_rows:,} rows for {n_entries:,} entries, and the limit is "
                f"{most:,}. To leave out the empty rows, remove the header and read an edge list"
            )
        body = content[_end_of_comments(content) :]
        if field == "integer" and any(mark in body for mark in (b".", b"e", b"E")):
            raise ValueError("it announces integers, but has decimals. Change 'integer' to 'real'")
        width = (2 if layout == "coordinate" else 0) + _VALUES.get(field, 1)
        if _count_numbers(body) > 3 + width * n_entries:  # SciPy skips the rest of a line.
            raise ValueError(
                f"it has more numbers than it announces: {n_entries:,} x {width}, for {field} "
                "entries. Mend its first lines, or remove them and read an edge list"
            )
        entries = sparse.coo_array(mmread(io.BytesIO(content)))
        if field == "pattern":  # As in an edge list, a repeat gives no weight.
            entries = entries.astype(bool).tocsr()
        return Graph(entries, directed=directed, nodes=pd.RangeIndex(1, n_rows + 1))
    except (ValueError, OverflowError) as error:
        raise InputError(f"Cannot read {source}: {str(error).rstrip('.')}.") from None


def _end_of_comments(content: bytes) -> int:
    head = re.match(rb"(?:[ \t]*(?:%.*)?\n)*+", content)
    return head.end() if head else 0


def _count_numbers(body: bytes) -> int:
    """Count the words of text that ends in a line feed."""
    blank = np.frombuffer(body, np.uint8) <= ord(" ")
    return int(np.count_nonzero(blank[1:] > blank[:-1]))


def _check_numbers(content: bytes, source: object) -> None:
    """SciPy reads what it can of a number and skips the rest of the line, so 0,5 would be 0."""
    start = _end_of_comments(content)
    if odd := content[start:].translate(None, _NUMBERS):
        place = content.index(odd[:1], start)
        number = content.count(b"\n", 0, place) + 1
        line = content[content.rfind(b"\n", 0, place) + 1 : content.index(b"\n", place)]
        raise InputError(
            f"{source}, line {number} is {line.decode()[:40]!r}, but Matrix Market has only finite "
            "numbers there, with decimal points and blanks between them."
        )
