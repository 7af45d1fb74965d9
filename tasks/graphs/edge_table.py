"""Edge tables: which columns mean what, and how users' ids become positions."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.io.tables import find_ids, one_spelling
from shoal.pipeline.io.tables.amounts import may_be_codes
from shoal.pipeline.io.tables.numbers import (
    holds_amounts,
    only_numbers,
    plain_numbers,
    present_text,
    to_numbers,
)
from shoal.tasks.graphs.edges import END_NAMES, Edges
from shoal.tasks.graphs.notes import note

_SAMPLE_CELLS = 500
#: A third column of such a name says when an edge came about, and not how strong it is.
_TIMES = re.compile(r"(unix.?)?(ts|time|timestamp)|date(.?time)?|year")


class Roles(NamedTuple):
    """Positions of an edge table's columns."""

    source: int
    target: int
    #: The column that may hold the weights, and whether its name says that it does.
    weight: int | None
    weight_is_named: bool


def named_ends(names: Sequence[Any]) -> tuple[int, int] | None:
    """Return the positions of columns such as `source` and `target`, if there are any."""
    plain = _plain(names)
    for source, target in END_NAMES:
        if source in plain and target in plain:
            return plain.index(source), plain.index(target)
    return None


def column_roles(names: Sequence[Any] | None, width: int, chosen: str | None = None) -> Roles:
    """Choose columns by name if possible, or else by position. `chosen` names the weights."""
    plain = _plain([] if names is None else names)
    others, (wanted,) = list(range(width)), _plain(["weight" if chosen is None else chosen])
    weight = plain.index(wanted) if wanted in plain and width > 2 else None
    if chosen is not None and (weight is None or weight in (named_ends(plain) or ())):
        have = "Their columns have no names" if names is None else f"They have {list(names)}"
        raise InputError(f"The edges have no column {chosen!r} beside their ends. {have}.")
    if weight is not None:
        others.remove(weight)
    source, target = named_ends(plain) or others[:2]
    if weight is not None:
        return Roles(source, target, weight, True)
    has_third = width > 2 if names is None else width == 3 and not _TIMES.fullmatch(plain[2])
    return Roles(source, target, 2 if has_third and 2 not in (source, target) else None, False)


def from_table(table: pd.DataFrame, nodes: pd.Index | None, weight: str | None) -> Edges:
    """Check an edge table, and number its ids in the order of `nodes`, or else ascending."""
    sources, targets, weights = edge_columns(table, weight)
    if nodes is not None:
        return Edges(nodes, _positions(sources, nodes), _positions(targets, nodes), weights)
    nodes, ends = number_ids(sources, targets)
    return Edges(nodes, ends[0], ends[1], weights)


def edge_columns(
    table: pd.DataFrame, weight: str | None
) -> tuple[pd.Series, pd.Series, np.ndarray | None]:
    """Return an edge table's sources, targets and weights, checked."""
    levels = [name for name in table.index.names if name is not None]
    if not named_ends(table.columns) and named_ends([*levels, *table.columns]):
        table = table.reset_index(levels)  # As `groupby` leaves them.
    if table.shape[1] < 2:
        raise InputError(
            f"An edge table needs a source and a target column, but this has {table.shape[1]}."
        )
    unnamed = isinstance(table.columns, pd.RangeIndex)
    roles = column_roles(None if unnamed else list(table.columns), table.shape[1], weight)
    sources, targets = table.iloc[:, roles.source], table.iloc[:, roles.target]
    for end, ids in (("source", sources), ("target", targets)):
        if (missing := ids.isna()).any():
            raise InputError(f"Row {missing.idxmax()!r} of the edges has no {end}. Drop the row.")
    if {_kind(sources), _kind(targets)} == {"numbers", "text"} and len(table):
        raise InputError(
            f"The sources are {_kind(sources)} and the targets are {_kind(targets)}, so no id "
            "could be in both. Convert both columns to one type."
        )
    weights = None
    if roles.weight is not None:
        column = table.iloc[:, roles.weight]
        if column.dtype == object and all(isinstance(cell, Mapping) for cell in column):
            weights = attribute_weights([cell.get("weight") for cell in column], column.index)
        elif roles.weight_is_named or _kind(column) == "numbers" or _spells_weights(column):
            weights = finite_weights(column)
    return sources, targets, weights


def without_lengths(table: pd.DataFrame, lengths: str) -> pd.DataFrame:
    """Return a table's ends, and its column ``weight`` if it has one."""
    sources, targets, _ = edge_columns(table, lengths)
    plain = zip(_plain(table.columns), table.columns, strict=True)
    weights = {name: table[own].array for name, own in plain if name == "weight"}
    return pd.DataFrame({"source": sources.array, "target": targets.array} | weights, table.index)


def warn_of_unused(table: pd.DataFrame, source: object) -> None:
    """Name a column of numbers in a table that was read without weights."""
    ends = column_roles(list(table.columns), table.shape[1])[:2]
    for place, (name, column) in enumerate(table.items()):
        if place not in ends and name and _holds_amounts(column):
            note(
                f"{source} is read without weights. If {name!r} holds them, say so with "
                f"weight={name!r} (--weight)."
            )
            return


def attribute_weights(given: list[Any], edges: Iterable[Any]) -> np.ndarray | None:
    """Return the weights among networkx's attributes, where an edge that has none weighs 1."""
    if all(weight is None for weight in given):
        return None
    filled = [1 if weight is None else weight for weight in given]
    return finite_weights(pd.Series(filled, as_index(edges)))


