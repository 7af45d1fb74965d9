"""Running a chunk's units. The same code runs in a child process and on a Dask thread."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, NamedTuple

from shoal.pipeline.graph.box import read_only, size_of
from shoal.pipeline.graph.tree import Tree
from shoal.pipeline.isolation import figures
from shoal.pipeline.isolation.packing import Fault, Packed, opened, pack
from shoal.pipeline.isolation.protocol import BETWEEN_ITEMS, CURRENT, STARTED, STOP, Board

# Results leave the child this often, so that a crash later in the chunk cannot take them.
_FLUSH_SECONDS = 0.02
#: A chunk hands back its other units once its results reach this size.
MOST_RESULT_BYTES = 16 << 20


class Recipe(NamedTuple):
    """What to do with each unit."""

    fn: Callable[..., Any]
    steps: tuple[Callable[[Any], Any], ...] = ()
    setup: Callable[[], Any] | None = None
    seed: int | None = None
    key: Callable[[Any], Any] | None = None
    #: Whether a unit is a tuple of arguments, from zipped iterables.
    spread: bool = False
    #: The operator of a reduction that follows.
    op: Callable[[Any, Any], Any] | None = None

    def start(self, shared: dict[str, Any]) -> "Runner":
        return Runner(self, shared)


class Order(NamedTuple):
    """Which units to run, and when to stop early."""

    positions: Sequence[int]
    #: After this many seconds, the remaining units are handed back.
    budget: float = float("inf")
    timeout: float | None = None
    stop_at_failure: bool = True
    #: Return a reduction's subtrees in place of the units' values.
    fold: bool = False
    #: Results are pickled, because they will leave this process.
    pack: bool = False
    #: Takes a part's values, and may put some of them somewhere else.
    deposit: Callable[[list[Any]], list[Any]] | None = None
    #: The offsets to run, if not all.
    only: range | None = None
    #: The seconds that a worker must have left. With this, the chunk also stops when it has none.
    needs: float | None = None


class Part(NamedTuple):
    """The results of a run of consecutive offsets. A fault is always a part of its own."""

    offsets: range
    values: list[Any] | Packed
    seconds: float
    nbytes: int = 0
    folded: bool = False
    fault: Fault | None = None
    #: When the first unit began, on this machine's monotonic clock.
    began: float = 0.0
    #: The seconds of the last unit. Those before it were too quick to be timed singly.
    last: float = 0.0
    noted: figures.Figures | None = None


class _Timing(NamedTuple):
    began: float
    seconds: float
    last: float


class Runner:
    """A recipe with its shared inputs, and what `setup` returned in this process."""

    def __init__(self, recipe: Recipe, shared: dict[str, Any]) -> None:
        self._recipe = recipe
        self._keywords = {name: read_only(value) for name, value in shared.items()}
        extra = recipe.setup() if recipe.setup else None
        if extra is not None and not hasattr(extra, "keys"):
            kind = type(extra).__name__
            raise TypeError(f"setup() must return a dict of keyword arguments, not a {kind}.")
        self._keywords.update(extra or {})

    def call(self, item: Any, position: int) -> Any:
        recipe, keywords = self._recipe, self._keywords
        if recipe.seed is not None:
            keywords = {**keywords, "rng": _generator(recipe, item, position)}
        value = recipe.fn(*item, **keywords) if recipe.spread else recipe.fn(item, **keywords)
        for step in recipe.steps:
            value = step(value)
        return value

    def run(self, order: Order, items: Any, board: Board, emit: Callable[[Part], None]) -> None:
        """Run units until they or the budget end, marking each on the board as it starts."""
        items, offsets = opened(items), order.only or range(len(order.positions))
        if len(offsets) < len(items):
            items = items[offsets.start : offsets.stop]
        recipe, call, positions = self._recipe, self.call, order.positions
        plain = recipe.seed is None and not (recipe.steps or recipe.spread or self._keywords)
        fn, values, first, sent = recipe.fn, [], offsets.start, 0
        figures.take()
        before = now = flushed = monotonic()
        deadline = now + order.budget
        for offset, item in enumerate(items, first):
            board[STARTED] = now
            board[CURRENT] = offset
            try:
                values.append(fn(item) if plain else call(item, positions[offset]))
            except BaseException as error:
                board[CURRENT], seconds = BETWEEN_ITEMS, monotonic() - now
                self._flush(
                    order, first, values, _Timing(flushed, now - flushed, now - before), emit
                )
                if isinstance(error, KeyboardInterrupt) and not order.pack:
                    raise  # A real Ctrl-C: only the driver gets those.
                fault, alone = Fault.caught(error), range(offset, offset + 1)
                emit(Part(alone, [], seconds, fault=fault, began=now, last=seconds))
                values, first, now = [], offset + 1, monotonic()
                flushed = now
                if order.stop_at_failure or fault.spoils_process or now > deadline or board[STOP]:
                    return
                continue
            before, now = now, monotonic()
            if now - flushed > _FLUSH_SECONDS:
                board[CURRENT] = BETWEEN_ITEMS
                timing = _Timing(flushed, now - flushed, now - before)
                sent += self._flush(order, first, values, timing, emit)
                values, first, now = [], offset + 1, monotonic()
                flushed = now
                too_large = sent > MOST_RESULT_BYTES and order.budget < float("inf")
                if now > deadline or too_large or board[STOP]:
                    return
        board[CURRENT] = BETWEEN_ITEMS
        self._flush(order, first, values, _Timing(flushed, now - flushed, now - before), emit)

    def _flush(
        self,
        order: Order,
        first: int,
        values: list[Any],
        timing: _Timing,
        emit: Callable[..., None],
    ) -> int:
        """Emit finished values, and return their size."""
        if not values:
            return 0
        offsets, content = range(first, first + len(values)), values
        began, seconds, last = timing
        if order.fold and self._recipe.op:
            tree = Tree(self._recipe.op)
            tree.add_leaves(order.positions[offsets.start : offsets.stop], values)
            content = tree.subtrees()
        elif order.deposit:
            content = order.deposit(values)
        try:
            packed = pack(content) if order.pack else None
        except Exception as error:
            if order.fold:
                raise
            if len(values) > 1:
                singles = zip(offsets, values, strict=True)
                each = _Timing(began, seconds / len(values), seconds / len(values))
                return sum(self._flush(order, n, [x], each, emit) for n, x in singles)
            problem = TypeError(f"its result cannot be sent from the process that made it: {error}")
            emit(Part(offsets, [], seconds, fault=Fault(problem, ""), began=began, last=last))
            return 0
        nbytes = packed.nbytes if packed and not order.deposit else size_of(values)
        sent = packed or content
        emit(Part(offsets, sent, seconds, nbytes, order.fold, None, began, last, figures.take()))
        return nbytes


def _generator(recipe: Recipe, item: Any, position: int) -> Any:
    """Return the unit's own random stream, which no chunking or scheduler can change."""
    import numpy as np

    branch: tuple[int, ...] = (position,)
    if recipe.key:
        branch = tuple(np.frombuffer(key_digest(recipe, item), "<u4").tolist())
    return np.random.Generator(
        np.random.PCG64(np.random.SeedSequence(recipe.seed, spawn_key=branch))
    )


def key_digest(recipe: Recipe, item: Any) -> bytes:
    from shoal.pipeline.graph.identity import seed_digest

    assert recipe.key
    return seed_digest(recipe.key(*item) if recipe.spread else recipe.key(item))
