"""`Run`: a job that has been started."""

import atexit
import contextvars
import html
import os
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from operator import itemgetter
from typing import Any, Self

from dask.utils import parse_bytes

from shoal._config import setting
from shoal._errors import InputError
from shoal.cluster.connect import choose_scheduler
from shoal.cluster.schedulers import LocalScheduler, Scheduler, running_scheduler, running_worker
from shoal.pipeline.checkpoint.index import Checkpoint
from shoal.pipeline.checkpoint.staleness import Versions
from shoal.pipeline.driver.backends.base import Backend, Inbox
from shoal.pipeline.driver.backends.local import LocalBackend
from shoal.pipeline.driver.caller_thread import CallerThreadQueue
from shoal.pipeline.driver.context import RunContext
from shoal.pipeline.driver.loop import RunLoop
from shoal.pipeline.driver.options import Options
from shoal.pipeline.driver.result_buffer import ResultBuffer
from shoal.pipeline.driver.stores import RunStores, usable_store
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.errors import Failure, describe
from shoal.pipeline.isolation import nesting
from shoal.pipeline.monitor.events import Notice, Progress, RunEnded
from shoal.pipeline.monitor.failures import FailureLog
from shoal.pipeline.monitor.progress import Display, as_html
from shoal.pipeline.monitor.publish import outlets_for, with_failures, write_report
from shoal.pipeline.monitor.recorder import Recorder
from shoal.pipeline.monitor.sender import Sender
from shoal.pipeline.monitor.tally import Tally
from shoal.pipeline.plan.fuse import fuse
from shoal.pipeline.plan.nodes import Node, Stage
from shoal.pipeline.plan.results import Combiner, Piece
from shoal.pipeline.worker.item_folder import outside_items
from shoal.pipeline.worker.partitions import Partition, as_tuple
from shoal.pipeline.worker.verbs import DROPPED