def finite_weights(column: pd.Series) -> np.ndarray:
    """Return a column as float64, naming by its label a row that is not a finite number."""
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if _is_spelled(column):
        cells = only_numbers(present_text(column)).to_pandas()
        weights = to_numbers(cells.rename(column.name), "The edges")
    else:
        weights = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if not (finite := np.isfinite(weights)).all():
        row = int(finite.argmin())
        where = f" in {column.name!r}" if isinstance(column.name, str) else ""
        raise InputError(
            f"Edge {column.index[row]} has the weight {column.iloc[row]}{where}. "
            "Weights must be finite numbers."
        )
    return weights


def has_spelled_weights(table: pd.DataFrame, chosen: str | None) -> bool:
    """Tell an edge table whose weights are text, and not plain numbers."""
    weight = column_roles(list(table.columns), table.shape[1], chosen).weight
    return weight is not None and _is_spelled(table.iloc[:, weight])


def _is_spelled(column: pd.Series) -> bool:
    """Tell a column of text in which more than plain numbers is written, such as $5 or 1,5."""
    return _kind(column) == "text" and plain_numbers(column) is None


def number_ids(*columns: pd.Series) -> tuple[pd.Index, list[np.ndarray]]:
    """Return the distinct ids in ascending order, and each column as positions among them.

    Ids that differ only in characters that cannot be seen are one.
    """
    ends, sizes = [_whole(column) for column in columns], [len(column) for column in columns]
    if all(sizes) and all(end.dtype == np.int64 for end in ends):
        lowest, highest = min(int(end.min()) for end in ends), max(int(end.max()) for end in ends)
        # A look-up table beats hashing, but its size must follow the edges and not the ids.
        if highest - lowest < 2 * sum(sizes):
            shifted = [end.to_numpy() - lowest if lowest else end.to_numpy() for end in ends]
            seen = np.zeros(highest - lowest + 1, np.bool_)
            for ids in shifted:
                seen[ids] = True
            positions = np.cumsum(seen, dtype=np.uint32) - np.uint32(1)
            return pd.Index(np.flatnonzero(seen) + lowest), [positions[ids] for ids in shifted]
    if len({end.dtype for end in ends}) > 1:
        ends = [end.astype(object) for end in ends]  # Their common type could round long ids.
    codes, distinct = pd.factorize(pd.concat(ends, ignore_index=True))
    if (spelled := one_spelling(distinct)) is not distinct:
        merged, distinct = spelled.factorize()
        codes = merged[codes]
    order = ascending(distinct)
    positions = np.empty(len(order), np.uint32)
    positions[order] = np.arange(len(order), dtype=np.uint32)
    return distinct[order], np.split(positions[codes], np.cumsum(sizes[:-1]))


def ascending(values: pd.Index) -> np.ndarray:
    """Return the order that sorts values, with unlike types grouped by the type's name."""
    try:
        return values.argsort()
    except TypeError:
        return np.argsort([f"{type(value).__name__} {value!r}" for value in values])


def as_index(ids: Iterable[Any]) -> pd.Index:
    """Return ids as a flat index, in which a tuple is one id."""
    if isinstance(ids, pd.Index):
        return ids.to_flat_index()
    index = pd.Index(values := list(ids), tupleize_cols=False)
    if index.dtype.kind == "f":  # One float among them must not round the long integers.
        large = np.flatnonzero(abs(index) >= 2**53)
        if any(isinstance(values[place], int | np.integer) for place in large):
            return pd.Index(values, object)
    return index


def _plain(names: Sequence[Any]) -> list[str]:
    return [str(name).strip().casefold() for name in names]


def _kind(column: pd.Series) -> str:
    if pd.api.types.is_numeric_dtype(column):
        return "numbers"
    return "text" if pd.api.types.is_string_dtype(column) else "mixed"


def _holds_amounts(column: pd.Series) -> bool:
    cells = column.dropna()
    sample = cells.iloc[:: 1 + len(cells) // _SAMPLE_CELLS].astype(object).map(str)
    return column.dtype.kind not in "mM" and holds_amounts(present_text(sample))


def _spells_weights(column: pd.Series) -> bool:
    """Only a name makes weights of years such as (1995)."""
    if not _holds_amounts(column):
        return False
    if has_codes := _is_spelled(column) and may_be_codes(present_text(column)):
        note("The edges' third column may hold codes. To have it as weights, name it 'weight'.")
    return not has_codes


def _whole(ids: pd.Series) -> pd.Series:
    """Return whole numbers as int64: ids beside weights in one array have become floats."""
    if isinstance(ids.dtype, pd.CategoricalDtype):
        ids = ids.astype(ids.cat.categories.dtype)
    if ids.dtype.kind == "f" and ((ids % 1 == 0) & (ids.abs() <= 2**53)).all():
        return ids.astype(np.int64)
    if ids.dtype.kind == "i" or (ids.dtype.kind == "u" and (ids < 2**63).all()):
        return ids.astype(np.int64)
    return ids


def find_nodes(wanted: pd.Index, nodes: pd.Index) -> np.ndarray:
    """Return where each id is among the nodes, or one that looks the same, or else -1."""
    positions = nodes.get_indexer(wanted)
    if nodes.inferred_type == "string" and (positions < 0).any():
        return find_ids(wanted, nodes)
    return positions


def _positions(ids: pd.Series, nodes: pd.Index) -> np.ndarray:
    positions = find_nodes(pd.Index(ids.array, tupleize_cols=False), nodes)
    if (unknown := positions < 0).any():
        raise InputError(f"The edges have the id {ids[unknown].tolist()[0]!r}, which nodes lacks.")
    return positions
