"""Finding what separates the cells of a text, and cutting it there. A space stands for blanks."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from shoal.pipeline.io.tables.extra_rows import Row, count_titles, is_note

DELIMITERS = ("\t", ";", ",", "|", " ")
#: For a delimiter of several characters, which the parsers do not take.
STAND_IN = "\x1f"
_SAMPLE_ROWS = 200


def find_delimiter(
    sample: str, measure: Callable[[str, str], Any], marks: Iterable[str] = DELIMITERS
) -> str | None:
    """Return the first of the marks that score highest, or None if none scores.

    The measure is `evenness` for a table. For a list, whose rows may differ in length, it is
    `cuts_most` or `lines_cut`.
    """
    scores = {mark: score for mark in marks if mark in sample and (score := measure(sample, mark))}
    return max(scores, key=scores.__getitem__, default=None)


def declared_delimiter(text: str) -> str | None:
    """Return what Excel's first line, such as `sep=;`, declares."""
    declared = re.match(r'"?sep=([\t;,| ])"?[\t;,|]*\n', text)
    return declared[1] if declared else None


def lines_cut(sample: str, mark: str) -> int:
    """Count the lines that have the mark outside quotation marks."""
    lines = re.sub(r'(?<!\w)"[^"\n]*"', '""', sample).split("\n")
    return sum(len(line.split(None if mark == " " else mark, 1)) > 1 for line in lines)


def cuts_most(sample: str, mark: str) -> bool:
    return 2 * lines_cut(sample, mark) > len(sample.split("\n"))


def evenness(sample: str, mark: str, *, has_titles: bool = True) -> tuple[float, ...]:
    """Score how alike in length the mark makes the first rows."""
    if not (rows := [row for _, row in first_rows(sample, mark)]):
        return ()
    width, titles, share = outline(rows, has_titles=has_titles)
    # Words in a single column are often as many in each row.
    plain_top = all(row[0].startswith("#") for row in rows[:titles])
    if width < 2 or (mark == " " and not (share == 1 and plain_top)):
        return ()
    # A wrong delimiter may look even by taking the header for a title, or cutting quotes.
    whole = not any(cell.count('"') % 2 for row in rows for cell in row)
    return mark != " ", round(share, 1), share == 1 and not titles, whole


def outline(rows: Sequence[Row], *, has_titles: bool) -> tuple[int, int, float]:
    """Return a table's width, its number of titles, and the share of rows that have the width."""
    # Among equally common widths the later wins, since a title comes first.
    widths = Counter(len(row) for row in reversed(rows) if not is_note(row))
    width, count = (widths.most_common(1) or [(1, 1)])[0]
    titles = count_titles(rows, width) if has_titles else 0
    share = min(1, count / max(1, sum(not is_note(row) for row in rows[titles:])))
    # Some programs end each row with the delimiter, but not the header.
    if len(rows[titles]) == width - 1 and not any(row[-1] for row in rows[titles + 1 :]):
        width -= 1
    return width, titles, share


def split_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with the number of lines before it."""
    if delimiter == " ":
        text = "\n".join(line.strip(" ") for line in text.replace("\t", " ").split("\n"))
    elif len(delimiter) > 1:
        text, delimiter = text.replace(delimiter, STAND_IN), STAND_IN
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines_before = 0
    for row in reader:
        if any(cell.strip() for cell in row):
            yield lines_before, row
        lines_before = reader.line_num


def first_rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Return the start of `split_rows`, up to any cell that is too long for its parser."""
    rows: list[tuple[int, list[str]]] = []
    with suppress(csv.Error):
        rows.extend(islice(split_rows(text, delimiter), _SAMPLE_ROWS))
    return rows


def unquoted(cell: str) -> str:
    """Return a cell that no parser has read, without a spreadsheet's quotation marks."""
    quoted = re.fullmatch(r'"((?:[^"]++|"")*+)"', cell := cell.strip())
    return quoted[1].replace('""', '"').strip() if quoted else cell
