"""`scan`: the workers parse a graph's files in parts, and one of them puts those together.

A part is only ever read as it would be within its file, or else declined. That file is then read
whole, by the code that `read` runs, which also gives any error its line.
"""

import os
import posixpath
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

import pandas as pd

from shoal import pipeline
from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.io.compression import Archive, first_bytes, is_zip
from shoal.pipeline.io.damage import reading as damage_named
from shoal.pipeline.io.tables import read_table
from shoal.pipeline.io.tables.files import TableFile
from shoal.pipeline.io.text import is_utf8, to_utf8
from shoal.pipeline.io.urls import local_path, open_url
from shoal.tasks.graphs.io import several, shards, tudataset
from shoal.tasks.graphs.io.content import of_table
from shoal.tasks.graphs.io.ranges import Part, parts_of
from shoal.tasks.graphs.io.read import read
from shoal.tasks.graphs.io.request import Reading, data_set_in, graph_files
from shoal.tasks.graphs.io.sdf import parse_molecules
from shoal.tasks.graphs.io.several import Kind
from shoal.tasks.graphs.notes import kept_notes, note
from shoal.tasks.graphs.source import Built, Scan

_BATCH_BYTES = 32 << 20
_ADVICE = "Scan it again, on a file system that the workers share, or use graphs.read."


class OutOfReach(InputError):
    """A worker does not see the file that the driver saw."""


@dataclass(frozen=True)
class _Task:
    """All that a worker needs to read as the driver would."""

    reading: Reading
    settings: dict[str, Any]
    #: None if there are no parts, and one task reads it all.
    kind: Kind | None
    urls: list[str]


@dataclass(frozen=True)
class _Parsed:
    url: str
    #: A shard or a collection; an `InputError`; or None if the part is declined.
    value: Any
    notes: list[str]


def scan(
    path: str | os.PathLike[str],
    directed: bool | None = None,
    *,
    header: bool | None = None,
    weight: str | None = None,
    targets: str | os.PathLike[str] | Literal[False] | None = None,
    collection: bool = False,
) -> pipeline.Job:
    """Describe reading a graph, or a collection, on the workers.

    `stats`, `table`, `walks`, `struc2vec_walks` and `Corpus` take this job in place of a graph. The
    edges then never pass through the driver, except for struc2vec, and each machine maps them once.

    Parameters
    ----------
    path, directed, header, weight, targets, collection
        As for `read`. Every worker must reach the files.

    Returns
    -------
    Job
        Computes exactly what `read` returns.

    Notes
    -----
    A part is about 16 MB of an edge list in text, 2 MB of SDF, or a batch of Parquet or JSON Lines.
    One worker reads the whole of any other file, and of text that is compressed, is not UTF-8, or
    has a line that changes what the others mean, as a word among numeric ids does.

    Jobs that are computed together read the files once. Each later run reads them again, because a
    checkpoint holds the results but not the graph.
    """
    reading = Reading(path, directed, header, targets, collection, weight).checked()
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise InputError(f"Workers cannot read {path}, which is not a file. Use graphs.read.")
    urls = [] if data_set_in(path) else [*map(_absolute, graph_files(path))]
    named = _absolute(path) if os.path.exists(path) else path
    reading = reading._replace(path=named, targets=targets and _absolute(targets))
    is_data_set = not urls or (len(urls) == 1 and _zips_a_data_set(urls[0]))
    kind = "graphs" if is_data_set else several.kind_of(urls[0], reading)
    parts = [] if is_data_set or kind == "table" else _parts(urls, kind, reading)
    is_cut = kind == "table" or len(parts) > 1
    shared = {"task": _Task(reading, options.current(), kind if is_cut else None, urls)}
    # Edges are parsed by compiled code, and molecules by Python.
    steps: Any = {"shared": shared, "releases_gil": kind != "graphs"}
    parsed: Any = []
    if kind == "table":
        batches = pipeline.read_table(path, batch_bytes=_BATCH_BYTES)
        parsed = batches.map(_parse_batch, shared=shared, name="graphs_parse").unsaved()
    elif is_cut:
        parsed = pipeline.map(_parse_part, parts, name="graphs_parse", **steps).unsaved()
    steps["shared"] = shared | {"parsed": parsed}
    built = pipeline.map(_build, [None], name="graphs_build", **steps).unsaved()
    return Scan(built, os.fspath(path), is_collection=kind == "graphs")


