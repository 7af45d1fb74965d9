"""Finding the one schema that holds the values of all of a table's files."""

import json
from collections.abc import Sequence, Set
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shoal._errors import InputError
from shoal.pipeline.exact import arrow
from shoal.pipeline.exact.columns import common_categories, nullable
from shoal.pipeline.io.tables import amounts
from shoal.pipeline.io.tables.cell_types import LARGEST_EXACT, TEXT
from shoal.pipeline.io.tables.contents import Column, Contents, Request, is_text
from shoal.pipeline.io.tables.extra_rows import warn_of
from shoal.pipeline.io.tables.listing import Listed
from shoal.pipeline.io.tables.names import matched, no_column
from shoal.pipeline.io.tables.numbers import amounts_in, bad_cell
from shoal.pipeline.io.tables.schema import Place, Schema, key_column

_UNNAMED_LEVEL = "__index_level_"


def unify(
    files: Sequence[Listed],
    contents: Sequence[Contents],
    request: Request,
    source: object,
    declared: Contents | None = None,
) -> tuple[Schema, list[Place]]:
    """Return the schema that holds every file's values, or refuse the files.

    `declared` has the types and places of a partitioned folder's keys.
    """
    known, renames = joined_names(files, [own.names for own in contents])
    index = contents[0].index if all(x.index == contents[0].index for x in contents) else ()
    labels = contents[0].labels if all(x.labels == contents[0].labels for x in contents) else []
    if declared and set(known) <= set(declared.names):
        known, labels = [name for name in declared.names if name in known], declared.labels
        index = declared.index if set(declared.index) <= set(known) else index
    elif files[0].keys:
        labels = []
    numbering = {name for own in contents for name in own.index if _only_numbers_rows(name, own)}
    known = [name for name in known if name in index or name not in numbering]
    names = _asked_names(known, index, request, source)
    types = request.chosen(list(names)) if request.types is not None else {}
    places, found = [], {name: dict[str, Column]() for name in names}
    for file, own, rename in zip(files, contents, renames, strict=True):
        places.append(place := Place({}, {}))
        keys, has_rows = dict(file.keys), any(piece.rows for piece in own.pieces)
        for name, known_as in names.items():
            if (own_name := rename.get(known_as)) in own.columns:
                place.names[name], column = own_name, own.columns[own_name]
            elif own_name in keys:
                cell = place.keys[name] = keys[own_name]
                column = _of_key(
                    cell, declared.columns.get(own_name) if declared else None, has_rows
                )
            elif own_name is not None:
                raise no_column(name, own.names, file.url, " Give the name as it is spelled there.")
            else:
                column = Column(pa.null(), False, has_gaps=has_rows)
            found[name][file.url] = column
    fields, notes, categories = [], [], {}
    for name, columns in found.items():
        to = _common_type(name, columns, types.get(name))
        if pa.types.is_dictionary(to):
            categories[name] = _common_categories(name, columns, to)
        fields.append(pa.field(name, to))
        notes += _notes(name, list(columns.values()), to, is_index=name in index)
    note = {"index_columns": index, "column_indexes": labels, "columns": notes}
    return Schema(pa.schema(fields, {"pandas": json.dumps(note)}), categories), places


def joined_names(
    files: Sequence[Listed], stored: Sequence[Sequence[str]]
) -> tuple[list[str], list[dict[str, str]]]:
    """Return the names in all the files, as the first to have each spells it, and each file's."""
    known: dict[str, None] = {}
    renames, in_files = [], set[str]()
    for file, in_file in zip(files, stored, strict=True):
        own = dict.fromkeys([*in_file, *dict(file.keys)])
        rename = matched(known, own)
        taken = set(rename.values())
        rename |= {name: name for name in own if name not in taken}
        keys = own.keys() - set(in_file)
        ours = {name for name, own_name in rename.items() if own_name not in keys}
        if in_files and ours and in_files.isdisjoint(ours):
            raise InputError(
                f"{file.url} has no column in common with {files[0].url}, so they are not one "
                "table. Give a pattern, such as FOLDER/*.csv, that leaves one of them out."
            )
        in_files |= ours
        known |= dict.fromkeys(rename)
        renames.append(rename)
    return list(known), renames


def check_names(known: list[str], request: Request, source: object) -> None:
    for asked in request.named:
        found = matched(asked, known)
        if lacking := [name for name in asked if name not in found]:
            raise no_column(lacking[0], known, source)


def _only_numbers_rows(level: str, contents: Contents) -> bool:
    return level.startswith(_UNNAMED_LEVEL) and pa.types.is_integer(contents.columns[level].type)


def _asked_names(
    known: list[str], index: tuple[str, ...], request: Request, source: object
) -> dict[str, str]:
    """Return the table's columns, each with the name by which its files are known to have it."""
    check_names(known, request, source)
    names = matched(known if request.columns is None else request.columns, known)
    return {name: x for name, x in names.items() if x not in index} | {x: x for x in index}


