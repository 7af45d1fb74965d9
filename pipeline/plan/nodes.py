"""What a job is made of. The builder appends nodes, and `fuse` turns its maps into stages."""

import functools
import os
import re
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from shoal.cluster.resources import Demand
from shoal.pipeline.worker.functions import StageFunctions
from shoal.pipeline.worker.shuffle import Shuffle

NO_INITIAL: Any = ("no initial value",)
#: What a map's result is made of: a value for each unit, their rows, or their partitions' records.
#: "receipts" is for a sink: every unit's value in its place, and the `dim` that says where that is.
Gives = Literal["items", "batches", "records", "receipts"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    name: str
    id: str = field(default_factory=lambda: os.urandom(8).hex())

    def upstream(self) -> list["Node"]:
        """Return the nodes whose values this one needs."""
        return []

    def key_prefix(self, role: str = "") -> str:
        """Name tasks so that the dashboard, which cuts a key at its first dash, shows all of it."""
        label = re.sub(r"\W+", "_", self.name).strip("_") or "job"
        return f"{label}{role}-{self.id}"


@dataclass(frozen=True)
class Batching:
    size: int | dict[Any, int] | None
    #: For tiles, a tuple.
    dim: Any
    #: Whether each item is read as one batch, and so nothing is cut.
    are_given: bool = False

    @property
    def is_tiled(self) -> bool:
        return isinstance(self.dim, tuple)


@dataclass(frozen=True, eq=False, kw_only=True)
class Map(Node):
    """A function over units. Any input or shared value may be a node."""

    functions: StageFunctions
    inputs: tuple[Any, ...]
    shared: dict[str, Any]
    cost: Callable[..., float] | list[float] | None = None
    batching: Batching | None = None
    releases_gil: bool = False
    #: What the user says that it reads, by name.
    declared: dict[str, Any] | None = None
    #: Whether its units are those of the nodes among its inputs, taken as each is made.
    streams: bool = False
    demand: Demand = field(default_factory=Demand)
    gives: Gives = "items"
    #: Whether some units' results may be `DROPPED`.
    has_gaps: bool = False
    #: Whether its results are still pairs of a key and its values.
    gives_groups: bool = False
    #: Whether it leaves out the units and records that have failed so far.
    drops_failures: bool = False
    #: The `group_by` whose buckets are its units.
    merges: Shuffle | None = None
    #: Whether it only moves another stage's results, and so is not shown as work, nor saved.
    internal: bool = False
    #: Whether it is as quick to repeat as to load, and so is saved only with a later step.
    is_cheap: bool = False
    #: Whether options such as a checkpoint apply to it on its own, though it streams.
    stands_alone: bool = False

    def upstream(self) -> list[Node]:
        return [x for x in (*self.inputs, *self.shared.values()) if isinstance(x, Node)]

    @property
    def producers(self) -> list[Node]:
        """The nodes among its inputs."""
        return [x for x in self.inputs if isinstance(x, Node)]

    @property
    def unit(self) -> str:
        return "partition" if self.functions.takes_records else "batch" if self.batching else "item"


@dataclass(frozen=True, eq=False, kw_only=True)
class Saving(Node):
    """A map's results, with a say in whether a checkpoint holds them, or else the run does."""

    source: "Map | Saving"
    #: None for those that the run keeps.
    saved: bool | None

    def upstream(self) -> list[Node]:
        return [self.source]


@dataclass(frozen=True, eq=False, kw_only=True)
class Reduce(Node):
    source: Map | Saving
    op: Callable[[Any, Any], Any]
    initial: Any

    def upstream(self) -> list[Node]:
        return [self.source]


@dataclass(frozen=True, eq=False, kw_only=True)
class Then(Node):
    """A function of whole results. If it returns a job, that job's result is the value."""

    fn: Callable[..., Any]
    inputs: tuple[Node, ...]
    #: Whether its name is its own, and not that of the job before it.
    is_named: bool = False

    def upstream(self) -> list[Node]:
        return list(self.inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class StateAccess(Then):
    """Saves some values of a loop's state, or else loads all. With no checkpoint, `fn` runs."""

    fingerprint: dict[str, str]
    values: dict[str, Any] | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Each(Node):
    """A function of each of a map's results, on the driver. Without one, the whole result."""

    source: Any
    fn: Callable[[Any], Any] | None

    def upstream(self) -> list[Node]:
        return [self.source]


@dataclass(frozen=True, eq=False, kw_only=True)
class DaskCollections(Node):
    """Dask collections that are not ours, computed together to a list of their results."""

    collections: tuple[Any, ...]


# Only a fused plan has the next two, and it has no `Saving`, no `Reduce` and no other `Map`.


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage(Map):
    """Maps, and perhaps a reduction, that run in one task."""

    #: Whether a checkpoint holds its results.
    saved: bool = True
    initial: Any = NO_INITIAL
    #: Whether all that reads it drops its failures, which then need not end the run.
    may_fail: bool = False
    #: What the user calls each of its steps, if it has several.
    step_names: tuple[str, ...] = ()

    @property
    def gives_list(self) -> bool:
        """Whether the result is a list, with a value at each of the next stage's positions."""
        return self.gives == "items" and not (self.has_gaps or self.functions.combines)

    def next_dim(self, dim: Any) -> Any:
        """Return along what a later stage's units are joined, given that of its own."""
        is_recut = self.functions.expands and self.gives == "batches"
        return dim if is_recut or not (self.functions.expands or self.functions.scatter) else None

    @property
    def needs_children(self) -> bool:
        return not self.releases_gil or self.demand.needs_children

    @property
    def holds_failures(self) -> bool:
        """Whether a failure can stand in the result."""
        return self.gives in ("items", "records") and not self.functions.combines


@dataclass(frozen=True, eq=False, kw_only=True)
class Gathered(Node):
    """A stage's whole result, for other stages to share."""

    source: Stage

    def upstream(self) -> list[Node]:
        return [self.source]


class Sink:
    """A shared input that says where a step writes. The step's results stand for what is there."""

    def lacks(self, result: Any) -> bool:
        """Tell a saved result whose unit must run again."""
        raise NotImplementedError


class JobBase:
    """What a `Job` is to the layers below it."""

    _node: Node


def map_behind(node: Node) -> Map | None:
    """Return the map whose units a node has, or reduces."""
    while isinstance(node, Saving | Reduce):
        node = node.source
    return node if isinstance(node, Map) else None


def in_order(last: Node, known: Container[Node] = ()) -> Iterator[Node]:
    """Yield the nodes that `last` needs, each once and after its inputs, and then `last`.

    Those that are `known` need none.
    """

    def inputs_of(node: Node) -> Iterator[Node]:
        return iter(() if node in known else node.upstream())

    seen, stack = {last}, [(last, inputs_of(last))]
    while stack:  # Not recursive: chains can be thousands of stages long.
        inputs = stack[-1][1]
        needed = next((x for x in inputs if x not in seen), None)
        if needed is None:
            yield stack.pop()[0]
        else:
            seen.add(needed)
            stack.append((needed, inputs_of(needed)))


def name_of(fn: Any) -> str:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return str(getattr(fn, "__name__", type(fn).__name__)).strip("<>")
