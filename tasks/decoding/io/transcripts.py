"""Lists of transcripts and of words: lines of text, or the same as a spreadsheet saves them.

They seldom have a header, and their rows differ in length, so the table reader would take some rows
for titles. It gets only the files whose header names the columns.
"""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.io.text import read_bytes, to_utf8

#: The number and the filled cells of each line that has any.
Rows = list[tuple[int, list[str]]]
#: The names that a column may have, the likeliest first.
Names = tuple[str, ...]

_BINARY = (b"PK\3\4", b"PAR1", b"\xd0\xcf\x11\xe0")
_MOST_TITLES = 30
_ID_COLUMNS = ("id", "idx", "uttid", "utteranceid", "utterance")
_TEXT_COLUMNS = ("truth", "text", "transcript", "transcription", "sentence")
_PHRASE_COLUMNS = ("phrase", "hotword", "word", "text")
_WEIGHT_COLUMNS = ("weight", "boost", "score")


def read_truths(path: str | os.PathLike[str], ids: Sequence[object]) -> dict[object, str]:
    """Return the text of each of `ids`, from a file that may hold others too."""
    return truths_of(ids, read_transcripts(path, {str(name) for name in ids}), path)


def truths_of(ids: Sequence[object], texts: Mapping[str, str], source: object) -> dict[object, str]:
    """Return the text of each of `ids`, refusing a source that lacks one."""
    if missing := [name for name in ids if str(name) not in texts]:
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InputError(
            f"{source} has no text for utterance {missing[0]!r}{more}. "
            "Each line must be an id, a space or tab, and the text."
        )
    truths = {name: texts[str(name)] for name in ids}
    if not any(truths.values()):
        raise InputError(f"{source} holds no words for these utterances.")
    return truths


def read_transcripts(
    path: str | os.PathLike[str], wanted: Set[str] | None = None
) -> dict[str, str]:
    """Return the texts in some files by their ids: all of them, or those that are `wanted`."""
    texts: dict[str, str] = {}
    for where, is_line, cells in _each_row(path, _ID_COLUMNS, _TEXT_COLUMNS, wanted):
        if is_line and cells[0] not in (wanted or ()):  # An id with spaces needs a cell.
            cells = [*cells[0].split(maxsplit=1), *cells[1:]]
        if wanted is not None and cells[0] not in wanted:
            continue
        if len(cells) > 2:
            raise InputError(
                f"{where} has {len(cells)} fields, not an id and a text. To choose among columns, "
                "name two of them 'id' and 'text' in a header."
            )
        if cells[0] in texts:
            raise InputError(f"{where} repeats the utterance {cells[0]!r}.")
        texts[cells[0]] = " ".join("".join(cells[1:]).split())
    return texts


def read_lexicon(path: str | os.PathLike[str]) -> list[str]:
    """Return the first word of each line. A spelling or a count may follow it."""
    return [cells[0].split()[0] for url in _urls(path) for _, cells in _rows(read_bytes(url), url)]


def read_hotwords(path: str | os.PathLike[str], weight: float) -> dict[str, float]:
    """Return a word or phrase from each line, with the weight beside it, or else `weight`."""
    import pandas as pd

    from shoal.pipeline.io.tables.numbers import looks_numeric, to_numbers

    rows = [(where, cells) for where, _, cells in _each_row(path, _PHRASE_COLUMNS, _WEIGHT_COLUMNS)]
    if not rows:
        raise InputError(f"{path} holds no hotwords.")
    for where, (phrase, *rest) in rows:
        if len(rest) > 1 or (rest and not looks_numeric(rest[0])):
            raise InputError(f"{where}: only a weight, such as 7.5, may follow {phrase!r:.80}.")
    given = pd.Series(
        [cells[1] if cells[1:] else None for _, cells in rows], None, object, "weight"
    )
    weights = pd.Series(to_numbers(given, path)).fillna(weight).tolist()
    hotwords: dict[str, float] = {}
    for (where, cells), value in zip(rows, weights, strict=True):
        if hotwords.setdefault(cells[0], value) != value:
            raise InputError(f"{where} gives {cells[0]!r:.80} a second weight.")
    return hotwords


