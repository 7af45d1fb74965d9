"""A chunk's results on their way out: as they are, reduced, expanded, or scattered to buckets."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from time import monotonic
from typing import Any

from shoal._garbage import collector_paused
from shoal.pipeline.errors import PicklingError
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.serialize.pickles import pickle_of
from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.tracing.tracer import ChunkTracer
from shoal.pipeline.worker import metrics
from shoal.pipeline.worker.functions import StageFunctions
from shoal.pipeline.worker.output import ResultWriter
from shoal.pipeline.worker.partitions import Partition
from shoal.pipeline.worker.parts import PART_BYTES, ChunkRequest, Emit, Part
from shoal.pipeline.worker.reduction import tree_for
from shoal.pipeline.worker.run_records import RecordFault
from shoal.pipeline.worker.shuffle import BUCKET_BYTES
from shoal.pipeline.worker.verbs import DROPPED

# Results leave the child this often, so that a crash later in the chunk cannot take them.
_FLUSH_SECONDS = 0.02


class Outbox:
    """Results that wait to leave as the next part."""

    def __init__(
        self,
        request: ChunkRequest,
        functions: StageFunctions,
        items: Sequence[Any],
        tracer: ChunkTracer | None,
        emit: Emit,
    ) -> None:
        self._request, self._first = request, request.only.start if request.only else 0
        self._functions, self._tracer, self._emit = functions, tracer, emit
        self._writer = ResultWriter(request.output, items) if request.output else None
        self.values: list[Any] = []
        #: The records that have failed, each with the offset of its partition.
        self.record_faults: list[tuple[int, RecordFault]] = []
        self._began = monotonic()
        #: When it is time to call `send`.
        self.due = self._began + _FLUSH_SECONDS
        #: The seconds of the unit that ran last, and of the last check.
        self.last = self.overhead = 0.0
        self.sent_bytes = 0

    @property
    def next(self) -> int:
        """The offset of the unit whose result comes next."""
        return self._first + len(self.values)

    def keep_until(self, offset: int) -> None:
        del self.values[offset - self._first :]
        self.record_faults[:] = [pair for pair in self.record_faults if pair[0] < offset]

    def send(self, *, failed: bool) -> None:
        """Send the values. `failed` says that the unit which ran last gave none."""
        if values := self.values:
            seconds = max(monotonic() - self._began - self.overhead - self.last * failed, 0)
            last = seconds / len(values) if failed else min(self.last, seconds)
            self._take(Part(range(self._first, self.next), values, seconds, last=last), values)
        self._restart_at(self.next)

    def send_fault(self, fault: Fault) -> None:
        self.send_rest()
        alone, self._began = range(self._first, self._first + 1), monotonic() - self.last
        self.record_faults.clear()
        self._emit([self._completed(Part(alone, [], self.last, fault=fault, last=self.last))])
        self._restart_at(alone.stop)

    def send_rest(self) -> None:
        """Send what `send` has kept back."""

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _restart_at(self, offset: int) -> None:
        self._first, self.values, self._began = offset, [], monotonic()
        self.due = self._began + _FLUSH_SECONDS

    def _take(self, part: Part, values: list[Any]) -> None:
        self._send(part, values, size_of(values) // PART_BYTES if self._writer else 1)

    def _send(self, part: Part, values: list[Any], pieces: int) -> None:
        if (pieces := min(pieces, len(values))) > 1:
            for start, stop in pairwise(len(values) * n // pieces for n in range(pieces + 1)):
                self._send(_share_of(part, start, stop), values[start:stop], 1)
            return
        try:
            part = self._filled(part, values)
        except Exception as error:
            if len(values) > 1:
                self._send(part, values, len(values))
                return
            verb = "stored" if self._writer else "sent from the process that made it"
            problem = PicklingError(f"its result cannot be {verb}: {error}")
            part = part._replace(values=[], fault=Fault(problem, ""))
        self._send_filled(part)

    def _send_filled(self, part: Part) -> None:
        self.sent_bytes += part.held_bytes
        self._emit([self._completed(part)])

    def _filled(self, part: Part, values: list[Any]) -> Part:
        if self._writer:
            stored = self._writer.write(part.offsets, values)
            return part._replace(values=stored, nbytes=stored.receipt.size)
        if self._request.pickle_results:
            return part._replace(values=(pickled := pickle_of(values)), nbytes=pickled.nbytes)
        return part._replace(values=values, nbytes=size_of(values))

    def _completed(self, part: Part) -> Part:
        faults = self.record_faults
        own, faults[:] = (
            [pair for pair in faults if pair[0] in part.offsets],
            [pair for pair in faults if pair[0] not in part.offsets],
        )
        return part._replace(
            began=self._began,
            noted=None if part.fault else metrics.take(),
            accesses=self._tracer.take(part.offsets) if self._tracer else None,
            overhead=self.overhead,
            record_faults=own,
        )


class ReducingOutbox(Outbox):
    """Its parts wait for the chunk's end, so that few subtrees leave the worker."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._tree, self._folded = tree_for(self._functions.op), list[Part]()

    def _take(self, part: Part, values: list[Any]) -> None:
        self._tree.add_leaves(self._request.positions[self._first : self.next], values)
        self._folded.append(self._completed(part._replace(values=[])))

    def send_rest(self) -> None:
        if self._folded:
            *earlier, last = self._folded
            self._emit([*earlier, self._filled(last, self._tree.take())])
            self._folded = []


