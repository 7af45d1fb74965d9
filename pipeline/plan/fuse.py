"""The one pass that turns a job's nodes into the stages that run, whoever will run them."""

import hashlib
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

from shoal.cluster.resources import Demand
from shoal.pipeline.plan.nodes import (
    Each,
    Gathered,
    Map,
    Node,
    Reduce,
    Saving,
    Stage,
    Then,
    in_order,
    name_of,
)
from shoal.pipeline.plan.units import is_sequence
from shoal.pipeline.worker.functions import StageFunctions, Step, unchanged


class Fusing(NamedTuple):
    """What a run asks of its plan."""

    #: Whether there is a checkpoint, which saves results before they are reduced.
    saves: bool = False
    #: Whether a `shoal.map` of a job stays a stage, to be saved, timed and retried on its own.
    keeps_maps_apart: bool = False
    #: Whether a map that has several readers is fused into each, and so runs for each.
    repeats_maps: bool = False


def fuse(last: Node, fusing: Fusing = Fusing(), kept: dict[Node, Stage] | None = None) -> Node:  # noqa: B008
    """Return the last node of the plan that computes `last`.

    `kept` has the stage of each node that the run's earlier plans keep, and gains this plan's.
    """
    kept = {} if kept is None else kept
    nodes = list(in_order(last, kept))
    readers = Counter(source for node in nodes if node not in kept for source in node.upstream())
    names_gpus = any(isinstance(node, Map) and node.demand.gpus for node in nodes)
    planner = _Planner(fusing, readers, _with_failures_dropped(nodes), names_gpus)
    for node in nodes:
        planner.add(node, kept.get(node))
        if isinstance(node, Saving) and node.saved is None:
            kept[node] = planner.planned[node]
    return planner.planned[last]


def _with_failures_dropped(nodes: list[Node]) -> set[Node]:
    """Return the nodes whose failures all go, from step to step, to a `drop_failures`."""
    needed = {nodes[-1]}
    for node in reversed(nodes):
        passed_on: list[Any] = [node.source] if isinstance(node, Saving) else []
        if isinstance(node, Map) and not node.functions.scatter:
            passed_on = node.producers if node.streams or not node.batching else []
        drops = node not in needed or (isinstance(node, Map) and node.drops_failures)
        needed.update(x for x in node.upstream() if not (drops and x in passed_on))
        needed.update(x for x in getattr(node, "shared", {}).values() if isinstance(x, Node))
    return set(nodes) - needed


