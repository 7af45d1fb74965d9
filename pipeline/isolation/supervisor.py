"""The host's handle on one child process, and the watchdog that runs while the child works."""

import codecs
import mmap
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from shoal.cluster.parent_death import ParentDeathPipe
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.environment.modules import Location
from shoal.pipeline.environment.variables import EnvironmentVariables
from shoal.pipeline.introspect.users_code import ModuleVersion
from shoal.pipeline.isolation.fences import PIPE_BYTES, split_at_fences
from shoal.pipeline.isolation.grants import Grant
from shoal.pipeline.isolation.output_tail import MOST_CHARACTERS, OutputTail, unfinished_of
from shoal.pipeline.isolation.process_tree import ProcessTree
from shoal.pipeline.isolation.protocol import (
    CURRENT,
    LOADING,
    MARKER_BYTES,
    RECORD,
    STARTED,
    STOP,
    THREAD_STATE,
    CapturedOutput,
    Channel,
    Command,
    Finished,
    overdue,
    place_of,
)
from shoal.pipeline.isolation.remote_stack import Frame, stacks_of
from shoal.pipeline.serialize.shared_memory import nameless_file

_TICK_SECONDS = 0.05
_GRACE_SECONDS = 0.25  # For the current item to end after a stop, before the child is killed.
_BOOT = (
    "import gc, sys; fds = map(int, sys.argv[1:4]); sys.path[:] = sys.argv[4:]; del sys.argv[1:];"
    # No garbage is looked for among our own modules, now or as the child exits.
    "gc.disable(); import shoal.pipeline.worker.run_units;"
    "from shoal.pipeline.isolation.child import main; gc.freeze(); gc.enable(); main(*fds)"
)


class Watchdog(NamedTuple):
    """What the watchdog looks out for, and whom it tells."""

    timeout: float | None
    #: Gets each message from the child.
    hear: Callable[[Any], None]
    #: Asked at every tick whether to stop.
    should_stop: Callable[[], bool]
    #: Asked at every tick. A non-empty answer says why the child must end for lack of memory.
    out_of_memory: Callable[["Child"], str]


class Death(NamedTuple):
    """How a child ended in mid-request."""

    cause: str  # "crash", "killed" (perhaps from outside), "timeout", "memory" or "stopped"
    reason: str
    offset: int
    stack: str
    #: How long the unit at that offset had run.
    seconds: float
    #: If that unit is a partition, the number of the record that was running.
    record: int | None = None


