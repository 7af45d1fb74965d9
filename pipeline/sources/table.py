"""`read_table`: a job with a batch for each part of a table's files."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.utils import parse_bytes

from shoal._errors import InputError, one_of, whole_number
from shoal.pipeline import builder
from shoal.pipeline.digest.forms import Incidental
from shoal.pipeline.errors import Failure, describe
from shoal.pipeline.io import options
from shoal.pipeline.io.patterns.files import Files
from shoal.pipeline.io.patterns.syntax import Spec
from shoal.pipeline.io.tables import delimited, json_lines, read_parquet
from shoal.pipeline.io.tables.cell_types import TEXT
from shoal.pipeline.io.tables.contents import Contents, Request
from shoal.pipeline.io.tables.extra_rows import warn_of
from shoal.pipeline.io.tables.files import TableFile
from shoal.pipeline.io.tables.listing import Listed, list_table
from shoal.pipeline.io.tables.ranges import search_count
from shoal.pipeline.io.tables.read import TYPED, refuse_mixed, text_attrs
from shoal.pipeline.io.tables.schema import Place, Schema
from shoal.pipeline.io.tables.unify import check_names, unify
from shoal.pipeline.io.urls import StorageOptions, check_options, local_path
from shoal.pipeline.job import Job

_READERS: dict[str, Any] = {
    "parquet": read_parquet,
    "json": json_lines,
    "text": delimited,
    "workbook": delimited,
}
_FILES_AT_ONCE = 16
_PART_BYTES = "32MB"


def read_table(
    source: Spec,
    *,
    columns: Iterable[str] | None = None,
    dtype: Any = None,
    header: bool = True,
    batch_bytes: int | str = "32MB",
    storage_options: StorageOptions = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    skip_rows: int | None = None,
) -> Job:
    """Describe a table as a job of DataFrames, which the workers read.

    All batches have the same columns and types. Rows are numbered from 0 in each file, unless
    Parquet holds an index. Files are in the order of their paths, with part.2 before part.10. Empty
    and hidden files, and markers such as _SUCCESS, are passed over. A column that a file lacks is
    missing in its rows.

    Where the types of files differ, a column gets the type that holds all their values: the wider
    number, the union of categories, UTC, or text. Any other mix in Parquet is refused. A missing
    value makes integers and booleans `Int64` and `boolean`. An integer that would be rounded makes
    its column text.

    A file is known by its size and time, or its ETag, as they were at this call. With a checkpoint,
    only new and changed files are read again, unless they change the columns or their types.

    Parameters
    ----------
    source
        A file, a folder, a pattern as for `files`, a URL, or a list of those. A file is delimited
        text or JSON Lines, plain or compressed, Parquet, or an xlsx workbook. A folder such as
        ``year=2024`` gives a column to the files in it.
    columns
        The names of the columns to read, in the order wanted. By default, all.
    dtype
        A type for all columns, or a dict with one for some: `str`, "datetime", or a type of number.
        Other columns of text are read as booleans, integers or floats if all their cells are.
    header
        Whether text has a row of names. Without one, columns are named "1", "2" and so on.
    batch_bytes
        About how much of a file makes a batch. A row group is cut only if it is 8 times as large.
    storage_options
        For the file system, such as an endpoint and keys.
    delimiter, decimal, date_order, encoding, sheet, skip_rows
        These settle what a file leaves in doubt. By default, the settings ``shoal.tables``.
    """
    given = locals().copy()
    given = {x: given[x.replace("-", "_")] for x in options.NAMES}
    with options.using({name: value for name, value in given.items() if value is not None}):
        settings = options.current()
    size = _checked_size(batch_bytes)
    header = bool(one_of("header", header, (True, False)))
    request = Request(_checked_columns(columns), _checked_types(dtype), header, size)
    if isinstance(source, Files) and storage_options is None:
        storage_options = source.storage_options
    check_options(storage_options)
    parts = _find_parts(list_table(source, storage_options), request, settings, storage_options)
    return builder.batches_from(_read, parts, shared=_access(storage_options), name="read_table")


def table_parts(source: Spec) -> "list[Part] | Job":
    """For workloads: the parts of a table whose text stays text, or a job that finds them.

    Their rows, with `attrs_of` them, are those that `io.tables.read_table` gives at once.
    """
    listed = list_table(source)
    is_text = _READERS[TableFile.at(listed[0].url, None).format] is delimited
    request = Request(None, TEXT if is_text else None, True, _checked_size(_PART_BYTES))
    return _find_parts(listed, request, options.current(), None)


def attrs_of(parts: "list[Part]") -> dict[str, Any]:
    """Return what the files of `table_parts` say of how their cells are written."""
    typed = {_READERS[part.read.file.format] is not delimited: part.url for part in parts}
    refuse_mixed(typed)
    if True in typed:
        return TYPED
    return text_attrs({part.piece.head.header.decimal_hint for part in parts if part.piece})


def _access(storage_options: StorageOptions) -> dict[str, Incidental]:
    """Keys expire, and other ones read the same rows."""
    return {"access": Incidental(storage_options=storage_options)}


def _find_parts(
    listed: list[Listed],
    request: Request,
    settings: dict[str, Any],
    storage_options: StorageOptions,
) -> "list[Part] | Job":
    name = listed[0].url if len(listed) == 1 else f"The table of {len(listed):,} files"
    opened = _opened(listed, partial(_open, request, settings, storage_options))
    with options.using(settings):
        _check_names_early(listed, opened, request, name)
    reads = [_Read(replace(x.file, storage_options=None), request, settings) for x in opened]
    searches = [(read, x) for read, own in zip(reads, opened, strict=True) for x in own.searches]
    is_parquet = opened[0].file.format == "parquet"
    declared = read_parquet.declared(listed, storage_options) if is_parquet else None
    cut = partial(_parts, listed, reads, [x.contents for x in opened], declared, name)
    if not searches:
        return cut([])
    stage = partial(builder.map, shared=_access(storage_options))
    surveys = stage(partial(_look, "survey"), searches, name="read_table survey")
    by_file = surveys.then(partial(_by_file, reads, [len(x.searches) for x in opened]))
    return stage(partial(_look, "settle"), by_file, name="read_table types").then(cut)


class _Opened(NamedTuple):
    file: TableFile
    #: What the workers must look at, before the types are known.
    searches: list[Any]
    #: None until they have.
    contents: Contents | None = None
    names: list[str] | None = None


@dataclass(frozen=True)
class _Read:
    """A file, and all that decides how it is read."""

    file: TableFile
    request: Request
    settings: dict[str, Any]

    def file_with(self, access: Incidental) -> TableFile:
        file = replace(self.file, storage_options=access.storage_options)
        file.check_unchanged()
        return file

    def __repr__(self) -> str:
        return self.file.url


@dataclass(frozen=True)
class Part:
    """Some rows of one file. It names no other, so a checkpoint knows it beside any others."""

    read: _Read
    #: None in a table that has no rows.
    piece: Any
    place: Place
    schema: Schema
    #: How many of the file's rows are above it.
    above: int = 0

    @property
    def url(self) -> str:
        return self.read.file.url

    @property
    def rows(self) -> range:
        return self.piece.rows if self.piece else range(0)

    def frame(self, columns: Iterable[str] | None = None) -> pd.DataFrame:
        """Read all of the table's columns, or some, with the worker's own credentials."""
        schema = self.schema if columns is None else self.schema.only(columns)
        return _read(replace(self, schema=schema), **_access(None))

    def __repr__(self) -> str:
        return f"{self.url}, rows {self.above + 1:,} to {self.above + len(self.rows):,}"


def _opened(listed: list[Listed], open_one: Any) -> list[_Opened]:
    urls = [file.url for file in listed]
    if all(local_path(url) is not None for url in urls):
        return list(map(open_one, urls))
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        return list(pool.map(open_one, urls))


def _open(request: Request, settings: dict[str, Any], access: StorageOptions, url: str) -> _Opened:
    with options.using(settings):
        file = TableFile.at(url, access)
    if file.format != "parquet":
        return _Opened(file, list(range(search_count(file, request.batch_bytes))))
    contents, unknown = read_parquet.outline(file, request)
    searches = [(piece, unknown) for piece in contents.pieces if unknown]
    return _Opened(file, searches, None if searches else contents, contents.names)


def _check_names_early(
    listed: list[Listed], opened: list[_Opened], request: Request, source: str
) -> None:
    """Refuse a column that no header has. Usually the first has them all."""
    known: dict[str, None] = {}
    for file, own in zip(listed, opened, strict=True):
        if own.file.format in ("json", "workbook") or request.is_among(list(known)):
            return
        names = delimited.names_in(own.file, request) if own.names is None else own.names
        known |= dict.fromkeys([*names, *dict(file.keys)])
    if not request.is_among(list(known)):
        check_names(list(known), request, source)


def _look(step: str, item: tuple[_Read, Any], access: Incidental) -> Any:
    """Run a reader's `survey` or `settle`.

    Bad input is a result, so that it ends the run as an `InputError`, and is not tried again.
    """
    read, given = item
    file = read.file_with(access)
    try:
        with options.using(read.settings):
            return getattr(_READERS[file.format], step)(file, given, read.request)
    except InputError as error:
        return error


def _by_file(reads: list[_Read], counts: list[int], results: list[Any]) -> list[Any]:
    found = iter(_checked(results))
    return [
        (read, [survey for result in islice(found, count) for survey in result])
        for read, count in zip(reads, counts, strict=True)
        if count
    ]


def _parts(
    listed: list[Listed],
    reads: list[_Read],
    known: list[Contents | None],
    declared: Contents | None,
    source: str,
    settled: list[Any],
) -> list[Part]:
    found = iter(_checked(settled))
    contents = [own or next(found) for own in known]
    schema, places = unify(listed, contents, reads[0].request, source, declared)
    parts = []
    for read, own, place in zip(reads, contents, places, strict=True):
        warn_of(own.remarks, read.file.url)
        above = 0
        for piece in own.pieces:
            parts.append(Part(read, piece, place, schema, above))
            above += len(piece.rows)
    return parts or [Part(reads[0], None, Place({}, {}), schema)]


def _read(part: Part, access: Incidental) -> pd.DataFrame:
    file, types = part.read.file_with(access), part.schema.types_in(part.place)
    with options.using(part.read.settings):
        own = part.piece.read(file, types) if types else pa.table({})
        return part.schema.frame(own, part.place, part.rows, file.url)


def _checked(results: list[Any]) -> list[Any]:
    for result in results:
        if isinstance(result, InputError | Failure):
            raise result.error if isinstance(result, Failure) else result
    return results


def _checked_columns(columns: Any) -> tuple[str, ...] | None:
    if columns is None:
        return None
    if isinstance(columns, str | bytes | set) or not isinstance(columns, Iterable):
        raise InputError(f"columns must be a list of names, not {describe(columns)}.")
    names = tuple(map(str, columns))
    if not names or len(set(names)) < len(names):
        raise InputError(
            f"columns must name at least one column, and each once, not {list(names)}."
        )
    return names


def _checked_types(dtype: Any) -> Any:
    if isinstance(dtype, Mapping):
        return {str(name): _checked_type(own) for name, own in dtype.items()}
    return None if dtype is None else _checked_type(dtype)


def _checked_type(dtype: Any) -> pa.DataType:
    if dtype is str or (isinstance(dtype, str) and dtype in ("str", "string")):
        return TEXT
    if isinstance(dtype, str) and dtype == "datetime":
        return pa.timestamp("us", "UTC")
    try:
        own = np.dtype(dtype if dtype is not None else object)
    except TypeError:
        own = np.dtype(object)
    if own.kind not in "iuf" or own.name in ("float16", "float128"):
        raise InputError(f'A dtype must be str, "datetime" or a type of number, not {dtype!r}.')
    return pa.from_numpy_dtype(own)


def _checked_size(batch_bytes: Any) -> int:
    try:
        size = parse_bytes(batch_bytes) if isinstance(batch_bytes, str) else batch_bytes
    except ValueError:
        raise InputError(
            f"batch_bytes must be a size such as '32MB', not {batch_bytes!r}."
        ) from None
    return whole_number("batch_bytes", size, 1)
