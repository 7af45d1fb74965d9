"""Edge lists as people have them: finds the header, the ids and the weights."""

import csv
import io
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.io.tables import MISSING_WORDS, sheet_rows, to_numbers
from shoal.pipeline.io.tables.amounts import may_be_codes, taken_apart
from shoal.pipeline.io.tables.extra_rows import MARGIN_ROWS, is_units, rows_of
from shoal.pipeline.io.tables.invisible import as_seen
from shoal.pipeline.io.tables.numbers import DECIMAL_HINT, decimal_hint, holds_amounts, only_numbers
from shoal.pipeline.io.text import with_line_feeds
from shoal.tasks.graphs import edge_table
from shoal.tasks.graphs.edges import Edges
from shoal.tasks.graphs.io.delimited import Delimited, is_number, names_other_columns
from shoal.tasks.graphs.notes import note

# Their first lines would pass for edges.
_OTHER_FORMATS = {
    "XML": rb"\s*<(?:\?xml|graphml|gexf|!DOCTYPE|html)",
    "GML": rb"(?:Creator.*\s*)?graph\s*\[",
    "DOT": rb"(?:strict )?(?:di)?graph\b.*\{",
    "Pajek": rb"(?i)\*(?:vertices|network)",
    "JSON": rb'\s*(?:\{\s*"|\[\s*[\[{])',
}
_ID_WORDS = r"source|target|src|dst|from|to|node|vertex|id|start|end|head|tail|origin|destination"
_KIND_OF_ID = re.compile(r"[(<\[]?(?:name|label|code|text|str(?:ing)?|chr)[)>\]]?", re.IGNORECASE)
_NAMED_WEIGHT = re.compile(r"""\bweight["']* *[:=]""")
_SAMPLE_WEIGHTS = 5000
_WHOLE_FLOAT = r"^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE]\+\d+)?$"


def sheet_as_text(content: bytes, source: object) -> bytes:
    """Return a workbook's sheet as if it had been saved with tabs."""
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(sheet_rows(content, source))
    return with_line_feeds(text.getvalue().encode())


def parse_sheet(text: bytes, source: object, header: bool | None, weight: str | None) -> Edges:
    """Return the edges of what `sheet_as_text` gave."""
    rows = Delimited(text, f"{source} (without its empty rows)", header, is_sheet=True)
    return _edges(rows, header, weight)


def parse_edges(
    content: bytes,
    source: object,
    header: bool | None,
    weight: str | None = None,
    *,
    is_whole: bool = True,
) -> Edges:
    """Return the edges of UTF-8 text. `source` names it in errors.

    Only a whole file can tell its decimal mark, so in a part of one the weights must be plain.
    """
    for name, pattern in _OTHER_FORMATS.items():
        if re.match(pattern, content[:1000]):
            raise InputError(
                f"{source} is in {name} format, not an edge list. Load it with another library, "
                "and pass the matrix, table or networkx graph to graphs.Graph."
            )
    return _edges(Delimited(content, source, header), header, weight, is_whole)


def _edges(
    text: Delimited, header: bool | None, weight: str | None, is_whole: bool = True
) -> Edges:
    source = text.source
    columns = [column for column in text.columns if column.null_count < len(column)]
    if not columns:
        raise InputError(f"Cannot read {source}: it has no edges, only blank cells.")
    if len(columns) < 2:
        columns = text.columns
    _refuse_matrix(columns, source)
    if header is None:
        header = weight is not None or _has_header(columns, text)
    names = [column[0].as_py() for column in columns] if header else None
    if names and names_other_columns(text.skipped, names):
        note(
            f"{source}: the line that names the source and the target is skipped, so columns are "
            "taken by their places. To use those names, keep that line and remove the next."
        )
    if names and names[0] is None and len(names) > 2:  # The row numbers that pandas and R write.
        columns, names = columns[1:], names[1:]
    skipped = int(header)
    if names and _has_second_header(columns, names, text):
        note(f"{text.where(1)} is taken for a second row of the header, and left out.")
        skipped = 2
    columns = [column[skipped:] for column in columns]
    if not len(columns[0]):
        raise InputError(f"Cannot read {source}: it has a header but no edges.")

    try:
        roles = edge_table.column_roles(names, len(columns), weight)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    ends = [columns[roles.source], columns[roles.target]]
    for end, column in zip(("source", "target"), ends, strict=True):
        if column.null_count:
            row = pc.index(column.is_null(), True).as_py()
            raise InputError(
                f"{text.where(row + skipped)} has no {end}.{text.advice_on_header(row + skipped)}"
            )
    ids = _as_integers(ends) or _as_integers(list(map(as_seen, ends)))
    if ids is None:
        _check_text_ids(ends, names and [names[roles.source], names[roles.target]], text, skipped)
        ids = [pd.Series(pd.arrays.ArrowStringArray(end.cast(pa.large_string()))) for end in ends]
    weights, unit = None, ""
    if roles.weight is not None:
        third = columns[roles.weight]
        if roles.weight_is_named or _may_be_weights(third):
            weights, unit = _weights(third, text, skipped, is_whole, roles.weight_is_named)
            if weights is None and not names:
                note(
                    f"{source} is read without weights, since its third column may hold codes. If "
                    "it holds weights, add the header source, target, weight."
                )
    if weights is None and names and len(names) > 2:
        top = pa.table(columns, [name or "" for name in names])[:100]
        edge_table.warn_of_unused(top.to_pandas(), source)
    nodes, (sources, targets) = edge_table.number_ids(*ids)
    if nodes.dtype != np.int64 and is_whole:
        warn_of_lookalikes(nodes, source)
    return Edges(nodes, sources, targets, weights, unit)


