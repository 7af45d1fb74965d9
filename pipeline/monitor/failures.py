"""A run's failures as text, in batches that a checkpoint, a scheduler and a report all hold.

A batch is a line of JSON. Its `rows` have the `fields` of failures, from number `start`. Since
failures have most of their text in common, a text is given as its place in `texts`, and a
traceback as those of its lines.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from shoal.cluster.dashboard.runs import as_json
from shoal.pipeline.errors import Failure
from shoal.pipeline.monitor.causes import cause_of
from shoal.pipeline.monitor.item_text import in_full
from shoal.pipeline.monitor.words import clip
from shoal.pipeline.serialize.exceptions import summary

Batch = dict[str, Any]

#: Of each text, and of each once the log has grown large.
_MOST_BYTES, _FEWER_BYTES, _LARGE_LETTERS = 20_000, 1000, 200_000_000
_BATCH_ROWS, _BATCH_LETTERS = 2000, 4 << 20
_CAUSES_IN_A_SNAPSHOT = 20
#: For a run that does not keep its failures, and may last for months.
_FIRST_FEW = 1000


class FailureRow(NamedTuple):
    cause: str
    stage: str
    unit: str
    #: The unit's index, and for a record its numbers after that, as in "3.0".
    position: str
    item: str
    source: str
    message: str
    attempts: str
    output: str
    traceback: str


class FailureLog:
    """Other threads may read it while it grows."""

    def __init__(self, rows: Iterable[FailureRow] = (), *, keeps_all: bool = True) -> None:
        self._rows, self._keeps_all = list(rows), keeps_all
        self._counts, self._letters = Counter[str](), 0
        self._examples: dict[str, FailureRow] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, stage: str, unit: str, failure: Failure) -> None:
        cause = clip(cause_of(failure), 300)
        if self._keeps_all or len(self._rows) < _FIRST_FEW:
            most = _MOST_BYTES if self._letters < _LARGE_LETTERS else _FEWER_BYTES
            self._rows.append(row := _row_of(cause, stage, unit, failure, most))
            self._letters += sum(map(len, row))
            self._examples.setdefault(cause, row)
        if cause in self._examples:
            self._counts[cause] += 1

    def commonest(self) -> list[dict[str, Any]]:
        """Return the commonest causes, each with its count and its first item and message."""
        return [
            {"cause": cause, "count": count, **brief(self._examples[cause])}
            for cause, count in self._counts.most_common(_CAUSES_IN_A_SNAPSHOT)
        ]

    def batches(self, start: int = 0) -> Iterator[Batch]:
        while start < len(self._rows):
            yield (batch := _batch_of(start, self._rows[start : start + _BATCH_ROWS]))
            start += len(batch["rows"])

    def sent_from(self, start: int) -> dict[str, Any]:
        """Return the next batch, as the arguments of a registry's `add_failures`."""
        batch = next(self.batches(start))
        return {"start": start, "stop": start + len(batch["rows"]), "batch": as_json(batch)}


def brief(row: FailureRow) -> dict[str, str]:
    """Return the first lines of a failure's item and message."""
    item, message = (text.partition("\n")[0] for text in (row.item, row.message))
    return {"item": clip(item, 300), "message": clip(message, 400)}


def rows_in(batches: Iterable[Batch], search: str = "") -> Iterator[FailureRow]:
    """Yield the failures that have this text, in either case."""
    for batch in batches:
        text = batch["texts"].__getitem__
        for *fields, lines in batch["rows"]:
            row = FailureRow._make([*map(text, fields), "\n".join(map(text, lines))])
            if not search or search.lower() in "\n".join(row).lower():
                yield row


def write_rows(path: str, rows: Iterable[FailureRow]) -> None:
    from shoal.pipeline.io.tables.write import table_writer

    names = list(FailureRow._fields)
    with table_writer(path) as writer:
        for row in rows:
            writer.write(names, list(row))
        writer.finish(names)


def _batch_of(start: int, rows: list[FailureRow]) -> Batch:
    texts: defaultdict[str, int] = defaultdict(lambda: len(texts))
    place, encoded, letters = texts.__getitem__, [], 0
    for row in rows:
        encoded.append([*map(place, row[:-1]), [*map(place, row.traceback.split("\n"))]])
        if (letters := letters + sum(map(len, row))) > _BATCH_LETTERS:
            break
    return {"start": start, "fields": FailureRow._fields, "texts": list(texts), "rows": encoded}


def _row_of(cause: str, stage: str, unit: str, failure: Failure, most: int) -> FailureRow:
    return FailureRow(
        cause,
        stage,
        "record" if len(failure.position) > 1 else unit,
        ".".join(map(str, failure.position)),
        clip(in_full(failure.item, most), most),
        "" if failure.source is None else clip(in_full(failure.source, most), _FEWER_BYTES),
        clip(summary(failure.error), most),
        str(failure.attempts),
        clip(failure.output, most),
        clip(failure.traceback, most),
    )