class ExpandingOutbox(Outbox):
    """A unit's results are stored while it makes them, and its value is only their numbers."""

    _writer: ResultWriter

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._unwritten: list[Any] = []
        self._nbytes = 0

    def expand(self, runs: Iterable[Sequence[Any]]) -> range:
        start = self._count()
        for run in runs:
            if type(run) is not list:  # It has a quicker way to be stored.
                self._write()
                self._writer.write_slice(run, len(run))
                continue
            if (nbytes := size_of(run, 4)) >= PART_BYTES:
                self._write()
            self._unwritten += run
            self._nbytes += nbytes
            if self._nbytes >= PART_BYTES:
                self._write()
        return range(start, self._count())

    def _count(self) -> int:
        return self._writer.sliced.count + len(self._unwritten)

    def _write(self) -> None:
        results, self._unwritten, self._nbytes = self._unwritten, [], 0
        if results:
            self._writer.write_slice(results, len(results))

    def _take(self, part: Part, values: list[Any]) -> None:
        self._write()
        self._writer.sliced.slices.units = values
        stored = self._writer.end_slices(part.offsets)
        self._send_filled(part._replace(values=stored, nbytes=stored.receipt.size))


class ScatteringOutbox(Outbox):
    """It keeps results back, since each part is read in as many pieces as it has buckets."""

    _writer: ResultWriter

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert self._functions.scatter
        self._shuffle = self._functions.scatter

    def send(self, *, failed: bool) -> None:
        if failed or self._shuffle.bytes_in(self.values) >= BUCKET_BYTES:
            super().send(failed=failed)
        self.due = monotonic() + _FLUSH_SECONDS

    def send_rest(self) -> None:
        super().send(failed=False)

    def _take(self, part: Part, values: list[Any]) -> None:
        """A part is of consecutive units, so that parts can be put in order."""
        positions = self._request.positions[self._first : self.next]
        gaps = [n for n in range(1, len(positions)) if positions[n] != positions[n - 1] + 1]
        for start, stop in pairwise([0, *gaps, len(positions)]):
            self._scatter(_share_of(part, start, stop), values[start:stop], positions[stop - 1])

    @collector_paused()
    def _scatter(self, part: Part, results: list[Any], position: int) -> None:
        slices, keys, values = self._writer.sliced.slices, list[Any](), list[Any]()
        for result in results:
            if type(result) is Partition:
                keys += result.keys
                values += result.records
            elif result is not DROPPED:
                *key, value = result if self._shuffle.by is None else [result]
                keys += key
                values.append(value)
        slices.nbytes = self._shuffle.bytes_in(values)
        # Too many buckets cost little, but one that is too wide is read several times.
        units = 1.5 * (self._request.units or 2 * max(position, 8 * len(results)))
        count = self._shuffle.bucket_count(slices.nbytes * units / len(results))
        buckets, slices.largest = self._shuffle.scatter(keys, values, count)
        for bucket in buckets:
            self._writer.write_slice(bucket, 0)
        stored = self._writer.end_slices(part.offsets)
        self._send_filled(part._replace(values=stored, nbytes=stored.receipt.size))


def outbox_for(request: ChunkRequest, functions: StageFunctions, *others: Any) -> Outbox:
    kind: type[Outbox] = ExpandingOutbox if functions.expands else Outbox
    kind = ScatteringOutbox if functions.scatter else kind
    return (kind if functions.op is None else ReducingOutbox)(request, functions, *others)


def _share_of(part: Part, start: int, stop: int) -> Part:
    each = part.seconds / len(part.offsets)
    return Part(part.offsets[start:stop], [], each * (stop - start), last=each)
