"""A stage's units that have failed: whether each is tried again, and how they are reported."""

import os
from collections import ChainMap, Counter
from functools import partial
from typing import Any

from shoal._errors import InputError
from shoal.pipeline.driver.context import RunContext
from shoal.pipeline.driver.stage_dispatch import ChunkStarter
from shoal.pipeline.errors import CrashError, Failure, failure_of, item_error, place_of, retry_delay
from shoal.pipeline.isolation.protocol import overdue
from shoal.pipeline.plan.dask_blocks import Blocks
from shoal.pipeline.plan.lineage import Lineage
from shoal.pipeline.plan.nodes import Stage
from shoal.pipeline.plan.stored_units import StoredUnits
from shoal.pipeline.plan.tiles import Region
from shoal.pipeline.plan.units import Units
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.store.segments import Damaged
from shoal.pipeline.worker.copying.copies import copy_of
from shoal.pipeline.worker.functions import Position
from shoal.pipeline.worker.item_folder import CallFolders
from shoal.pipeline.worker.loaded_stage import LoadedStage
from shoal.pipeline.worker.partitions import Partition
from shoal.pipeline.worker.run_records import RecordFault
from shoal.pipeline.worker.run_units import StepFailed


class StageFailures:
    def __init__(self, run: RunContext, stage: Stage, source: Units, starter: ChunkStarter) -> None:
        self._run, self._stage, self._source, self._starter = run, stage, source, starter
        self._attempts: Counter[int] = Counter()
        #: Each with the name of the map that it is a failure of.
        self._names: dict[Failure, str] = {}
        before = Lineage(source_of=source.source_of, estimate=lambda: source.expected)
        if isinstance(source, StoredUnits) and not stage.merges:
            before = source.columns[0].lineage
        self._before = before
        #: The records that have failed in this stage, and then those of earlier ones.
        self._records = ChainMap[Any, tuple[Failure, str]]({}, before.failed_records)  # type: ignore[arg-type]

    @property
    def lineage(self) -> Lineage:
        """That of the stage's results."""
        return self._before._replace(
            failed_records={} if self._stage.drops_failures else self._records
        )

    def delay_before_retry(self, position: int) -> float | None:
        """Count a failed attempt. None says that it was the last."""
        options = self._run.options
        self._attempts[position] += 1
        if self._attempts[position] > options.retries:
            return None
        return retry_delay(options.first_delay, self._attempts[position])

    def failure_at(self, position: int, fault: Fault) -> Failure:
        source, stage = self._source, self._stage
        try:
            item = source.culprit(position)
        except Damaged:
            item = f"the stored result {position:,}"
        is_block = isinstance(source, Blocks)
        replay = partial(_replay, self._starter.loaded, item, position, is_block)
        more = {"_replay": replay, "source": None}
        if stage.functions.takes_records:  # It is no one record's fault.
            records = item.records if type(item) is Partition else item
            more, item = {"source": source.source_of(position)}, records
        elif type(first := source.source_of(position)) is Region or (
            stage.streams and _names_a_file(first)
        ):
            more["source"] = first
        return failure_of(position, item, fault, self._attempts.pop(position, 1), **more)

    def add_record(self, position: int, record: RecordFault) -> Failure | None:
        """Return None if it is known to have failed, as when its partition is made again."""
        if record.position in self._records:
            return None
        replay = partial(_replay, self._starter.loaded, is_block=False)
        failure = record.failure(self._source.source_of(position), replay)
        self._records[record.position] = failure, self._stage.name
        return failure

    def error_of_internal(self, position: int, fault: Fault) -> BaseException:
        """Return what ends the run, if a stage that runs none of the user's code fails."""
        if self._stage.merges and isinstance(fault.error, MemoryError | CrashError):
            return InputError(
                f"A worker cannot hold {self._source.label(position)}: {fault.error}. Give the "
                "workers more memory, filter that key out, or group by a finer one."
            )
        return fault.error

    def add(self, failure: Failure, name: str) -> None:
        if self._run.options.keeps_failures:
            self._names[failure] = name

    def error(self, lead: str) -> BaseException:
        return self._error(self._names | dict(self._records.values()), lead)

    def setup_error(self, position: int, fault: Fault) -> BaseException:
        names = {self.failure_at(position, fault): self._stage.name}
        return self._error(names, "A process could not load or set up the job. ")

    def end_if_overdue(self, number: int) -> None:
        """End the run if a unit is past its timeout on a thread, where nothing can stop it."""
        run, timeout = self._run, self._run.options.timeout
        for stage, position, age in run.backend.running_here() if timeout else ():
            if timeout and stage == number and age > timeout:
                failure = self.failure_at(position, Fault(TimeoutError(overdue(timeout)), ""))
                run.end_with(self._error({failure: self._stage.name}, ""))

    def raise_if_incomplete(self, *, on_driver: bool) -> None:
        """Refuse to make a whole result of what is not all there."""
        if self._source.error:
            raise self._source.error
        stage = self._stage
        count = 0 if stage.drops_failures else len(self._names) + len(self._records)
        # Only the driver can put records' failures in their places.
        if count and not (stage.holds_failures and (on_driver or not self._records)):
            saved = " The rest is saved." if self._run.versions else ""
            lead = f"The result has no place for failures, and there were {count}."
            advice = "drop_failures() leaves them out"
            if stage.functions.scatter:
                advice = "Before group_by, drop_failures() leaves out those of earlier steps"
            raise self.error(f"{lead}{saved} {advice}. ")

    def _error(self, names: dict[Failure, str], lead: str) -> BaseException:
        failures = sorted(names, key=lambda failure: failure.position)
        return item_error(
            place_of(failures[0], self._stage.unit, names[failures[0]]), failures, lead
        )


def _names_a_file(item: Any) -> bool:
    return (
        isinstance(item, os.PathLike)
        or (isinstance(item, str) and "." in item[-8:])
        or hasattr(item, "url")
    )


def _replay(loaded: LoadedStage, item: Any, position: Position, is_block: bool) -> Any:
    own = item.compute(scheduler="sync") if is_block else copy_of(item)
    try:
        with CallFolders() as folders:
            result = loaded.runner().call(own, position, folders)
            return list(result) if loaded.runner().functions.expands else result
    except StepFailed as failed:
        error = failed.__cause__ or failed
    raise error