def _absolute(url: Any) -> str:
    """A worker may be in another folder."""
    return os.fspath(url) if (path := local_path(url)) is None else os.path.abspath(path)


def _zips_a_data_set(url: str) -> bool:
    with damage_named(url), open_url(url, read_ahead=1 << 16) as file:
        names = Archive(file, url).names if is_zip(first_bytes(file, 4)) else []
    return bool(tudataset.find_prefix([x for x in names if posixpath.basename(x)[0] != "."], url))


def _parts(urls: list[str], kind: Kind, reading: Reading) -> list[Part]:
    how = {"has_molecules": kind == "graphs", "may_cut": not reading.collection}
    return [part for url in urls for part in parts_of(TableFile.at(url, None), **how)]


def _attempt(task: _Task, call: Callable[[], Any]) -> tuple[Any, list[str]]:
    with options.using(task.settings), kept_notes() as notes:
        try:
            return call(), notes
        except InputError as error:
            return error, notes


def _parse_part(part: Part, *, task: _Task) -> _Parsed:
    return _Parsed(part.file.url, *_attempt(task, lambda: _read_part(part, task)))


def _read_part(part: Part, task: _Task) -> Any:
    url, reading = part.file.url, task.reading
    try:
        part.file.check_unchanged()
    except OSError:
        raise OutOfReach(f"{url} has changed, or a worker cannot see it. {_ADVICE}") from None
    if part.count == 1:
        assert task.kind
        return several.read_one(url, task.kind, reading)
    if not (texts := part.read()):
        return None
    head, text = texts
    if not part.has_molecules:
        return shards.parse_range(head, text, part.number == 0, url, reading)
    if reading.directed or reading.weight is not None or not is_utf8(text):
        return None
    with suppress(InputError):
        return parse_molecules(to_utf8(text, url), url)
    return None


def _parse_batch(table: pd.DataFrame, *, task: _Task) -> _Parsed:
    path = os.fspath(task.reading.path)
    return _Parsed(path, *_attempt(task, lambda: shards.of_batch(table, path, task.reading.weight)))


def _build(_: Any, *, parsed: list[_Parsed], task: _Task) -> Built:
    for part in parsed:
        if isinstance(part, pipeline.Failure):
            raise part.error
    return Built(*_attempt(task, lambda: _put_together(parsed, task)))


def _put_together(parsed: list[_Parsed], task: _Task) -> Any:
    reading, kind, files = task.reading, task.kind, []
    for url, group in groupby(parsed, lambda part: part.url):
        assert kind
        values = _agreed(list(group))
        if values is None and (kind == "table" or len(task.urls) == 1):
            break
        files.append((url, values or [several.read_one(url, kind, reading)]))
    if kind and files:
        return several.put_together(files, kind, reading)
    first = task.urls[0] if task.urls else reading.path
    if local_path(first) and not os.path.exists(first):
        raise OutOfReach(f"A worker cannot see {first}. {_ADVICE}")
    if kind == "table" and task.urls[1:]:
        return of_table(read_table(task.urls), reading.path, reading)
    return read(**reading._replace(path=first)._asdict())


def _agreed(parts: list[_Parsed]) -> list[Any] | None:
    """Return the values of a file's parts, and tell their notes, unless one is declined."""
    values = [part.value for part in parts]
    for value in values:
        if isinstance(value, InputError):
            raise value
    if any(value is None for value in values):
        return None
    if isinstance(values[0], shards.Shard):
        forms = {shard.form for shard in values if len(shard.pairs)}
        if len(forms) != 1:
            return None
    # A doubt about the first lines stands only if no part has settled it.
    for message in parts[0].notes:
        if all(message in part.notes for part in parts):
            note(message)
    return values