def _urls(path: str | os.PathLike[str]) -> list[str]:
    from shoal.pipeline.io.tables import list_table

    return [file.url for file in list_table(path)]


def _each_row(
    path: str | os.PathLike[str], first: Names, second: Names, ids: Set[str] | None = None
) -> Iterator[tuple[str, bool, list[str]]]:
    """Yield the place of each row of some files, whether it is a plain line, and its cells."""
    for url in _urls(path):
        rows, unit = _rows_or_columns(url, first, second, ids)
        yield from ((f"{url}, {unit} {number}", unit == "line", cells) for number, cells in rows)


def _rows_or_columns(
    path: str | os.PathLike[str], first: Names, second: Names, ids: Set[str] | None = None
) -> tuple[Rows, str]:
    """Return the two columns that a header names, or else the lines, and the word for a row."""
    from shoal.pipeline.io.tables import is_json_lines, parse_table

    content = read_bytes(path)
    is_typed = content.startswith(b"PAR1") or is_json_lines(content, path)
    rows = [] if is_typed else _rows(content, path, ids)
    tops = (re.split(r"[\t;,|]", "\t".join(cells)) for _, cells in rows[:_MOST_TITLES])
    is_headed = any(_find(first, top) and _find(second, top) for top in tops)
    if not is_headed and not is_typed:
        return rows, "line"
    frame = parse_table(content, path)
    if all(chosen := [_find(names, frame.columns) for names in (first, second)]):
        frame = frame[chosen]
    return _filled(list(enumerate(_as_text(frame), 1)), 0), "row"


def _find(names: Names, header: Iterable[Any]) -> Any:
    """Return the header's own spelling of the first of the names that it has, or None."""
    plain = {re.sub(r'[\s_"-]+', "", str(cell)).lower(): cell for cell in header}
    return next((plain[name] for name in names if name in plain), None)


def _rows(content: bytes, path: str | os.PathLike[str], ids: Set[str] | None = None) -> Rows:
    """Cut a file at tabs, unless its name, the `ids` that start its lines or the user says not."""
    skipped = options.skip_rows() or 0
    if content.startswith(_BINARY) and b"\0" in content:
        return _filled(list(enumerate(_binary_cells(content, path), 1)), skipped)
    from shoal.pipeline.io.tables import delimiters

    text = to_utf8(content, path).decode()
    if declared := delimiters.declared_delimiter(text):
        skipped = max(skipped, 1)
    delimiter = options.delimiter() or declared or _delimiter_of(text, os.fspath(path), ids)
    if not delimiter or delimiter in "\t ":
        cells = (map(delimiters.unquoted, line.split("\t")) for line in text.split("\n"))
        return _filled([(number, list(row)) for number, row in enumerate(cells, 1)], skipped)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return _filled([(reader.line_num, row) for row in reader], skipped)
    except csv.Error as error:
        raise InputError(
            f"{path}, line {reader.line_num}: {error}. Is a quotation mark left open?"
        ) from None


def _delimiter_of(text: str, name: str, ids: Set[str] | None) -> str | None:
    from shoal.pipeline.io.tables.delimiters import find_delimiter, lines_cut

    def ids_before(sample: str, mark: str) -> int:
        return sum(x.partition(mark)[0].strip(' "') in (ids or ()) for x in sample.split("\n"))

    if ids and (found := find_delimiter(text, ids_before, " \t;,|")) not in (None, " "):
        return found
    is_csv = re.search(r"(?i)\.csv(\.\w+)?$", name)
    return find_delimiter(text, lines_cut, "\t;,") if is_csv else None


def _filled(rows: Rows, skipped: int) -> Rows:
    stripped = ((n, [text for cell in row if (text := cell.strip())]) for n, row in rows)
    return [(number, cells) for number, cells in stripped if cells and number > skipped]


def _binary_cells(content: bytes, path: object) -> list[list[str]]:
    from shoal.pipeline.io import tables  # Late, since workers import this module.

    if content.startswith(b"PK") and tables.is_binary_table(content):
        return tables.sheet_rows(content, path)
    return _as_text(tables.parse_table(content, path, header=False))


def _as_text(frame: Any) -> list[list[str]]:
    return frame.astype("string").fillna("").to_numpy().tolist()
