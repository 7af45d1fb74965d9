"""Tables that the workers read in parts, and turn into whole columns."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal import pipeline
from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.pipeline.io import options
from shoal.pipeline.sources.table import Part, attrs_of
from shoal.tasks.linkage import files
from shoal.tasks.linkage.encoding.tables import Size, Tables

_SLICE_ROWS = 1 << 19

#: A column, and its name on the right or None.
Use = tuple[Hashable, Hashable]


class _Piece(NamedTuple):
    """Some rows of one of the tables."""

    side: int
    #: How many of the table's rows are above them.
    start: int
    rows: int
    content: Part | pd.DataFrame

    def read(
        self, id: Hashable, columns: list[Hashable] | None = None, rows: Any = slice(None)
    ) -> pd.DataFrame:
        """Return all of the rows or some, as `files.open_tables` would have them."""
        if isinstance(self.content, pd.DataFrame):
            return (self.content if columns is None else self.content[columns]).iloc[rows]
        names = None if columns is None else map(str, columns)
        frame, labels = files.without_index(self.content.frame(names))
        frame = frame.set_axis(range(self.start + 1, self.start + 1 + self.rows))
        return files.as_evidence(frame.iloc[rows], labels, id)


class _Form(NamedTuple):
    """What it takes to make tables of pieces."""

    id: Hashable
    #: Of each table. They are None for one that was given as a DataFrame.
    attrs: list[dict[str, Any] | None]
    settings: dict[str, Any]

    def joined(self, pieces: Iterable[tuple[int, pd.DataFrame]], whole: Size | None) -> Tables:
        by_side: list[list[pd.DataFrame]] = [[] for _ in self.attrs]
        for side, frame in pieces:
            by_side[side].append(frame)
        frames = [exact.concat(own, objects=True) for own in by_side]
        for frame, own, attrs in zip(frames, by_side, self.attrs, strict=True):
            frame.attrs = own[0].attrs if attrs is None else attrs
        if None not in self.attrs:
            files.spelled_alike(frames, None if self.id is None else str(self.id))
        return Tables(*frames, whole=whole)


class PartedTables:
    """One table or two. Each is a DataFrame, or the parts that `table_parts` gives."""

    def __init__(self, tables: Sequence[Any], id: Hashable, settings: dict[str, Any]) -> None:
        self._tables, self._pieces = tables, list[_Piece]()
        rows = []
        for side, table in enumerate(tables):
            contents = _slices(table) if isinstance(table, pd.DataFrame) else table
            lengths = [len(x.rows if isinstance(x, Part) else x) for x in contents]
            for piece in zip(accumulate(lengths, initial=0), lengths, contents, strict=False):
                self._pieces.append(_Piece(side, *piece))
            rows.append(sum(lengths))
        self.size = Size(tuple(rows))
        attrs = [None if isinstance(x, pd.DataFrame) else attrs_of(x) for x in tables]
        self._form = _Form(id, attrs, settings)

    @property
    def urls(self) -> set[str]:
        """Those of the files."""
        return {x.content.url for x in self._pieces if isinstance(x.content, Part)}

    def headers(self) -> Tables:
        """Return the tables without rows."""
        names = [
            x.columns if isinstance(x, pd.DataFrame) else x[0].schema.arrow.names
            for x in self._tables
        ]
        return Tables(*(pd.DataFrame(columns=own) for own in names))

    def sample(self) -> pipeline.Job:
        """Return a job of the rows that `Tables.sample` would draw."""
        return self.take(self.size.sampled_rows(), "linkage_draw")

    def take(self, drawn: Sequence[np.ndarray], name: str) -> pipeline.Job:
        """Return a job of `Tables` with some rows of each table, which are given in order."""
        rows = []
        for side, start, length, _ in self._pieces:
            first, end = np.searchsorted(drawn[side], [start, start + length])
            rows.append(drawn[side][first:end] - start)
        shared = {"id": self._form.id}
        found = pipeline.map(_draw, self._pieces, rows, shared=shared, name=name)
        return found.then(lambda pieces: self._form.joined(pieces, self.size))

    def by_columns(
        self,
        fn: Callable[[Any, Tables], Any],
        tasks: Sequence[Any],
        uses: Sequence[Sequence[Use]],
        sample: Tables,
        name: str,
    ) -> pipeline.Job:
        """Return a job of `fn(task, tables)`, where the tables have all rows of its `uses` alone.

        Bad input is a result, so that it is not tried again, and can end the run as itself.
        """
        labels = [_labels(own, sample) for own in uses]
        shared = {"id": self._form.id, "labels": labels}
        split = pipeline.map(_split, self._pieces, shared=shared, name="linkage_read").unsaved()
        shared = {"fn": fn, "tasks": tasks, "form": self._form}
        return split.transposed(len(tasks), _with_columns, shared=shared, name=name)


def unless_refused(results: list[Any]) -> list[Any]:
    """Raise the first error among the results of `by_columns`."""
    for result in results:
        if isinstance(result, InputError):
            raise result
    return results


def _slices(frame: pd.DataFrame) -> list[pd.DataFrame]:
    return [frame.iloc[at : at + _SLICE_ROWS] for at in range(0, len(frame) or 1, _SLICE_ROWS)]


def _labels(uses: Sequence[Use], sample: Tables) -> list[list[Hashable]]:
    """Return each table's own labels of some columns."""
    found = [sample.labels(*use) for use in uses]
    left, right = ([label for sides in found for label in sides[at]] for at in (0, 1))
    return [list(dict.fromkeys(x)) for x in ([left + right] if sample.single else [left, right])]


def _draw(piece: _Piece, rows: np.ndarray, *, id: Hashable) -> tuple[int, pd.DataFrame]:
    return piece.side, piece.read(id, rows=rows)


def _split(piece: _Piece, *, id: Hashable, labels: list[list[list[Hashable]]]) -> list[Any]:
    own = [each[piece.side] for each in labels]
    frame = piece.read(id, list(dict.fromkeys(label for each in own for label in each)))
    return [(number, piece.side, frame[each]) for number, each in enumerate(own)]


def _with_columns(pieces: list[Any], *, fn: Any, tasks: Sequence[Any], form: _Form) -> Any:
    try:
        with options.using(form.settings):
            return fn(tasks[pieces[0][0]], form.joined((piece[1:] for piece in pieces), None))
    except InputError as error:
        return error
