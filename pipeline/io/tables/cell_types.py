"""The type of a column of text that is never seen whole.

Cells that differ only in their digits say the same of a column's type and decimal mark. So each
piece of a file gives one *example* of each shape, and the examples stand for the whole column.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoal.pipeline.io import options
from shoal.pipeline.io.tables import amounts, numbers
from shoal.pipeline.io.tables.dates import order_of, telling_dates
from shoal.pipeline.io.tables.numbers import MISSING_WORDS, NUMBER, looks_numeric, matches, nulled

TEXT = pa.large_string()
#: Beyond it, a float cannot hold every integer.
LARGEST_EXACT = 2**53

#: A row's number, and its cell. None is a blank.
Example = tuple[int, str | None]

_FLOAT = re.compile(rf"{NUMBER}|[+-]?(?i:inf(?:inity)?)")
_WHOLE = re.compile(r"[+-]?[0-9]+")
_BOOLEAN = re.compile(r"(?i:true|false)")
#: Leading zeros, or a telephone number's plus, make a code and not a quantity.
_CODE = re.compile(r"[+-]?0[0-9]+|\+[0-9 ]{7,}")
_FINER_THAN_MICROSECONDS = r":\d\d[.,]\d{7}"
_SHAPES = bytes.maketrans(b"0123456789", b"1" * 10)
#: The length of the sign that begins with each byte. Unicode's minus has three.
_SIGN_BYTES = np.array([(byte in b"+-") + 3 * (byte == 0xE2) for byte in range(256)], np.int8)
_FIRST_CELLS = 16
_NOTHING = pa.scalar("", TEXT)


class Spelling(NamedTuple):
    """How one file writes a column."""

    type: pa.DataType
    has_gaps: bool = False
    #: Whether a float would round one of its integers.
    is_long: bool = False
    #: The decimal mark or the order of dates. None if Arrow reads the cells as they are.
    convention: str | None = None
    #: The row and the text of a cell that cannot be read in this type, and why.
    problem: tuple[int, str, str] | None = None
    #: The currency or the percent sign of its amounts.
    unit: str = ""
    #: Of numbers: a cell of each form. Those of all the files decide whether they make one column.
    forms: tuple[tuple[int, str], ...] = ()


def examples_of(column: Any, asked: pa.DataType | None = None) -> list[Example]:
    """Return the cells that say all that a column of text says of its type."""
    if asked == TEXT or not len(column):
        return []
    if asked is not None and pa.types.is_timestamp(asked):
        return _examples_of_times(column)
    for row, cell in enumerate(_trimmed(column[:_FIRST_CELLS]).to_pylist()):
        if _is_text(cell):
            return [(row, cell)]
    column = _trimmed(column)
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    found = _one_of_each(column, _shapes(column))
    if any(cell and amounts.is_amount(cell) for _, cell in found):
        # A leading zero tells as much behind a currency or a bracket.
        starts = pc.replace_substring_regex(column.cast(TEXT), "^([^0-9]*0)?.*", r"\1")
        return _one_of_each(column, pc.binary_join_element_wise(starts, _shapes(column), _NOTHING))
    return found


def _one_of_each(column: pa.Array, shapes: pa.Array) -> list[Example]:
    shapes = pc.dictionary_encode(shapes, null_encoding="encode")
    codes, found = shapes.indices.to_numpy(), []
    # Shapes are numbered as they first appear.
    firsts = np.searchsorted(np.maximum.accumulate(codes), np.arange(len(shapes.dictionary)))
    for code, row in enumerate(map(int, firsts)):
        if _is_text(cell := column[row].as_py()):
            return [(row, cell)]
        found.append((row, cell))
        if cell and len(cell) > 15 and cell.count(".") + cell.count(",") != 1:  # A long integer.
            largest = pc.max(column.filter(pa.array(codes == code)))
            found.append((pc.index(column, largest).as_py(), largest.as_py()))
    return found


def spelling_of(
    examples: Sequence[Example], hint: str | None, asked: pa.DataType | None = None
) -> Spelling:
    """Return the type that holds a column, given the examples of all its pieces."""
    present = [(row, cell) for row, cell in examples if cell and cell not in MISSING_WORDS]
    cells, has_gaps = [cell for _, cell in present], len(present) < len(examples)
    if asked is not None and pa.types.is_timestamp(asked):
        return _of_times(present)
    if asked == TEXT or not cells:
        return Spelling(TEXT if asked == TEXT else pa.null(), has_gaps)
    if asked is None and all(map(_BOOLEAN.fullmatch, cells)):
        return Spelling(pa.bool_(), has_gaps, convention=".")
    if asked is None and any(_is_text(cell) or _CODE.fullmatch(cell) for cell in cells):
        return Spelling(TEXT)
    spelling = _of_numbers(present, hint)._replace(
        has_gaps=has_gaps, forms=amounts.forms_of(present)
    )
    if asked is None and spelling.problem and spelling.problem[2] != numbers.MARK_IN_DOUBT:
        return Spelling(TEXT)
    has_words = any(cell in MISSING_WORDS for _, cell in examples)
    return spelling._replace(convention=spelling.convention or ("." if has_words else None))


def typed(column: Any, spelling: Spelling) -> Any:
    """Return a column of text as the numbers or booleans that it spells."""
    if spelling.type == pa.null():
        return pa.nulls(len(column))
    if not pa.types.is_primitive(column.type):
        column = _trimmed(column)
    if spelling.convention:
        column = nulled(column, where=pc.is_in(column, pa.array(MISSING_WORDS, column.type)))
        if spelling.type != pa.bool_():
            column = pc.utf8_ltrim(_respelled(column, spelling.convention, spelling.unit), "+")
    return column.cast(spelling.type)


def total_at(
    pieces: Callable[[], Iterable[Any]], row: int, hint: str | None
) -> tuple[float, float] | None:
    """Return the number in a row of a column and the sum above it, unless some cell is none."""

    def above() -> Iterable[Any]:
        left = row + 1
        for piece in pieces():
            if len(piece := piece[:left]):
                left -= len(piece)
                yield piece

    spelling = spelling_of([x for piece in above() for x in examples_of(piece)], hint, pa.float64())
    if spelling.problem:
        return None
    last = added = 0.0
    for piece in above():
        floats = typed(piece, spelling._replace(type=pa.float64()))
        added += last + (pc.sum(floats[:-1]).as_py() or 0.0)
        last = floats[-1].as_py() or 0.0
    return last, added


def _trimmed(column: Any) -> Any:
    """Quotes keep the spaces with which a spreadsheet aligns amounts."""
    trimmed = pc.utf8_trim_whitespace(column)
    return column if trimmed.equals(column) else pc.if_else(pc.equal(trimmed, ""), column, trimmed)


def _is_text(cell: str | None) -> bool:
    if cell is None or cell in MISSING_WORDS or _FLOAT.fullmatch(cell) or _BOOLEAN.fullmatch(cell):
        return False
    return not (looks_numeric(cell) or re.fullmatch(amounts.DASH, cell))


def _shapes(column: pa.Array) -> pa.Array:
    """Put a 1 for each digit, but for a leading zero."""
    column = column.cast(TEXT)
    valid, offsets, data = column.buffers()
    if data is None or not data.size:
        return column
    own = np.frombuffer(data, np.uint8)
    shapes = np.frombuffer(bytearray(data).translate(_SHAPES), np.uint8)
    starts = np.frombuffer(offsets, np.int64)[column.offset :][: len(column)]
    starts = starts + _SIGN_BYTES.take(own.take(starts, mode="clip"))
    shapes.put(starts[own.take(starts, mode="clip") == ord("0")], ord("0"), mode="clip")
    buffers = [valid, offsets, pa.py_buffer(shapes)]
    return pa.Array.from_buffers(TEXT, len(column), buffers, offset=column.offset)


def _respelled(column: Any, mark: str, unit: str) -> Any:
    # Most columns have no more than their decimal mark, and are spared the searches for more.
    plain = pc.replace_substring(column, ",", ".") if mark == "," else column
    if pc.all(matches(column, NUMBER.replace(r"\.", f"[{mark}]")), min_count=0).as_py():
        return plain
    return numbers.with_points(numbers.amounts_in(column)._replace(unit=unit), mark)


def _of_numbers(examples: list[tuple[int, str]], hint: str | None) -> Spelling:
    cells, mark, unit = [cell for _, cell in examples], None, ""
    is_plain = all(_FLOAT.fullmatch(cell) and cell[0] != "+" for cell in cells)
    if not is_plain or ((hint or options.decimal() == ",") and any("." in x for x in cells)):
        found = numbers.amounts_in(pa.array(cells, TEXT))
        if (mark := numbers.decimal_mark(found, hint)) is None:
            first = next(x for x in examples if re.search("[.,]", x[1]))
            return Spelling(pa.float64(), problem=(*first, numbers.MARK_IN_DOUBT))
        cells, unit = numbers.with_points(found, mark).to_pylist(), found.unit
    for example, cell in zip(examples, cells, strict=True):
        if not _FLOAT.fullmatch(cell):
            return Spelling(pa.float64(), problem=(*example, "is not a number"))
    sizes = {
        x: abs(int(cell[:40]))
        for x, cell in zip(examples, cells, strict=True)
        if _WHOLE.fullmatch(cell)
    }
    is_whole, largest = all(map(_WHOLE.fullmatch, cells)), max(sizes.values(), default=0)
    if largest > (2**63 - 1 if is_whole else LARGEST_EXACT):
        longest = max(sizes, key=sizes.__getitem__)
        return Spelling(pa.float64(), problem=(*longest, "has too many digits to be kept exactly"))
    own = pa.int64() if is_whole else pa.float64()
    return Spelling(own, is_long=largest > LARGEST_EXACT, convention=mark, unit=unit)


def _examples_of_times(column: Any) -> list[Example]:
    distinct = pc.unique(column).drop_null()
    fine = distinct.filter(pc.match_substring_regex(distinct, _FINER_THAN_MICROSECONDS))
    others = distinct.filter(pc.invert(pc.match_substring_regex(distinct, r"^\d{4}")))
    cells = [*telling_dates(others.to_pylist()), *fine[:1].to_pylist()]
    return [(pc.index(column, cell).as_py(), cell) for cell in cells]


def _of_times(examples: list[tuple[int, str]]) -> Spelling:
    cells = [cell for _, cell in examples]
    order, doubt = order_of(cells)
    unit = "ns" if any(re.search(_FINER_THAN_MICROSECONDS, cell) for cell in cells) else "us"
    problem = (*examples[cells.index(doubt)], numbers.ORDER_IN_DOUBT) if doubt else None
    return Spelling(pa.timestamp(unit, "UTC"), convention=order, problem=problem)
