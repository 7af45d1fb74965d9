"""What a chunk is asked to run, and the parts in which its results leave."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from time import monotonic
from typing import Any, NamedTuple

from shoal.pipeline.environment.module_globals import ModuleGlobals
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.serialize.pickles import Pickled, pickle_of
from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.tracing.tracer import Accesses, ChunkTracer
from shoal.pipeline.worker import metrics
from shoal.pipeline.worker.output import Output, ResultWriter, Stored
from shoal.pipeline.worker.reduction import Tree

#: A chunk hands back its other units once its results reach this size.
MOST_RESULT_BYTES = 16 << 20
#: Bytes that stay in a store count for this many times fewer, since no process must hold them.
STORED_DISCOUNT = 8
#: Stored results are pickled about so many bytes at a time, since a reader opens a whole pickle.
PART_BYTES = 1 << 20


class ChunkRequest(NamedTuple):
    """Which units to run, and when to stop early."""

    positions: Sequence[int]
    #: The stage's number in its run.
    stage: int = 0
    #: How many stages feed it, one after another.
    depth: int = 0
    #: After this many seconds, the remaining units are handed back.
    budget: float = float("inf")
    timeout: float | None = None
    stop_at_failure: bool = True
    #: Results are pickled, because they will leave this process.
    pickle_results: bool = False
    #: With this, results are stored, and receipts stand for them.
    output: Output | None = None
    #: Whether to note the state of the files that each item names.
    notes_files: bool = False
    #: The offsets to run, if not all.
    only: range | None = None
    #: The seconds that a worker must have left. With this, the chunk also stops when it has none.
    needs: float | None = None
    #: The driver's variables for the user's code that came with the units, and not with the stage.
    variables: tuple[ModuleGlobals, ...] = ()


class Part(NamedTuple):
    """The results of a run of consecutive offsets. A fault is always a part of its own."""

    offsets: range
    #: For a reduction, the last of the parts that leave together has subtrees over them all.
    values: list[Any] | Pickled | Stored
    seconds: float
    nbytes: int = 0
    fault: Fault | None = None
    #: When the first unit began, on this machine's monotonic clock.
    began: float = 0.0
    #: The seconds of the last unit. Those before it were too quick to be timed singly.
    last: float = 0.0
    noted: metrics.UserMetrics | None = None
    accesses: Accesses | None = None
    #: The seconds that any chunk spends on checking the shared inputs.
    overhead: float = 0.0

    @property
    def held_bytes(self) -> int:
        is_stored = isinstance(self.values, Stored) and self.values.receipt.content is None
        return self.nbytes // STORED_DISCOUNT if is_stored else self.nbytes


Emit = Callable[[list[Part]], None]


class Outbox:
    """Results that wait to leave as the next part."""

    def __init__(
        self,
        request: ChunkRequest,
        op: Callable[[Any, Any], Any] | None,
        items: Sequence[Any],
        tracer: ChunkTracer | None,
        emit: Emit,
    ) -> None:
        self._request, self._first = request, request.only.start if request.only else 0
        self._tracer, self._emit = tracer, emit
        self._writer = ResultWriter(request.output, items) if request.output else None
        self._tree = Tree(op) if op else None
        #: A reduction's parts wait for the chunk's end, so that few subtrees leave the worker.
        self._folded: list[Part] = []
        self.values: list[Any] = []
        self.began = monotonic()
        #: The seconds of the unit that ran last, and of the last check.
        self.last = self.overhead = 0.0
        self.sent_bytes = 0

    @property
    def next(self) -> int:
        """The offset of the unit whose result comes next."""
        return self._first + len(self.values)

    def keep_until(self, offset: int) -> None:
        del self.values[offset - self._first :]

    def send(self, *, failed: bool) -> None:
        """Send the values. `failed` says that the unit which ran last gave none."""
        if values := self.values:
            seconds = max(monotonic() - self.began - self.overhead - self.last * failed, 0)
            last = seconds / len(values) if failed else min(self.last, seconds)
            part = Part(range(self._first, self.next), values, seconds, last=last)
            if self._tree:
                self._tree.add_leaves(self._request.positions[self._first : self.next], values)
                self._folded.append(self._completed(part._replace(values=[])))
            else:
                self._send(part, values, size_of(values) // PART_BYTES if self._writer else 1)
        self._first, self.values, self.began = self.next, [], monotonic()

    def send_fault(self, fault: Fault) -> None:
        self.send_subtrees()
        alone, self.began = range(self._first, self._first + 1), monotonic() - self.last
        self._emit([self._completed(Part(alone, [], self.last, fault=fault, last=self.last))])
        self._first, self.began = alone.stop, monotonic()

    def send_subtrees(self) -> None:
        if self._tree and self._folded:
            *earlier, last = self._folded
            self._emit([*earlier, self._filled(last, self._tree.take())])
            self._folded = []

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _send(self, part: Part, values: list[Any], pieces: int) -> None:
        if (pieces := min(pieces, len(values))) > 1:
            each = part.seconds / len(values)
            for start, stop in pairwise(len(values) * n // pieces for n in range(pieces + 1)):
                piece = Part(part.offsets[start:stop], [], each * (stop - start), last=each)
                self._send(piece, values[start:stop], 1)
            return
        try:
            part = self._filled(part, values)
        except Exception as error:
            if len(values) > 1:
                self._send(part, values, len(values))
                return
            verb = "stored" if self._writer else "sent from the process that made it"
            problem = TypeError(f"its result cannot be {verb}: {error}")
            part = part._replace(values=[], fault=Fault(problem, ""))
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
        return part._replace(
            began=self.began,
            noted=None if part.fault else metrics.take(),
            accesses=self._tracer.take(part.offsets) if self._tracer else None,
            overhead=self.overhead,
        )