def _refuse_matrix(columns: list[Any], source: object) -> None:
    """Catch an adjacency matrix, whose first three columns would pass for weighted edges."""
    n_rows, width = len(columns[0]), len(columns)
    if not (width >= 3 and 0 <= n_rows - width <= 1):
        return
    top, side = [column[0].as_py() for column in columns], columns[0].to_pylist()
    if edge_table.named_ends(top):
        return
    labelled = top[1:] == side[1:] and len(set(top[1:])) == width - 1 and not is_number(top[0])
    # A small square is more likely a few edges with their weights and times.
    if (labelled or width >= 6) and all(
        is_number(cell) for column in columns[1:] for cell in column[1:9].drop_null().to_pylist()
    ):
        raise InputError(
            f"{source} looks like an adjacency matrix, not an edge list. Load it with pandas or "
            "NumPy and pass it to graphs.Graph, or save it in Matrix Market format."
        )


def _may_be_weights(column: Any) -> bool:
    """Tell a column that must be read or refused from one of labels, which is left out."""
    first = column[:100].drop_null().to_pylist()
    is_like_one = any(is_number(cell) or _NAMED_WEIGHT.search(cell) for cell in first)
    return is_like_one or holds_amounts(column)


def _has_header(columns: list[Any], text: Delimited) -> bool:
    first = [column[0].as_py() for column in columns]
    if edge_table.named_ends(first):
        return True
    if first[0] is None:
        return len(first) > 2
    if None in first[:2] or any(map(is_number, first)) or len(columns[0]) == 1:
        return False
    if len(first) > 2 and holds_amounts(columns[2][:1]):  # A weight such as $5 is no name.
        return False
    is_full = set(first).isdisjoint({None, *MISSING_WORDS})
    if is_full and any(holds_amounts(column[1:100]) for column in columns[2:]):
        return True
    below = [column[1:100].drop_null().to_pylist() for column in columns[:2]]
    numeric = [bool(cells) and all(map(is_number, cells)) for cells in below]
    if any(_find(column[1:], first[:2]) >= 0 for column in columns[:2]):
        return False
    if any(numeric) or _names_ends(first[:2], below[0] + below[1]):
        return True
    note(
        f"{text.where(0)} is read as an edge, but {first[0]!r} and {first[1]!r} are in no other. "
        "If it is a header, say so with header=True (--header)." + text.advice_on_header(0)
    )
    return False


def _has_second_header(columns: list[Any], names: list[str], text: Delimited) -> bool:
    """Tell a row of units or of types below the names. One that may be an edge is kept."""
    rows = rows_of(columns, 1, 1 + MARGIN_ROWS)
    if len(rows) < 3 or any(is_number(cell) or cell in MISSING_WORDS for cell in rows[0]):
        return False
    ends = edge_table.column_roles(names, len(columns))[:2]
    own, below = [rows[0][end] for end in ends], [row[end] for row in rows[1:] for end in ends]
    if not any(own):
        return is_units(rows[0], rows[1:])
    if options.skip_rows() is not None or any(_find(columns[end][2:], own) >= 0 for end in ends):
        return False
    is_unlike = all(map(is_number, below)) or (
        "".join(below).islower() and not any(map(str.islower, own))
    )
    are_names = is_unlike or _names_ends(own, below) or all(map(_KIND_OF_ID.fullmatch, own))
    has_weights = any(is_number(cell) for n, cell in enumerate(rows[1]) if n not in ends)
    if are_names and all(own) and not has_weights:  # Or else the row is refused.
        note(f"{text.where(1)} is read as an edge.{text.advice_on_header(1)}")
    return False


