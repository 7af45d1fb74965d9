"""Calls that wait for a run's stage to take them, and the function with which it makes them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from shoal.pipeline.calls.items import filled
from shoal.pipeline.calls.keys import CallKeys
from shoal.pipeline.calls.request import Arguments, Calls
from shoal.pipeline.calls.sharing import Shared, Sharing
from shoal.pipeline.plan.queued_units import QueuedItems
from shoal.pipeline.serialize.memmaps import Maps
from shoal.pipeline.serialize.shared_value import SharedValue
from shoal.pipeline.worker.copying.copies import are_immutable


def make_queued_call(item: Arguments, /, initializer: Any = None, **shared: Any) -> Any:
    args, (function, kwargs) = item[:-2], item[-2:]
    function = shared[function] if type(function) is str else function
    args, kwargs = (args, {}) if kwargs is None else filled(args, kwargs, shared)
    return initializer.call(function, args, kwargs) if initializer else function(*args, **kwargs)


class _Held(NamedTuple):
    calls: Calls
    #: The arguments, the function or its shared name, and the keywords, which are None for a call
    #: of plain values alone.
    item: Arguments
    shared: dict[int, Shared]


class _Labelled(tuple[Any, ...]):
    """An item that shows as its call."""

    label: str

    def __repr__(self) -> str:
        return self.label


class CallQueue(QueuedItems):
    """Any thread may add calls. Only the run loop's draws them."""

    def __init__(self, least_shared_bytes: float, *, has_keys: bool) -> None:
        self._least_bytes = least_shared_bytes
        self._waiting: deque[Calls] = deque()
        self._held: dict[int, _Held] = {}
        self._keys: dict[int, bytes] = {}
        #: By position, where each result is to go.
        self.owners: dict[int, Calls] = {}
        self._sharing: Sharing | None = None
        #: The calls that were unfinished when sharing stopped.
        self._excused: set[int] = set()
        self._wake: Callable[[], None] = lambda: None
        self.versions = {}
        self._digests = CallKeys(self.versions) if has_keys else None
        self.added = self.withdrawn = self.moment = 0
        #: How many calls will have been added in all. None if there is no telling.
        self.announced: int | None = 0
        self.is_closed = False

    def add(self, calls: Calls) -> None:
        calls.moment = self.moment
        self.added += len(calls.rows)
        self._waiting.append(calls)
        if len(self._waiting) <= 1:  # Otherwise the loop is short of workers, and not of calls.
            self._wake()

    def close(self) -> None:
        """Have the stage end when it has made the calls that are here."""
        self.is_closed = True
        self._wake()

    @property
    def unfinished(self) -> int:
        return self.added - self.withdrawn - self.drawn + len(self.owners)

    def waiting(self) -> list[Calls]:
        return list(self._waiting.copy())

    @property
    def expected(self) -> int | None:
        if self.announced is None:
            return None
        return max(self.announced, self.added) - self.withdrawn

    def begin(self, wake: Callable[[], None], maps: Maps | None) -> None:
        self._wake, self._sharing = wake, maps and Sharing(maps, self._least_bytes)

    def draw(self, count: int) -> None:
        is_closed, waiting, until = self.is_closed, self._waiting, self.drawn + count
        while waiting and self.drawn < until:
            calls = waiting[0]
            try:
                is_wanted = calls.are_wanted()
                if is_wanted:
                    self._draw_from(calls, until - self.drawn)
            except Exception as error:  # As when a checkpoint cannot know an argument.
                calls.fail(error)
                is_wanted = False
            if not is_wanted or calls.drawn == len(calls.rows):
                self.withdrawn += len(calls.rows) - calls.drawn
                waiting.popleft()
        if is_closed and not waiting:
            self.length = self.drawn

    def _draw_from(self, calls: Calls, most: int) -> None:
        rows = calls.rows[calls.drawn : calls.drawn + most]
        positions, held = range(self.drawn, self.drawn + len(rows)), list(self._hold(calls, rows))
        if self._digests:
            keys = self._digests.keys(calls, rows, [x.shared for x in held], self.moment)
            self._keys.update(zip(positions, keys, strict=True))
        self._held.update(zip(positions, held, strict=True))
        self.owners.update(dict.fromkeys(positions, calls))
        calls.first = self.drawn - calls.drawn
        calls.drawn, self.drawn = calls.drawn + len(rows), positions.stop

    def _hold(self, calls: Calls, rows: Sequence[Arguments]) -> Iterator[_Held]:
        are_plain, shared = not calls.kwargs and are_immutable(rows), dict[int, Shared]()
        for number, args in enumerate(rows):
            if not (are_plain and number):
                shared = self._shared_of(calls, args, is_first=not (calls.drawn or number))
                own = shared.get(id(calls.function))
                function = own.marker.name if own else calls.function
            if are_plain:
                yield _Held(calls, (*args, function, None), shared)
            else:
                marked = [_marked(value, shared) for value in args]
                kwargs = {name: _marked(x, shared) for name, x in calls.kwargs.items()}
                yield _Held(calls, (*marked, function, kwargs), shared)

    def _shared_of(self, calls: Calls, args: Arguments, *, is_first: bool) -> dict[int, Shared]:
        if self._sharing is None:
            return {}
        values, at_once = [*args, *calls.kwargs.values()], is_first and calls.is_one_of_many
        shared = self._sharing.of_call(
            calls.function, values, calls.moment, self.moment, at_once=at_once
        )
        self.has_new_shared |= self._sharing.has_new
        return shared

    def take_shared(self) -> dict[str, SharedValue]:
        self.has_new_shared = False
        return self._sharing.take() if self._sharing else {}

    def stop_sharing(self, positions: Sequence[int]) -> bool:
        if self._sharing and self._sharing.live:
            self._sharing, self.has_new_shared, self._excused = None, True, set(self._held)
            for position, (calls, _, _) in list(self._held.items()):
                (self._held[position],) = self._hold(calls, [calls.rows[position - calls.first]])
        were_shared = self._excused.issuperset(positions)
        self._excused.difference_update(positions)
        return were_shared

    def keys(self, positions: Sequence[int]) -> list[bytes]:
        return [self._keys[position] for position in positions]

    def items(self, positions: Sequence[int]) -> list[Arguments]:
        return [self._held[position].item for position in positions]

    def label(self, position: int) -> Any:
        calls = self._held[position].calls
        args = calls.rows[position - calls.first]
        labelled = _Labelled((*args, calls.function, calls.kwargs))
        labelled.label = calls.label(args)
        return labelled

    culprit = label

    def release(self, positions: Sequence[int]) -> None:
        for position in positions:
            del self._held[position]
        for position in positions if self._digests else ():
            del self._keys[position]


def _marked(value: Any, shared: dict[int, Shared]) -> Any:
    return shared[id(value)].marker if id(value) in shared else value