class Run:
    """A job in progress, from `job.submit` or `shoal.submit`. A `with` block cancels it on exit.

    Iterating gives the results in order. Work pauses while more than `shoal.stream-buffer` of them
    wait for you. Results that you have read are released, so `result` may then be unable to give
    them.
    """

    def __init__(self, node: Node, options: Options, *, in_background: bool = True) -> None:
        nested = bool(nesting.inside_item() or running_scheduler() or running_worker())
        wanted = options.progress if options.progress is not None else setting("progress")
        identifier, caller_queue = os.urandom(8).hex(), CallerThreadQueue()
        inbox: Inbox = queue.SimpleQueue()
        with ExitStack() as cleanup:
            store = None if options.store is None else usable_store(options.store)
            checkpoint = versions = None
            if options.checkpoint is not None:
                checkpoint = Checkpoint(options.checkpoint, drive=True, store=store)
                cleanup.callback(checkpoint.close)
                versions = Versions(checkpoint, options.stale)
            self._checkpoint, self._fusing = checkpoint, options.fusing(checkpoint)
            self._kept: dict[Node, Stage] = {}
            self._node = node = fuse(node, self._fusing, self._kept)
            self._tally = Tally(node.name)
            listeners: list[Any] = [
                self._tally,
                Display(self._tally.progress, False if nested else wanted),
            ]
            serial = LocalScheduler("sync", 1)
            scheduler = serial if nested else choose_scheduler(options.scheduler, cleanup)
            is_threaded = getattr(scheduler, "kind", None) == "threads"
            if options.calls and (options.calls.is_prompt or is_threaded):
                scheduler = _own_share(scheduler, options.calls.workers, identifier, cleanup)
            backend = _backend_for(scheduler, identifier, inbox, caller_queue)
            _check_timeout(options, backend, nested)
            outlets = outlets_for(
                None if nested else scheduler, backend, options.dashboard, checkpoint
            )
            if in_background or outlets:  # Otherwise nobody could read it.
                log = FailureLog(keeps_all=options.keeps_failures)
                self._recorder = Recorder(identifier, self._tally, log, backend.inspect)
                listeners.append(Sender(self._recorder, outlets))
            stores = cleanup.enter_context(closing(RunStores(store, checkpoint, backend)))
            stores.open()
            driver = DriverEnvironment.capture(same_machine=not backend.elsewhere)
            self._run = RunContext(
                identifier,
                options,
                backend,
                stores,
                versions,
                inbox,
                caller_queue,
                listeners,
                driver,
            )
            self._cleanup = cleanup.pop_all()
        self._buffer = None
        if in_background and isinstance(node, Stage) and node.functions.op is None:
            self._buffer = ResultBuffer(parse_bytes(setting("stream-buffer")), self._run.wake)
        self._value: Any = None
        self._error: BaseException | None = None
        self._interrupted = self._assembled = False
        self._ended = threading.Event()
        _start_thread(self._drive)
        if in_background:
            _start_thread(caller_queue.serve)
            atexit.register(self._interrupt)  # Saves what has finished when the script ends.
            with self._ending_on_interrupt():
                self._run.has_inputs.wait()

    @property
    def progress(self) -> Progress:
        """The counts, the rate and the time left, as they are now."""
        return self._tally.progress()

    @property
    def failures(self) -> list[Failure]:
        """The failures so far, by position."""
        return sorted(self._run.failures, key=lambda failure: failure.position)

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the job's result, as `compute` gives it.

        Raises `TimeoutError`, and leaves the run going, if it takes over `timeout` seconds.
        """
        if self._buffer:
            self._buffer.serve("collector")
        with self._ending_on_interrupt():
            if not self._ended.wait(timeout):
                raise TimeoutError(f"The run has not ended within {timeout} s.")
        if self._error:
            raise self._error
        if self._buffer and not self._assembled:
            assert isinstance(self._node, Stage)
            combiner = Combiner(self._node, self._buffer.dim)
            for piece in self._buffer.everything():
                combiner.add(piece)
            self._value, self._assembled = combiner.result(), True
        return self._value

    def __iter__(self) -> Iterator[Any]:
        """Yield each unit's result in input order. Work pauses while the loop is far behind."""
        return map(itemgetter(1), self._read(in_order=True))

    def as_completed(self) -> Iterator[tuple[int, Any]]:
        """Yield each unit's position and result as it finishes, in bounded memory.

        A record's position is a tuple, which starts with that of its item.
        """
        return self._read(in_order=False)

    def cancel(self) -> None:
        """Stop the run, and return when what has finished is saved and its items have ended."""
        self._run.cancelled = True
        self._run.wake()
        self._ended.wait()

    def timings(self) -> Any:
        """Return a DataFrame with a row for each attempt at a unit so far.

        Its columns are `stage`, `index`, `worker`, `started`, `seconds` and `failed`. Units that
        take under 20 ms together are timed together, and each is given their mean.
        """
        return self._recorder.timings()

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the dashboard's views of this run, as it is now, to one HTML file."""
        write_report(path, [with_failures(self._recorder.snapshot(), self._recorder.failures)])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self._interrupted = kind is KeyboardInterrupt
        self.cancel()

    def __repr__(self) -> str:
        now = self.progress
        return f"<Run {now.job!r}: {now.state}, {now.done:,} done, {now.failed:,} failed>"

    def _repr_html_(self) -> str:
        failures = [describe(failure) for failure in self._run.failures[:5]]
        listed = "".join(f"<li><code>{html.escape(text)}</code></li>" for text in failures)
        return f"<p>{as_html(self.progress)}</p>" + (f"<ul>{listed}</ul>" if listed else "")

    def _finish_here(self) -> Any:
        """Lend this thread to the run until it ends, and return the result."""
        with self._ending_on_interrupt(), outside_items():
            self._run.caller_queue.serve()
        return self.result()

    def _pieces(self) -> Iterator[Piece]:
        """Yield the results as they come, some at a time, and keep none."""
        assert self._buffer
        yield from self._buffer.drain()
        self._ended.wait()
        if self._error:
            raise self._error

    def _read(self, in_order: bool) -> Iterator[tuple[int, Any]]:
        if self._buffer and self._buffer.consumer != "collector":
            self._buffer.serve("reader")
        return self._pairs(in_order)

    def _pairs(self, in_order: bool) -> Iterator[tuple[int, Any]]:
        if self._buffer is None or (self._assembled and self._node.gives_list):  # type: ignore[attr-defined]
            result = self.result()
            yield from enumerate(result if isinstance(result, list | tuple) else [result])
            return
        with self._ending_on_interrupt():
            pairs, stage = self._buffer.read(in_order), self._node
            assert isinstance(stage, Stage)
            are_records = stage.gives == "records"
            yield from _flattened(pairs, are_records) if stage.has_gaps or are_records else pairs
            self._ended.wait()
        if self._error:
            raise self._error

    @contextmanager
    def _ending_on_interrupt(self) -> Iterator[None]:
        try:
            yield
        except (GeneratorExit, TimeoutError):
            raise
        except BaseException:  # Ctrl-C, or what another signal's handler raised.
            self._interrupt()
            raise

    def _interrupt(self) -> None:
        self._interrupted = True
        self._run.caller_queue.close()
        self.cancel()

    def _drive(self) -> None:
        run, state = self._run, "finished"
        try:
            with closing(run.backend):
                for repair in self._checkpoint.repairs if self._checkpoint else []:
                    run.emit(Notice(repair))
                loop = RunLoop(run, self._fusing, self._kept)
                self._value = loop.result_of(self._node, self._buffer)
        except BaseException as error:
            self._error = error
            self._interrupted |= isinstance(error, KeyboardInterrupt)
            state = (
                "cancelled" if isinstance(error, KeyboardInterrupt | CancelledError) else "failed"
            )
        try:
            with (
                self._cleanup
            ):  # Last, since the end is shown on the cluster and in the checkpoint.
                if run.versions:
                    run.versions.close(finished=state == "finished")
                run.wait(0)  # Shows the last of the items' output.
                run.emit(RunEnded(state, self._error if state == "failed" else None))
                if self._interrupted and state == "cancelled":
                    run.emit(Notice(self._how_to_resume()))
        except Exception as error:
            self._error = self._error or error
        finally:
            run.caller_queue.close()
            if self._buffer:
                self._buffer.close()
            atexit.unregister(self._interrupt)
            self._ended.set()
            run.has_inputs.set()

    def _how_to_resume(self) -> str:
        done, checkpoint = self.progress.done, self._checkpoint
        if checkpoint:
            folder = checkpoint.folder
            return f"Stopped, with {done:,} done and saved in {folder}. Run it again to resume."
        return f"Stopped, with {done:,} done. With a checkpoint folder, a run can resume from here."


