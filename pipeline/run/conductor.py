"""Taking a job's nodes in turn: each stage through the run loop, and its value on to the next."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from shoal.cluster.errors import InputError
from shoal.pipeline.errors import Failure, item_error
from shoal.pipeline.graph import caches
from shoal.pipeline.graph.blas import single_threaded
from shoal.pipeline.graph.box import Box, box_for_this_machine
from shoal.pipeline.graph.chunks import Pace
from shoal.pipeline.graph.combine import Combiner
from shoal.pipeline.graph.identity import fingerprint
from shoal.pipeline.graph.nodes import Described, Foreign, Node, Stage, Then, in_order
from shoal.pipeline.graph.sources import Batches, Source, source_of
from shoal.pipeline.graph.work import Work
from shoal.pipeline.isolation import figures
from shoal.pipeline.isolation.surroundings import Surroundings
from shoal.pipeline.run.context import Context
from shoal.pipeline.run.events import StageStarted, WorkFound
from shoal.pipeline.run.feed import Feed
from shoal.pipeline.run.intake import expected_units
from shoal.pipeline.run.ledger import Ledger
from shoal.pipeline.run.loop import StageLoop
from shoal.pipeline.run.staleness import Claim, shared_label


def slots(nodes: list[Node], names: Iterator[str] | None = None) -> dict[Node, str]:
    """Give each node that saves results its place in a checkpoint: its number in running order."""
    names = names or map(str, itertools.count())
    return {node: next(names) for node in nodes if not isinstance(node, Then)}


def given_inputs(stage: Stage) -> dict[str, Any]:
    """Return the shared inputs that the user gave, and no earlier stage makes."""
    return {name: value for name, value in stage.shared.items() if not isinstance(value, Node)}


@dataclasses.dataclass
class _Shared:
    """A shared input, kept boxed so that stages which take turns do not send it again."""

    box: Box
    last_stage: int

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        return fingerprint(self.box.value())


class Conductor:
    def __init__(self, run: Context, feed: Feed | None) -> None:
        self._run, self._feed = run, feed
        self._driver = Surroundings.capture()
        run.backend.introduce(self._driver)
        self._shared: dict[int, _Shared] = {}
        self._paces: dict[tuple[str, int], Pace] = {}
        self._stages_run = 0
        #: The dimension along which the last stage's batches were cut.
        self.dim: Any = None

    def evaluate(self, last: Node, later_slots: Iterator[str] | None = None) -> Any:
        """Return a node's value. `later_slots` is given for a job that a `then` has returned."""
        nodes = list(in_order(last))
        places = slots(nodes, later_slots)
        sources, claims = self._prepare(nodes, places, returned=later_slots is not None)
        readers = Counter(source for node in nodes for source in node.upstream())
        values: dict[Node, Any] = {}
        for number, node in enumerate(nodes):
            self._run.raise_if_cancelled()
            if isinstance(node, Stage):
                feed = self._feed if node is last and later_slots is None else None
                source, claim = sources.pop(node, None), claims.pop(node, None)
                value = self._run_stage(node, values, source, claim, feed)
            elif isinstance(node, Foreign):
                value = self._run_foreign(node, places[node])
            else:
                assert isinstance(node, Then)
                value = self._call(node, [values[source] for source in node.inputs])
                if node is last and later_slots:
                    return value  # The caller goes on with it, so a long chain needs no deep stack.
                names = later_slots or map(f"{number}.{{}}".format, itertools.count())
                while isinstance(value, Described):
                    value = self.evaluate(value._node, names)
            values[node] = value
            for source_node in node.upstream():
                readers[source_node] -= 1
                if not readers[source_node]:
                    del values[source_node]
        return values[last]

    def _prepare(
        self, nodes: list[Node], places: dict[Node, str], returned: bool
    ) -> tuple[dict[Node, Source], dict[Node, Claim]]:
        """Count the work, and refuse a stale checkpoint, before any of it starts."""
        store, stale = self._run.store, self._run.options.stale
        sources: dict[Node, Source] = {}
        claims: dict[Node, Claim] = {}
        for stage in nodes:
            if not isinstance(stage, Stage):
                continue
            if not any(isinstance(value, Node) for value in stage.inputs):
                sources[stage] = source_of(stage, stage.inputs)
            if store and stage.saved:
                # A returned job's inputs were made during the run, as an earlier stage's are.
                given = {} if returned else given_inputs(stage)
                claims[stage] = Claim.of_stage(
                    store, places[stage], stage, given, stale, of_value=self._fingerprint
                )
                claims[stage].refuse_if_stale()
        self._run.emit(WorkFound(sum(map(expected_units, sources.values()))))
        return sources, claims

    def _run_stage(
        self,
        stage: Stage,
        values: dict[Node, Any],
        source: Source | None,
        claim: Claim | None,
        feed: Feed | None,
    ) -> Any:
        def resolved(value: Any) -> Any:
            return values[value] if isinstance(value, Node) else value

        run = self._run
        if source is None:
            source = source_of(stage, [resolved(value) for value in stage.inputs])
            run.emit(WorkFound(expected_units(source)))
        run.emit(StageStarted(stage.name, stage.unit, source.item))
        self._stages_run += 1
        shared = {name: self._share(resolved(value)) for name, value in stage.shared.items()}
        self._forget_old_inputs()
        work = Work(Box(stage.recipe), {name: x.box for name, x in shared.items()}, self._driver)
        self._check_can_travel(stage, work)
        ledger = None
        if claim:
            made = {n: resolved(value) for n, value in stage.shared.items() if not claim.covers(n)}
            claim.adopt(made, self._fingerprint)
            ledger = Ledger(claim, stage, source)
        self.dim = getattr(source, "dim", None)
        combiner = Combiner(
            stage, self.dim, source.row_counts if isinstance(source, Batches) else ()
        )
        pace = self._paces.setdefault((stage.name, id(stage.recipe.fn)), Pace())
        deliver = feed.put if feed else combiner.add
        try:
            with caches.filling():
                StageLoop(
                    run, stage, source, work, pace=pace, ledger=ledger, deliver=deliver, feed=feed
                ).run()
        finally:
            work.release()
        return None if feed else combiner.result()

    def _run_foreign(self, node: Foreign, slot: str) -> list[Any]:
        from shoal.pipeline.run.whole_graph import GraphRun

        return GraphRun(self._run, node, slot, self._driver).results()

    def _call(self, node: Then, inputs: list[Any]) -> Any:
        def call() -> Any:
            figures.take()
            with single_threaded():
                return node.fn(*inputs), figures.take()

        try:
            value, noted = self._run.errand(call)
        except Exception as error:
            given = [x for value in inputs for x in (value if isinstance(value, list) else [value])]
            failures = [value for value in given if isinstance(value, Failure)]
            if not failures or self._run.cancelled:
                raise
            lead = f"{node.name!r} could not use a result with {len(failures)} failures ({error}). "
            raise item_error(f"Item {failures[0].index}", failures, lead) from failures[0].error
        if noted:
            self._run.emit(noted)
        return value

    def _fingerprint(self, value: Any) -> dict[str, str]:
        return self._share(value).fingerprint

    def _share(self, value: Any) -> _Shared:
        if id(value) not in self._shared:
            box = Box(value) if self._run.backend.remote else box_for_this_machine(value)
            self._shared[id(value)] = _Shared(box, 0)
        self._shared[id(value)].last_stage = self._stages_run
        return self._shared[id(value)]

    def _forget_old_inputs(self) -> None:
        oldest = self._stages_run - 2
        self._shared = {key: x for key, x in self._shared.items() if x.last_stage >= oldest}
        self._run.backend.keep_only({x.box.token for x in self._shared.values()})

    def _check_can_travel(self, stage: Stage, work: Work) -> None:
        backend = self._run.backend
        leaves = self._run.options.timeout or backend.remote or backend.always_isolates
        if (stage.releases_gil and not leaves) or not backend.isolates:
            return
        boxes = {shared_label(name): box for name, box in work.shared.items()}
        for what, box in {"the function": work.recipe, **boxes}.items():
            try:
                box.packed()
            except Exception as error:
                raise InputError(
                    f"In {stage.name!r}, {what} cannot be sent to another process: {error}. "
                    'Make such things in setup(), or use scheduler="threads".'
                ) from error
