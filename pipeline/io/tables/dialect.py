"""How a file of delimited text is written, as its first lines tell."""

import re
from functools import partial
from itertools import islice
from typing import NamedTuple

from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.io.tables import delimiters
from shoal.pipeline.io.tables.row_ends import row_ends
from shoal.pipeline.io.text import with_line_feeds

_MOST_COLUMNS = 200_000
_SAMPLE_BYTES, _MOST_SAMPLE_BYTES = 1 << 17, 1 << 23
_COLONS = re.compile(rb"[^\s,;|:\"]++(?:::[^\s:]++){2,}\n")


class Dialect(NamedTuple):
    delimiter: str
    width: int
    title_lines: int
    #: Whether quotes keep the spaces at a cell's ends, and the CRs in it.
    keeps_spaces: bool = False
    keeps_crs: bool = False
    #: Whether the file has MovieLens's `::` for each delimiter.
    has_colons: bool = False


def find_dialect(start: bytes, source: object, header: bool | None) -> Dialect:
    """Return how a file is written, given its start as UTF-8: at least up to its `sample_end`."""
    content = with_line_feeds(start)
    sample = content[: sample_end(content)]
    has_colons = bool(_COLONS.match(sample)) and b"\t" not in sample
    dialect = _layout(sample.replace(b"::", b"\t") if has_colons else sample, source, header)
    if dialect.width > _MOST_COLUMNS:
        raise InputError(
            f"{source} has {dialect.width:,} columns, and a table may have {_MOST_COLUMNS:,}."
        )
    # Quotes mean nothing of the kind in a file that has them around every name.
    keeps_spaces = not re.match(rb'"(?:\w(?:[\w .-]*\w)?)?"', start[:1000])
    first = after_any_lines(start, dialect.title_lines)
    top = start[first : first + _SAMPLE_BYTES]
    ends = row_ends(top, dialect.delimiter)
    keeps_crs = len(ends) > 0 and all(re.match(rb"[^\r]\n", top[n - 2 : n]) for n in ends[[0, -1]])
    return dialect._replace(keeps_spaces=keeps_spaces, keeps_crs=keeps_crs, has_colons=has_colons)


def sample_end(content: bytes) -> int:
    """Return where the lines end that decide the dialect of text with line feeds."""
    start = _first_line(content)
    end = max(after_lines(content, 5, start), after_lines(content, 1, start + _SAMPLE_BYTES))
    return min(end, start + _MOST_SAMPLE_BYTES)


def after_any_lines(content: bytes, lines: int) -> int:
    """Do as `after_lines` does, for lines that end in any way."""
    ends = (found.end() for found in re.finditer(rb"\r\n?|\n", content))
    return next(islice(ends, min(lines - 1, len(content)), None), len(content)) if lines else 0


def after_lines(content: bytes, lines: int, start: int = 0) -> int:
    """Return the position after so many lines, or the end."""
    for _ in range(lines):
        if not (start := content.find(b"\n", start) + 1):
            return len(content)
    return start


def _first_line(content: bytes) -> int:
    start = after_lines(content, options.skip_rows() or 0)
    return re.compile(rb"(?:[ \t]*+\n)*+").match(content, start).end()  # type: ignore[union-attr]


def _layout(content: bytes, source: object, header: bool | None) -> Dialect:
    """Find the delimiter, the width and the header from the first rows."""
    skipped, given = options.skip_rows(), options.delimiter()
    given = given or delimiters.declared_delimiter(content[:_SAMPLE_BYTES].decode(errors="ignore"))
    start = _first_line(content)
    above, sample = content.count(b"\n", 0, start), content[start:].decode(errors="ignore")
    if not sample.strip():
        below = f" below line {skipped}" if skipped else ""
        raise InputError(f"Cannot read {source}: it is empty{below}.")
    # A spreadsheet that writes decimal commas has no delimiter to write in a single column.
    if (
        header
        and not given
        and re.fullmatch(r"[^\d,\n][^,;|\t\n]*\n(?:-?\d++(?:,\d++)?(?:\n|\Z))++", sample)
    ):
        given = ";"
    measure = partial(delimiters.evenness, has_titles=skipped is None)
    delimiter = given or delimiters.find_delimiter(sample, measure)
    if not delimiter or not (first := delimiters.first_rows(sample, delimiter)):
        return Dialect(delimiter or ",", 1, above)
    width, titles, _ = delimiters.outline([row for _, row in first], has_titles=skipped is None)
    return Dialect(delimiter, width, above + first[titles][0])