def _flattened(pairs: Iterator[tuple[int, Any]], are_records: bool) -> Iterator[tuple[Any, Any]]:
    for position, value in pairs:
        if type(value) is Partition:
            places = ((value.item, *as_tuple(path)) for path in value.paths)
            yield from zip(places, value.records, strict=True)
        elif value is not DROPPED:
            # Among records, this is the failure of a whole item.
            yield value.position if are_records else position, value


def _start_thread(target: Any) -> None:
    threading.Thread(target=contextvars.copy_context().run, args=(target,), daemon=True).start()


def _own_share(
    scheduler: Scheduler, workers: int | None, run: str, cleanup: ExitStack
) -> Scheduler:
    """Return a scheduler like a standard pool, whose calls never wait for another pool's."""
    if not isinstance(scheduler, LocalScheduler):
        return replace(scheduler, workers=workers or scheduler.workers)
    count = 1 if scheduler.kind == "sync" else workers or scheduler.workers
    own = replace(scheduler, workers=count, owner=run)
    cleanup.callback(own.close)
    return own


def _backend_for(
    scheduler: Scheduler, run: str, inbox: Inbox, caller_queue: CallerThreadQueue
) -> Backend:
    if isinstance(scheduler, LocalScheduler):
        return LocalBackend(scheduler, inbox, caller_queue)
    from shoal.pipeline.driver.backends.distributed import ClientBackend

    return ClientBackend(scheduler, inbox, run)


def _check_timeout(options: Options, backend: Backend, nested: bool) -> None:
    abandons_threads = options.calls and options.calls.abandons_threads
    if options.timeout and not (backend.isolates or abandons_threads):
        why = "a job inside an item runs" if nested else "this scheduler runs items"
        raise InputError(
            f"timeout cannot be kept, because {why} in the calling process, where they cannot be "
            'stopped. Use it with "processes", "local" or a cluster.'
        )