class Child:
    """A long-lived Python process in a session of its own, used by one thread at a time."""

    def __init__(self, grant: Grant, environment: EnvironmentVariables) -> None:
        self.grant, self.hash_seed = grant, environment.hash_seed
        near, far = socket.socketpair()
        self._channel, self._death_pipe = Channel(near), ParentDeathPipe()
        self._marker_file = nameless_file("marker")
        os.ftruncate(self._marker_file, MARKER_BYTES)
        self.marker: Any = memoryview(mmap.mmap(self._marker_file, MARKER_BYTES)).cast("d")
        handed = [far.fileno(), self._marker_file, self._death_pipe.far_end]
        with far:
            self._process: Any = subprocess.Popen(
                [sys.executable, "-uPc", _BOOT, *map(str, handed), *map(os.path.abspath, sys.path)],
                env=self.variables(environment),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=handed,
                start_new_session=True,  # Ctrl-C is for the driver, and we can end grandchildren.
            )
        self._death_pipe.handed_over()
        self._poll = select.poll()
        self._poll.register(near, select.POLLIN)
        self._pipes = {}
        for kind in ("stdout", "stderr"):
            pipe = getattr(self._process, kind).fileno()
            self._pipes[pipe] = kind, codecs.getincrementaldecoder("utf-8")("replace")
            self._poll.register(pipe, select.POLLIN)
        self.pid: int = self._process.pid
        self._tree = ProcessTree(self.pid)
        self._tail = OutputTail()
        self.programs: set[str] = set()
        #: All the user's modules that the child has been told of.
        self.modules_ever: dict[str, ModuleVersion] = {}
        self._locations: dict[str, Location] = {}
        self.fresh, self.closed = True, False

    @property
    def alive(self) -> bool:
        return not self.closed and self._process.poll() is None

    def variables(self, environment: EnvironmentVariables) -> dict[str, str]:
        """Return the child's environment variables, given the driver's."""
        return environment.here() | self.grant.variables()

    def news_of_modules(self, driver: DriverEnvironment) -> dict[str, Location] | None:
        """Return the user's modules to tell the child of, or None if it has them."""
        self.modules_ever |= driver.modules
        old, self._locations = self._locations, driver.module_locations()
        return None if old == self._locations else self._locations

    def tell(self, message: Any, descriptors: Sequence[int] = ()) -> None:
        """Send a message. If the child has died, the next `ask` finds that out."""
        with suppress(ConnectionError):
            self._channel.send(message, descriptors)

    def ask(
        self, request: Command, descriptors: Sequence[int], watchdog: Watchdog
    ) -> Finished | Death:
        """Send a request, and watch over the child until it finishes or dies."""
        self.marker[CURRENT], self.marker[RECORD] = LOADING, 0
        self.fresh = False
        try:
            self.tell(request, descriptors)
            return self._watch(watchdog)
        except BaseException:
            self.kill()
            raise

    def private_bytes(self) -> int:
        """Return the memory of the child and all that it started, less the inputs that they map."""
        return self._tree.private_bytes()

    def stacks(self) -> list[list[Frame]]:
        """Return the frames of the child's threads, the item's first. Any thread may ask."""
        return stacks_of(self.pid, int(self.marker[THREAD_STATE]))

    def output_of(self, started: float) -> str:
        """Return the last output of the attempt that started then. Any thread may ask."""
        return (self._tail.of(started) + unfinished_of(self.marker, started))[-MOST_CHARACTERS:]

    def ask_to_exit(self) -> None:
        """Ask an idle child to exit, so that its exit handlers run. Follow with `kill`."""
        self._channel.socket.close()

    def kill(self, patience: float = 0) -> None:
        """End the child and all that it started, after waiting so many seconds for it to exit."""
        if self.closed:
            return
        self.closed = True
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline and self._process.poll() is None:
            time.sleep(0.002)  # `wait` would look only every 50 ms.
        self._signal_group()
        self._process.wait()
        self._death_pipe.cut()
        for end in (self._channel.socket, self._process.stdout, self._process.stderr):
            end.close()
        os.close(self._marker_file)

    def _signal_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def _watch(self, watchdog: Watchdog) -> Finished | Death:
        marker, next_tick, kill_at = self.marker, time.monotonic() + _TICK_SECONDS, float("inf")
        while True:
            try:
                if finished := self._listen(watchdog, next_tick - time.monotonic()):
                    return finished
            except (EOFError, ConnectionError):
                return self._died("crash", "", watchdog)
            now = time.monotonic()
            if now < next_tick:
                continue
            next_tick = now + _TICK_SECONDS
            if not self.alive:  # A grandchild may be holding the socket open.
                return self._died("crash", "", watchdog)
            # The child writes STARTED before CURRENT, so an item never gets its forerunner's age.
            place = marker[CURRENT], marker[RECORD]
            if watchdog.timeout and place[0] >= 0 and now - marker[STARTED] > watchdog.timeout:
                return self._died("timeout", overdue(watchdog.timeout), watchdog, place)
            if reason := watchdog.out_of_memory(self):
                return self._died("memory", reason, watchdog, place)
            if watchdog.should_stop():
                marker[STOP], kill_at = 1, min(kill_at, now + _GRACE_SECONDS)
                if now >= kill_at:
                    return self._died("stopped", "stopped", watchdog)

    def _listen(self, watchdog: Watchdog, seconds: float) -> Finished | None:
        """Pass on what the child has sent or written, waiting so long for something."""
        ready = [descriptor for descriptor, _ in self._poll.poll(max(seconds, 0) * 1000)]
        for pipe in self._pipes.keys() & ready:
            kind, decoder = self._pipes[pipe]
            before = place_of(self.marker)
            if content := os.read(pipe, PIPE_BYTES):
                for piece, place in split_at_fences(content, before):
                    self._pass_on(CapturedOutput(kind, decoder.decode(piece), *place), watchdog)
            else:
                self._poll.unregister(pipe)
        if self._channel.socket.fileno() in ready:
            message, _ = self._channel.receive()
            if isinstance(message, Finished):
                return message
            self._pass_on(message, watchdog)
        return None

    def _pass_on(self, message: Any, watchdog: Watchdog) -> None:
        if isinstance(message, CapturedOutput):
            self._tail.add(message.started, message.text)
        watchdog.hear(message)

    def _died(
        self, cause: str, reason: str, watchdog: Watchdog, place: tuple[float, float] | None = None
    ) -> Death:
        seconds = time.monotonic() - self.marker[STARTED]
        if cause == "crash":
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)  # The socket closes just before the status is known.
        else:
            self._ask_for_stack()
            # The signal wakes a native call, whose item may then return a result that was cut off.
            watchdog = watchdog._replace(hear=partial(_only_output, watchdog.hear))
        if cause == "memory":
            self._tree.kill()
        self._signal_group()
        status = self._process.wait()
        self._channel.socket.setblocking(False)
        with suppress(EOFError, OSError):  # Results sent before the end are still good.
            for _ in range(100_000):
                self._listen(watchdog, 0)
                if not self._poll.poll(0):
                    break
        report = os.pread(self._marker_file, 1 << 16, MARKER_BYTES).decode(errors="replace")
        offset, record = map(int, place or (self.marker[CURRENT], self.marker[RECORD]))
        self.kill()
        if cause == "crash" and -status in (signal.SIGKILL, signal.SIGTERM):
            cause = "killed"
        reason = reason or _explain_status(status)
        stack, seconds = _users_stack(report), seconds if offset >= 0 else 0
        return Death(cause, reason, offset, stack, seconds, record - 1 if record else None)

    def _ask_for_stack(self) -> None:
        self.marker[STOP] = 1
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGUSR1)
        for _ in range(40):
            time.sleep(0.005)
            if b" in <module>" in os.pread(self._marker_file, 1 << 16, MARKER_BYTES):
                return


def _only_output(hear: Callable[[Any], None], message: Any) -> None:
    if isinstance(message, CapturedOutput):
        hear(message)


def _explain_status(status: int) -> str:
    if status >= 0:
        return f"its process exited with status {status}"
    if status == -signal.SIGKILL:
        return "its process was killed by SIGKILL, as happens when memory runs out"
    name = signal.Signals(-status).name if -status in list(signal.Signals) else f"signal {-status}"
    return f"its process was killed by {name} ({signal.strsignal(-status)})"


def _users_stack(report: str) -> str:
    """Turn faulthandler's report into a traceback of the user's frames, innermost last."""
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frames = [line for line in report.splitlines() if line.startswith('  File "')][:-1]
    frames = [line for line in reversed(frames) if ours not in line]
    return "\n".join(["Traceback (most recent call last):", *frames, ""]) if frames else ""
