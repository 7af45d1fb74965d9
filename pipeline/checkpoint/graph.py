"""A user's Dask graph in the checkpoint, where each task is a unit, known by what it does."""

import pickle
from contextlib import suppress
from typing import Any

from dask.delayed import Delayed
from dask.typing import Key
from dask.utils import key_split

from shoal.pipeline.checkpoint.index import SavedPart
from shoal.pipeline.checkpoint.migrate import Format1Digester
from shoal.pipeline.checkpoint.reads.declared import checked_inputs, fingerprint_of
from shoal.pipeline.checkpoint.reads.task import TaskReads, is_writer
from shoal.pipeline.checkpoint.reads.unit import UnitReads
from shoal.pipeline.checkpoint.saved_units import Found
from shoal.pipeline.checkpoint.staleness import Versions
from shoal.pipeline.checkpoint.unit_identity import KeyDigester
from shoal.pipeline.checkpoint.work import GRAPH, Work
from shoal.pipeline.digest.forms import Unidentifiable
from shoal.pipeline.errors import CheckpointError
from shoal.pipeline.plan.from_dask import Graph, identities, needed_for
from shoal.pipeline.plan.nodes import DaskCollections
from shoal.pipeline.store import values
from shoal.pipeline.store.segments import Damaged, Receipt
from shoal.pipeline.tracing.states import States
from shoal.pipeline.worker.output import Stored


class GraphCheckpoint:
    def __init__(
        self,
        versions: Versions,
        node: DaskCollections,
        graph: Graph,
        inputs: Any,
        *,
        elsewhere: bool,
    ) -> None:
        self._versions, self._node, self._graph, self._inputs = versions, node, graph, inputs
        self._checker = UnitReads(versions.checkpoint.folder, elsewhere=elsewhere)
        self._reads = TaskReads(graph, self._checker)
        #: Each task's position and key in the checkpoint.
        self._units: dict[Key, tuple[int, bytes]] = {}
        #: The row and the offset of each task's saved result, and its record if it has one.
        self._saved: dict[Key, tuple[int, int, States | None]] = {}
        #: Results that wait for word of what the tasks before them have read.
        self._unsaved: dict[Key, Receipt] = {}

    def resume(self, outputs: list[Key]) -> dict[Key, Any]:
        """Return the saved results nearest to the outputs, whose ancestors are not needed."""
        self._open(outputs)
        self._find(outputs)
        resumed: dict[Key, Any] = {}

        def load(key: Key) -> bool:
            row, offset, record = self._saved.get(key, (None, 0, None))
            if row is None or self._checker.change_in(record or {}, exact=True):
                return False
            with suppress(Damaged):
                value = values.load(self._versions.checkpoint.stored(row).receipt)[offset]
                # Format 1 kept no record of what was written.
                if record is not None or not (value is None or self._may_write(key)):
                    resumed[key] = value
                    self._reads.resumed(key, record or {})
            return key in resumed

        needed = needed_for(self._graph, outputs, stop_at=load)
        self._reads.look_before(key for key in needed if key not in resumed)
        return resumed

    def ran(
        self, key: Key, touched: States, result: Receipt | None = None, *, gave_none: bool = False
    ) -> None:
        self._reads.ran(key, touched, gave_none=gave_none)
        if result:
            self._unsaved[key] = result

    def save(self) -> None:
        parts, replaced = [], []
        for key in [key for key in self._unsaved if self._reads.is_known(key)]:
            stored = Stored(self._unsaved.pop(key), None, pickle.dumps([key_split(key)]))
            if (record := self._reads.of(key)) is not None:
                position, identity = self._units[key]
                parts.append(SavedPart([position], identity, {0: record}, stored))
                replaced += [self._saved[key][:2]] if key in self._saved else []
        if parts:
            self._opened.units.save(parts, replaced)

    def _open(self, outputs: list[Key]) -> None:
        digester = KeyDigester()
        try:
            found = identities(self._graph, outputs, digester)
        except (Unidentifiable, RecursionError) as error:
            raise CheckpointError(
                f"A checkpoint could not know this graph again: {error}."
            ) from None
        self._units = {key: (position, found[key]) for position, key in enumerate(found)}
        if all(isinstance(collection, Delayed) for collection in self._node.collections):
            digester.versions.pop("the version of dask", None)  # It only calls the functions.
        declared = fingerprint_of(checked_inputs(self._inputs))
        work = Work(
            self._node.name, GRAPH | digester.versions, reads_are_ready=True, declared=declared
        )
        self._opened = self._versions.open(work)

    def _find(self, outputs: list[Key]) -> None:
        units, tasks = self._opened.units, list(self._units)
        found, _ = units.find([key for _, key in self._units.values()], range(len(tasks)))
        self._note(found, tasks)
        if units.has_format_1:
            with suppress(Unidentifiable, RecursionError):  # Format 1 could not have saved them.
                first = identities(self._graph, outputs, Format1Digester())
                missing = [(*self._units[x], first[x], None) for x in tasks if x not in self._saved]
                self._note(units.carry_over(missing), tasks)

    def _note(self, found: list[Found], tasks: list[Key]) -> None:
        for row, offsets, positions, files, _ in found:
            assert row is not None
            for offset, position in zip(offsets, positions, strict=True):
                self._saved[tasks[position]] = row, offset, files.get(offset)

    def _may_write(self, key: Key) -> bool:
        return any(is_writer(self._graph[x]) for x in needed_for(self._graph, [key]))