class _Planner:
    def __init__(
        self, fusing: Fusing, readers: Counter[Node], may_fail: set[Node], names_gpus: bool
    ) -> None:
        self._fusing, self._readers, self._may_fail = fusing, readers, may_fail
        #: Once one step asks for a GPU, those that do not get none.
        self._no_demand = Demand(gpus=0 if names_gpus else None)
        self.planned: dict[Node, Any] = {}
        #: The nodes whose stage must end with them.
        self._cuts: set[Node] = set()
        #: Those of them whose stage has several readers.
        self._in_common: set[Node] = set()
        self._gathered: dict[Node, Gathered] = {}

    def add(self, node: Node, known: Stage | None) -> None:
        planned = known or node
        if known or (isinstance(node, Saving) and node.saved is None):
            planned = known or self.planned[node.upstream()[0]]
            self._cuts.add(node)
            self._in_common.add(node)
        elif isinstance(node, Map):
            planned = self._dropping(node) if node.drops_failures else self._map(node)
        elif isinstance(node, Saving):
            planned = self._saving(node)
        elif isinstance(node, Reduce):
            planned = self._reduce(node)
        elif isinstance(node, Each):
            source = self.planned[node.source]
            planned = replace(node, id=_id_of(node, source), source=source)
        elif isinstance(node, Then):
            inputs = tuple(self.planned[source] for source in node.inputs)
            planned = replace(node, id=_id_of(node, *inputs), inputs=inputs)
        self.planned[node] = planned
        if self._readers[node] > 1 and not self._fusing.repeats_maps:
            self._cuts.add(node)
            self._in_common.add(node)

    def _map(self, node: Map) -> Stage:
        stage = self._stage_of(node)
        if not stage.streams or len(stage.inputs) > 1:
            return stage
        head, has_own_name = stage.inputs[0], node.name != node.inputs[0].name
        if not self._can_join(head, node):
            is_named = has_own_name or not node.streams or node.internal
            return stage if is_named else replace(stage, name=name_of(stage.functions.fns[-1]))
        name = f"{head.name} + {node.name}" if has_own_name else head.name
        own = node.name if has_own_name else name_of(stage.functions.fns[-1])
        before = head.step_names or [head.name] * len(head.functions.steps)
        steps = *before, "group_by" if node.functions.scatter else own
        joined = _joined(head, stage, name, blamed_as="" if node.streams else node.name)
        return replace(joined, step_names=steps)

    def _stage_of(self, node: Map) -> Stage:
        inputs = tuple(self.planned[x] if isinstance(x, Node) else x for x in node.inputs)
        shared = {name: self._shared(value) for name, value in node.shared.items()}
        may_fail = node in self._may_fail or node.drops_failures
        return replace(
            Stage(**vars(node)),
            id=_id_of(node, *inputs, *shared.values(), variant=(may_fail, self._no_demand)),
            inputs=inputs,
            shared=shared,
            streams=node.streams or (not node.batching and _can_stream(inputs)),
            saved=not (node.internal or node.is_cheap),
            may_fail=may_fail,
            demand=self._demand_of(node),
        )

    def _demand_of(self, node: Map) -> Demand:
        demand = node.demand
        return demand._replace(gpus=self._no_demand.gpus) if demand.gpus is None else demand

    def _can_join(self, head: Stage, node: Map) -> bool:
        if node.inputs[0] in self._cuts or _ends_stage(head) or node.cost is not None:
            return False
        if head.merges and self._fusing.saves:  # No checkpoint knows a bucket again.
            return False
        if node.gives == "receipts":  # Whatever the stage needs, its values are then stored once.
            return True
        if node.releases_gil != head.releases_gil or self._demand_of(node) != head.demand:
            return False
        if node.functions.scatter:  # Buckets are not saved, and need units that come in order.
            return not (self._fusing.saves and head.saved) and head.cost is None
        is_kept_apart = self._fusing.keeps_maps_apart and (node.stands_alone or not node.streams)
        return not (is_kept_apart or node.demand.max_concurrent)

    def _dropping(self, node: Map) -> Stage:
        """The step itself does nothing, so to add it leaves a checkpoint as it is."""
        (source,) = node.inputs
        if not node.streams or source in self._in_common:
            return self._stage_of(node)
        stage: Stage = self.planned[source]
        return replace(stage, id=_id_of(node, stage), drops_failures=True, has_gaps=True)

    def _shared(self, value: Any) -> Any:
        planned = self.planned[value] if isinstance(value, Node) else value
        if not (isinstance(value, Node) and isinstance(planned, Stage)) or planned.functions.op:
            return planned
        if planned not in self._gathered:
            self._gathered[planned] = Gathered(name=planned.name, id=planned.id, source=planned)
        return self._gathered[planned]

    def _saving(self, node: Saving) -> Stage:
        stage: Stage = self.planned[node.source]
        has_other_readers = node.source in self._in_common
        if has_other_readers:
            self._in_common.add(node)
        if node.saved or has_other_readers:
            self._cuts.add(node)
        saved = bool(node.saved) and not (stage.internal or stage.merges)
        return stage if has_other_readers else replace(stage, saved=saved, is_cheap=False)

    def _reduce(self, node: Reduce) -> Stage:
        stage: Stage = self.planned[node.source]
        if node.source in self._cuts or _ends_stage(stage) or (self._fusing.saves and stage.saved):
            # Partitions are folded whole, so for this stage they are like any other value.
            stage = Stage(
                name=stage.name,
                id=_id_of(stage),
                functions=StageFunctions((Step(unchanged),), takes_gaps=stage.has_gaps),
                inputs=(stage,),
                shared={},
                batching=stage.batching,
                releases_gil=stage.releases_gil,
                streams=True,
                saved=False,
                internal=True,
                demand=self._no_demand,
            )
        functions = stage.functions._replace(op=node.op)
        return replace(stage, id=_id_of(node, stage), functions=functions, initial=node.initial)


def _ends_stage(stage: Stage) -> bool:
    """Tell that no step can follow in the same task."""
    return stage.functions.expands or stage.functions.combines or stage.drops_failures


def _can_stream(columns: tuple[Any, ...]) -> bool:
    """Tell whether each item can start as soon as earlier stages have made its arguments."""
    made = [column for column in columns if isinstance(column, Node)]
    given = [column for column in columns if not isinstance(column, Node)]
    are_lists = all(isinstance(node, Stage) and node.gives_list for node in made)
    return bool(made) and are_lists and all(map(is_sequence, given))


def _joined(head: Stage, tail: Stage, name: str, blamed_as: str) -> Stage:
    (step,), number = tail.functions.steps, len(head.functions.steps)
    labels = {keyword: f"{keyword} of step {number}" for keyword in tail.shared}
    declared = {f"{label} of step {number}": x for label, x in (tail.declared or {}).items()}
    step = step._replace(shared=tuple(labels.items()), name=blamed_as)
    return replace(
        head,
        name=name,
        id=_id_of(head, tail),
        functions=head.functions._replace(
            steps=(*head.functions.steps, step), scatter=tail.functions.scatter
        ),
        shared=head.shared | {labels[keyword]: x for keyword, x in tail.shared.items()},
        declared=(head.declared or {}) | declared,
        gives=tail.gives,
        has_gaps=tail.has_gaps,
        saved=(head.saved or head.is_cheap) and not tail.internal,
        is_cheap=False,
    )


def _id_of(*values: Any, variant: Any = None) -> str:
    """Two plans give a stage the same id, and so the same Dask keys, only if it does the same."""
    ids = " ".join(value.id for value in values if isinstance(value, Node))
    return hashlib.sha256(f"{ids} {variant}".encode()).hexdigest()[:16]