def _names_ends(names: list[str], ids: list[str]) -> bool:
    """Tell names such as `FromNodeId, ToNodeId` or `gene_a, gene_b`, unless the ids are alike."""
    words = [re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name) for name in names]
    first, second = ([word.casefold() for word in name] for name in words)
    if not first or any(cell.casefold().startswith(first[0]) for cell in ids):
        return False
    if all(any(re.fullmatch(_ID_WORDS, word) for word in name) for name in (first, second)):
        return True
    paired = len(first) > 1 and first[:-1] == second[:-1]
    return paired and (first[-1], second[-1]) in (("1", "2"), ("a", "b"))


def _find(column: Any, values: Any) -> int:
    """Return the first row that holds one of the values, or -1."""
    return pc.index(pc.is_in(column, pa.array(values, pa.string())), True).as_py()


def _as_integers(ends: list[Any]) -> list[pd.Series] | None:
    """Return both columns as int64, unless that would lose something: `007` is not `7`."""
    numbers = []
    for column in ends:
        try:
            values = column.cast(pa.int64()).to_numpy()
            # Only zero may start with 0, and only a negative number with a minus sign.
            zeros = column.filter(pc.starts_with(column, "0"))
            if len(zeros) and pc.max(pc.binary_length(zeros)).as_py() > 1:
                return None
            if values.min() <= 0 and pc.any(pc.starts_with(column, "-0")).as_py():
                return None
        except pa.ArrowInvalid:
            # NumPy's savetxt writes 7 as 7.000000000000000000e+00.
            for part in (column[:100], column):
                if not pc.all(pc.match_substring_regex(part, _WHOLE_FLOAT)).as_py():
                    return None
            values = column.cast(pa.float64()).to_numpy()
            if not ((np.abs(values) < 2**53) & (values == np.floor(values))).all():
                return None
        numbers.append(pd.Series(values.astype(np.int64, copy=False), copy=False))
    return numbers


def _check_text_ids(
    ends: list[Any], names: list[str] | None, text: Delimited, skipped: int
) -> None:
    """Catch lines that are not edges, which would otherwise pass as nodes with odd names."""
    if names:
        again = pc.and_(pc.equal(ends[0], names[0] or ""), pc.equal(ends[1], names[1] or ""))
        if (row := pc.index(again, True).as_py()) >= 0:
            raise InputError(f"{text.where(row + skipped)} repeats the header. Remove it.")
    if line := text.find_hashed_row():
        raise InputError(
            f"{text.source}, line {line} may be a comment or an edge. Put a space after the # of "
            "a comment, or quotation marks around an id that starts with #."
        )
    numeric = [pc.match_substring_regex(column, r"^-?[\d.]+$") for column in ends]
    n_words = sum(len(column) - pc.sum(column).as_py() for column in numeric)
    for column, is_numeric in zip(ends, numeric, strict=True):
        row = pc.index(is_numeric, False).as_py()
        if row < 0 or n_words >= len(column):
            continue
        cell = column[row].as_py()
        if cell in MISSING_WORDS:
            raise InputError(
                f"{text.where(row + skipped)} has {cell!r} for an id. Remove the line."
            )
        if n_words <= max(2, len(column) // 100):
            note(f"{text.where(row + skipped)} has the id {cell!r}, so all ids are kept as text.")
            return


def warn_of_lookalikes(nodes: pd.Index, source: object) -> None:
    """Report ids that differ only in a letter's width or form."""
    shapes = pc.utf8_normalize(pa.array(nodes), "NFKC").to_pandas()
    if (repeated := shapes.duplicated()).any():
        first, second = nodes[shapes == shapes[repeated.idxmax()]][:2]
        note(f"{source} has the ids {first!a} and {second!a}, which are kept as two nodes.")


def _weights(
    column: Any, text: Delimited, skipped: int, is_whole: bool, is_named: bool
) -> tuple[np.ndarray | None, str]:
    """Return the weights and their unit. Only a name makes weights of years such as (1995)."""
    hint = decimal_hint(column[:_SAMPLE_WEIGHTS].drop_null().to_pylist(), text.delimiter)
    weights, unit = None, ""
    if not hint and options.decimal() != ",":
        with suppress(pa.ArrowInvalid):
            weights = column.cast(pa.float64()).to_numpy()
    if weights is None and not is_whole:
        raise InputError(f"The weights of {text.source} are not plain numbers.")
    if weights is None and not is_named and may_be_codes(column):
        return None, ""
    if weights is None:  # Words are set aside, so that the error below can name their line.
        numbers = only_numbers(column).to_pandas().rename("weight")
        numbers.attrs[DECIMAL_HINT] = hint
        weights, unit = to_numbers(numbers, text.source), taken_apart(column).unit
    if not (finite := np.isfinite(weights)).all():
        row = int(finite.argmin())
        cell = column[row].as_py()
        found = "no weight" if cell is None else f"the weight {cell!r}"
        raise InputError(
            f"{text.where(row + skipped)} has {found}. Each edge needs a finite number."
            + text.advice_on_header(row + skipped)
        )
    return weights, unit
