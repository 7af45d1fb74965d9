"""What shoal asks of a batch system, and the answers that all of them give."""

import shlex
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from shoal._errors import InputError
from shoal.cluster.allocation import Cause
from shoal.cluster.batch.systems.commands import call


class Phase(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    #: Its script has ended or been told to, and the system is tidying up. It needs no cancelling.
    ENDING = "ending"
    ENDED = "ended"


class ListedJob(NamedTuple):
    """A job as its queue lists it."""

    id: str
    phase: Phase
    #: The queue's own word for it.
    state: str
    reason: str = ""
    #: None unless the queue is sure. A job that has run and is now held may have one too.
    cause: Cause | None = None

    @property
    def is_live(self) -> bool:
        return self.phase in (Phase.WAITING, Phase.RUNNING)


class Queue(NamedTuple):
    """Jobs that share a name that no others have. It is kept in a file, as JSON."""

    system: str
    name: str
    cancel_command: str
    #: The words that send a command to the jobs' cluster or server, unless that is the default.
    server: Sequence[str] = ()


class Asked(NamedTuple):
    """What one job is to have, in total and on one node."""

    name: str
    cores: int
    memory: int
    gpus: int
    walltime: float
    #: Whether the system should run it again after preemption. Workers we replace ourselves,
    #: since a requeued job hides why it stopped.
    requeues: bool
    #: Look up another of the user's options, with a default; and one that is a list of texts.
    option: Callable[..., Any]
    lines: Callable[[str], list[str]]

    def note_fixed_memory(self, setting: str) -> None:
        """Hear that a setting of the user's stands in place of `memory`."""
        if self.option("max_memory"):
            raise InputError(f"With {setting}, shoal cannot ask for more memory. Give memory=.")


class System(ABC):
    """A `job` here is dask-jobqueue's, which writes the script."""

    title: str
    #: The name of dask-jobqueue's class for its jobs.
    job_class: str
    #: Those by which it tells a job that the end has come, and those that are only news.
    end_signals: tuple[signal.Signals, ...] = (signal.SIGTERM,)
    ignored_signals: tuple[signal.Signals, ...] = ()
    #: What it writes in the log of a job that it ends for its memory, if no state says so.
    out_of_memory_words: str | None = None
    #: Whether a job that exceeds its memory gets `end_signals` too, and not just SIGKILL.
    warns_of_memory = False
    #: The status with which a worker exits after one of `end_signals`.
    status_when_warned = 0
    #: The seconds that a job may take to appear in its history, after it has left the listing.
    history_lag: float = 0

    @abstractmethod
    def job_options(self, asked: Asked) -> dict[str, Any]:
        """Return dask-jobqueue's options that ask for time, GPUs, and what it leaves out."""

    def amend(self, job: Any) -> None:  # noqa: B027
        """Change what dask-jobqueue has no option for."""

    def server(self, job: Any) -> Sequence[str]:
        """Return `Queue.server` for where a job will go."""
        return ()

    def check(self, job: Any) -> None:  # noqa: B027
        """Raise `QueueError` if the system can tell that it would not take a job."""

    @abstractmethod
    def submit(self, job: Any) -> str:
        """Return the job's id, as `list_jobs` gives it."""

    @abstractmethod
    def list_jobs(self, queue: Queue) -> Iterator[ListedJob]:
        """Yield the queue's jobs. Those that have ended may be left out."""

    def look_up_ended(self, queue: Queue, job: str) -> ListedJob | None:
        """Return what the system's history has of a job that is no longer listed."""
        return None

    def cause_in_log(self, log: str) -> Cause | None:
        """Return what the end of a job's log says of why it ended."""
        words = self.out_of_memory_words
        return Cause.OUT_OF_MEMORY if words and words in log else None

    def cancel(self, queue: Queue, jobs: Sequence[str]) -> None:
        """Ask for jobs to end. The commands also fail for one that has just ended by itself."""
        call([*shlex.split(queue.cancel_command), *jobs], harmless="")

    def granted_gpus(self) -> tuple[str, ...] | None:
        """Inside a job, return its GPUs if the system names them elsewhere than CUDA looks."""
        return None

    def seconds_left(self) -> float | None:
        """Inside a job, ask for its time, which the site or a directive may have cut."""
        return None
