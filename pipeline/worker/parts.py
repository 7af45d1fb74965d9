"""What a chunk is asked to run, the parts in which its results leave, and what became of it."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shoal.cluster.resources import Demand
from shoal.pipeline.environment.module_globals import ModuleGlobals
from shoal.pipeline.isolation.grants import ChildRules
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.serialize.pickles import Pickled
from shoal.pipeline.store.item_folders import UnitFolders
from shoal.pipeline.tracing.tracer import Accesses
from shoal.pipeline.worker import metrics
from shoal.pipeline.worker.output import Output, Stored
from shoal.pipeline.worker.run_records import RecordFault, RecordRules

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
    #: What each unit needs to itself.
    demand: Demand = Demand()
    #: The workers that are to run it.
    group: str = ""
    #: A worker that was told to end while it ran these units. They may have been the cause.
    after: str = ""
    #: Whether it has lost workers before, and so often that it runs with nothing beside it.
    is_suspect: bool = False
    is_alone: bool = False
    children: ChildRules = ChildRules()
    #: About how many units the stage has, if that is known.
    units: float | None = None
    records: RecordRules | None = None
    folders: UnitFolders | None = None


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
    #: The records that failed, each with the offset of its partition.
    record_faults: Sequence[tuple[int, RecordFault]] = ()

    @property
    def held_bytes(self) -> int:
        is_stored = isinstance(self.values, Stored) and self.values.receipt.content is None
        return self.nbytes // STORED_DISCOUNT if is_stored else self.nbytes


@dataclass
class Outcome:
    """What became of a chunk. Units that no part covers have been handed back."""

    parts: list[Part] = field(default_factory=list)
    #: An error that is no single unit's: in `setup`, in a reduction, or in unpickling.
    fault: Fault | None = None
    in_setup: bool = False
    interrupted: bool = False
    #: Messages that the context had not yet passed on.
    messages: list[Any] = field(default_factory=list)
    #: The offset of a unit that the worker's walltime cut off, and the seconds that it had run.
    cut_off: tuple[int, float] | None = None
    #: Whether its job was told to end while it ran.
    revoked: bool = False
    #: Whether the unit that was stopped then had got further in its item folder.
    kept_state: bool = False
    #: A segment that its worker could not store, and has given to Dask.
    held: str = ""
    worker: str = ""
    thread: int = field(default_factory=threading.get_native_id)
    started: float = field(default_factory=time.time)
    #: The same moment on the clock by which parts are timed.
    began: float = field(default_factory=time.monotonic)
    seconds: float = 0.0
    #: What the units spent in each step of a fused stage, estimated if they are quick. It is empty
    #: for a stage of one step, and lacks what ran in a child that died.
    step_seconds: Sequence[float] = ()


Emit = Callable[[list[Part]], None]
