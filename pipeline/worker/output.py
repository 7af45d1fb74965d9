"""Storing a chunk's results where they are made, so that only receipts go to the driver."""

import pickle
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shoal.pipeline.errors import describe
from shoal.pipeline.serialize.shared_memory import framed
from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.store import values
from shoal.pipeline.store.segments import Receipt, SegmentWriter, Store
from shoal.pipeline.store.slices import Slices, SliceWriter
from shoal.pipeline.tracing import hooks
from shoal.pipeline.worker.copying.copies import are_immutable

_ITEM_BYTES = 1 << 10
# The driver describes a larger unit that has failed, and does not open it.
_SHOWN_BYTES = 16 << 20


class Output(NamedTuple):
    """Where a chunk's results go, and what is to be noted of them."""

    store: Store
    #: Results of this size go to a segment. Smaller ones ride in their receipt.
    least_bytes: int
    #: Whether workers may write to the store.
    writes: bool = True
    #: Whether a later stage reads them, and so whether a worker without the store keeps them.
    has_readers: bool = False
    #: Whether a checkpoint will know that stage's units by their digests.
    digests: bool = False
    #: Whether a checkpoint shows each unit's item beside its result.
    labels: bool = False
    #: Whether the one result is stored as it is, for another stage to map, and not in a list.
    is_shared: bool = False


class Stored(NamedTuple):
    """What the driver is told of some units' results."""

    receipt: Receipt
    #: A `ResultDigests`, pickled. None if they were not wanted, or could not be made.
    digests: bytes | None = None
    #: A pickled list of the items.
    labels: bytes | None = None
    #: If the receipt is not one list of results, what it holds.
    slices: Slices | None = None


class Unstorable(TypeError):
    """A slice cannot be pickled. It may hold several units' results."""


class ResultWriter:
    """Make it before any item runs, since an item may change itself."""

    def __init__(self, output: Output, items: Sequence[Any]) -> None:
        self._output = output
        self._labels = _labels_of(items) if output.labels else None
        store = output.store
        can_append = output.writes and store.is_folder and store.is_visible()
        self._segment = SegmentWriter(store) if can_append else None
        self.sliced = SliceWriter(self._segment, store, output.least_bytes)

    def write(self, offsets: range, results: list[Any]) -> Stored:
        output = self._output
        pickled, code = values.dump(results[0] if output.is_shared else results)
        receipt = None
        if self._segment and pickled.nbytes >= output.least_bytes:
            with suppress(OSError):  # The driver will try for itself, and can say what is wrong.
                receipt = self._segment.append(framed(pickled))
        receipt = (receipt or Receipt.of(pickled))._replace(code=code)
        digests = digests_of(results) if output.digests else None
        return Stored(receipt, digests, self._labels_at(offsets))

    def write_slice(self, content: Any, count: int) -> None:
        """Add `count` values to the next sliced receipt. This may be in the middle of a unit."""
        slices = self.sliced.slices
        with hooks.unheard():
            try:
                pickled, code = values.dump(content)
            except Exception as error:
                raise Unstorable(f"its result cannot be stored: {error}") from None
            if self._output.digests and (digests := digests_of(content)):
                slices.digests[len(slices)] = digests
            if count == 1 and pickled.nbytes > _SHOWN_BYTES:
                slices.labels[len(slices)] = describe(content[0])
            self.sliced.add(pickled, code, count)

    def end_slices(self, offsets: range) -> Stored:
        sliced, output = self.sliced, self._output
        self.sliced = SliceWriter(self._segment, output.store, output.least_bytes)
        return Stored(sliced.receipt(), None, self._labels_at(offsets), sliced.slices)

    def _labels_at(self, offsets: range) -> bytes | None:
        labels = self._labels
        return None if labels is None else pickle.dumps(labels[offsets.start : offsets.stop], 5)

    def close(self) -> None:
        if self._segment:
            self._segment.close()


def digests_of(results: Sequence[Any]) -> bytes | None:
    from shoal.pipeline.digest.forms import Unidentifiable
    from shoal.pipeline.digest.results import ResultDigests

    try:
        return pickle.dumps(tuple(ResultDigests.of(results, values.dumps)), 5)
    except (Unidentifiable, RecursionError):
        return None


def _labels_of(items: Sequence[Any]) -> Sequence[Any]:
    if type(items) is range:
        return items
    if are_immutable(items) and len(pickle.dumps(items, 5)) <= _ITEM_BYTES * len(items) // 4:
        return list(items)
    return [label_of(item) for item in items]


def label_of(item: Any) -> Any:
    """Return what unpickles as a small item, or else a description of it."""
    if size_of(item) < 4 * _ITEM_BYTES:
        with suppress(Exception):
            if len(pickled := values.dumps(item)) <= _ITEM_BYTES:
                return _Label(pickled)
    return describe(item)


class _Label(NamedTuple):
    pickled: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return load_label, (self.pickled,)


def load_label(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception:
        return None
