"""What a chunk is asked to run, and the parts in which its results leave."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, NamedTuple

from shoal.pipeline.environment.module_globals import ModuleGlobals
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.serialize.pickles import Pickled, pickle_of
from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.tracing.tracer import Accesses, ChunkTracer
from shoal.pipeline.worker import metrics
from shoal.pipeline.worker.reduction import Tree


class ChunkRequest(NamedTuple):
    """Which units to run, and when to stop early."""

    positions: Sequence[int]
    #: After this many seconds, the remaining units are handed back.
    budget: float = float("inf")
    timeout: float | None = None
    stop_at_failure: bool = True
    #: Return a reduction's subtrees in place of the units' values.
    fold: bool = False
    #: Results are pickled, because they will leave this process.
    pickle_results: bool = False
    #: Takes a part's values, and may put some of them somewhere else.
    write_large: Callable[[list[Any]], list[Any]] | None = None
    #: The offsets to run, if not all.
    only: range | None = None
    #: The seconds that a worker must have left. With this, the chunk also stops when it has none.
    needs: float | None = None
    #: The driver's variables for the user's code that came with the units, and not with the stage.
    variables: tuple[ModuleGlobals, ...] = ()


class Part(NamedTuple):
    """The results of a run of consecutive offsets. A fault is always a part of its own."""

    offsets: range
    values: list[Any] | Pickled
    seconds: float
    nbytes: int = 0
    folded: bool = False
    fault: Fault | None = None
    #: When the first unit began, on this machine's monotonic clock.
    began: float = 0.0
    #: The seconds of the last unit. Those before it were too quick to be timed singly.
    last: float = 0.0
    noted: metrics.UserMetrics | None = None
    accesses: Accesses | None = None
    #: The seconds that any chunk spends on checking the shared inputs.
    overhead: float = 0.0


class Outbox:
    """Results that wait to leave as the next part."""

    def __init__(
        self,
        request: ChunkRequest,
        op: Callable[[Any, Any], Any] | None,
        first: int,
        tracer: ChunkTracer | None,
        emit: Callable[[Part], None],
    ) -> None:
        self._request, self._op, self._first = request, op, first
        self._tracer, self._emit = tracer, emit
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
            self._send(Part(range(self._first, self.next), values, seconds, last=last), values)
        self._first, self.values, self.began = self.next, [], monotonic()

    def send_fault(self, fault: Fault) -> None:
        alone, self.began = range(self._first, self._first + 1), monotonic() - self.last
        self._post(Part(alone, [], self.last, fault=fault, last=self.last))
        self._first, self.began = alone.stop, monotonic()

    def _send(self, part: Part, values: list[Any]) -> None:
        request, content = self._request, values
        if request.fold and self._op:
            tree = Tree(self._op)
            tree.add_leaves(request.positions[part.offsets.start : part.offsets.stop], values)
            content = tree.subtrees()
        elif request.write_large:
            content = request.write_large(values)
        try:
            pickled = pickle_of(content) if request.pickle_results else None
        except Exception as error:
            if request.fold:
                raise
            self._send_singly(part, values, error)
            return
        nbytes = pickled.nbytes if pickled and not request.write_large else size_of(values)
        self.sent_bytes += nbytes
        sent = pickled or content
        self._post(
            part._replace(values=sent, nbytes=nbytes, folded=request.fold, noted=metrics.take())
        )

    def _send_singly(self, part: Part, values: list[Any], error: Exception) -> None:
        if len(values) == 1:
            problem = TypeError(f"its result cannot be sent from the process that made it: {error}")
            self._post(part._replace(values=[], fault=Fault(problem, "")))
            return
        each = part.seconds / len(values)
        for offset, value in zip(part.offsets, values, strict=True):
            self._send(Part(range(offset, offset + 1), [], each, last=each), [value])

    def _post(self, part: Part) -> None:
        accesses = self._tracer.take(part.offsets) if self._tracer else None
        self._emit(part._replace(began=self.began, accesses=accesses, overhead=self.overhead))