def _common_type(name: str, columns: dict[str, Column], asked: pa.DataType | None) -> pa.DataType:
    # A column of blanks has the type that its writer had to guess.
    valued = {url: x for url, x in columns.items() if x.has_values}
    valued = valued or {url: x for url, x in columns.items() if x.type != pa.null()}
    if asked is not None and pa.types.is_timestamp(asked):
        is_fine = any(getattr(x.type, "unit", "") == "ns" for x in valued.values())
        asked = pa.timestamp("ns" if is_fine else asked.unit, asked.tz)
    to = widest(name, valued) if asked is None else asked
    if not is_text(to) and not _are_numbers(name, valued, must_be=asked is not None):
        return TEXT
    if not is_text(to) and (problems := [x.problem for x in columns.values() if x.problem]):
        raise InputError(problems[0])
    is_coded = pa.types.is_dictionary(to)
    return pa.dictionary(pa.int32(), to.value_type, to.ordered) if is_coded else to


def _are_numbers(name: str, columns: dict[str, Column], must_be: bool) -> bool:
    """Judge the amounts of all the files together, so that it is the same as in one file."""
    forms = {cell: (url, row) for url, x in reversed(columns.items()) for row, cell in x.forms}
    if not any(map(amounts.is_adorned, forms)):
        return True
    if not must_be and all(map(amounts.LABEL.fullmatch, forms)):
        return False
    cells = list(dict.fromkeys(cell for x in columns.values() for _, cell in x.forms))
    problem = amounts_in(text := pa.array(cells, TEXT)).problem
    rows = [row for row, cell in enumerate(cells) if amounts.is_amount(cell)]
    if (
        rows
        and not (problem or must_be)
        and (amounts.may_be_codes(text) or amounts.may_merge(text))
    ):
        problem = rows[0], "may be a code. To read it as a number, give the column a dtype"
    if problem is None:
        return True
    url, row = forms[cell := cells[problem[0]]]
    if must_be:
        raise bad_cell(url, name, row, cell, problem[1])
    if any(map(amounts.is_amount, cells)):
        warn_of([f"column {name!r} is left as text, since {cell!r} {problem[1]}"], url)
    return False


def widest(name: str, columns: dict[str, Column]) -> pa.DataType:
    urls = {column.type: url for url, column in reversed(columns.items())}
    if len(types := list(dict.fromkeys(x.type for x in columns.values()))) < 2:
        return types[0] if types else TEXT
    with suppress(TypeError):
        common = arrow.common_type(types, lambda: ())
        if not any(rounds(column.long, common) for column in columns.values()):
            return common
    if all(column.has_spelling for column in columns.values()):
        return TEXT
    shown = " and ".join(f"{own} in {urls[own]}" for own in types[:4])
    raise InputError(
        f"Column {name!r} is {shown}, and no one type holds all their values. Leave it out, or "
        "write the files with one type."
    )


def rounds(long: Set[tuple[str, ...]], to: pa.DataType) -> bool:
    """Tell whether a type has floats in a place that has long integers."""
    return any(path in long and pa.types.is_floating(leaf) for path, leaf in arrow.leaves(to))


def _common_categories(name: str, columns: dict[str, Column], to: pa.DataType) -> pa.Array:
    lists = dict.fromkeys(tuple(x.to_pylist()) for own in columns.values() for x in own.categories)
    types = [pd.CategoricalDtype(own, to.ordered) for own in lists if own]
    if (union := next(common_categories(types or [pd.CategoricalDtype([])]), None)) is None:
        raise InputError(
            f"The categories of column {name!r} are ordered, but not alike in all of "
            f"{', '.join(list(columns)[:3])}. Read it with dtype={{{name!r}: str}}."
        )
    return pa.array(union.categories.tolist(), to.value_type)


def _notes(name: str, columns: list[Column], to: pa.DataType, is_index: bool) -> list[Any]:
    """Return what pandas needs to know of a column, if anything."""
    label = None if is_index and name.startswith(_UNNAMED_LEVEL) else name
    own = {"name": label, "field_name": name, "pandas_type": "", "numpy_type": "object"}
    written = next((x.note for x in columns if x.note and x.type == to), None)
    note = {**own, "metadata": None, **(written or {}), "name": label, "field_name": name}
    is_masked = any(x.has_gaps for x in columns) and (pa.types.is_integer(to) or to == pa.bool_())
    if is_masked and not note["numpy_type"].endswith("[pyarrow]"):
        # As floats, long integers would be rounded, and only in the parts that have a gap.
        return [note | {"numpy_type": nullable(np.dtype(to.to_pandas_dtype())).name}]
    return [note] if written or is_index else []


def _of_key(cell: str | None, declared: Column | None, has_rows: bool) -> Column:
    if declared and declared.note and declared.note["pandas_type"] == "categorical":
        categories = (pa.array([cell], TEXT),) if has_rows and cell is not None else ()
        return Column(pa.dictionary(pa.int32(), TEXT), categories=categories)
    if declared:
        return declared._replace(has_values=True, has_gaps=has_rows and cell is None)
    own = key_column(cell, None)
    is_long = pa.types.is_integer(own.type) and abs(own[0].as_py()) > LARGEST_EXACT
    return Column(own.type, cell is not None, cell is None, frozenset([()] * is_long))
