"""A child process with all that it has started, and the memory that they hold between them."""

import functools
import os
import re
import signal
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

_LONGEST_REST_SECONDS = 5
_SEARCH_SECONDS, _ORPHANS_SECONDS = 0.2, 0.5
_PF_FORKNOEXEC = 0x40


class ProcessTree:
    """`root` leads a session, by which a program is still known when its parent has exited."""

    def __init__(self, root: int) -> None:
        self._root = root
        #: A `psutil.Process` for each, which is not taken for a later one with the same id.
        self._processes: dict[int, Any] = {}
        self._sessions = {root}
        #: The thread that started each.
        self._starters: dict[int, int] = {}
        self._forks: set[int] = set()
        #: How much of each one's memory is counted for others, with which it shares it.
        self._shared: dict[int, int] = {}
        self._search_at = self._measure_at = 0.0

    def private_bytes(self) -> int:
        """Return their memory, less the files that they map. A page that forks share counts once.

        To tell those pages takes a walk through all, so the figure may lag for large forks.
        """
        if (began := time.monotonic()) >= self._search_at:
            self._search()
            self._search_at = max(_after_a_rest(began), began + _SEARCH_SECONDS)
        if len(self._processes) == 1:
            return sum(map(_anonymous_bytes, self._processes.values()))
        earlier, self._forks = self._forks, set(filter(_is_fork, self._processes))
        if not self._forks:
            self._shared = {}
        elif (began := time.monotonic()) >= self._measure_at:
            # Until it starts its program, a child of vfork has its parent's very page tables.
            settled = {x for x in self._forks & earlier if not _is_blocked(self._starters.get(x))}
            self._measure(settled)
            self._measure_at = _after_a_rest(began)
        for pid in earlier - self._forks:
            self._shared.pop(pid, None)
        held = {pid: _anonymous_bytes(process) for pid, process in self._processes.items()}
        shares = (  # A fork that has not been measured may have nothing of its own.
            max(size - self._shared.get(pid, size if pid in self._forks else 0), 0)
            for pid, size in held.items()
        )
        return max([sum(shares), *held.values()])

    def kill(self) -> None:
        """End them all, also those that have left the root's process group."""
        self._search()
        for pid in [self._root, *self._processes]:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(os.getpgid(pid), signal.SIGKILL)

    def _search(self) -> None:
        import psutil

        known = {pid: x for pid, x in self._processes.items() if x.is_running()}
        # The id of a session that has ended may become a stranger's.
        self._sessions = {self._root, *filter(None, map(_session_of, known))}
        by_session = _by_session(int(time.monotonic() / _ORPHANS_SECONDS))
        members = [x for y in self._sessions for x in by_session.get(y, ()) if _session_of(x) == y]
        found = dict.fromkeys([self._root, *known, *members])
        self._starters = dict(descendants(found))
        for pid in (found.keys() | self._starters.keys()) - known.keys():
            with suppress(psutil.Error):
                known[pid] = psutil.Process(pid)
        self._processes = known

    def _measure(self, forks: set[int]) -> None:
        pids = (self._processes.keys() - self._forks) | forks if forks else set()
        self._shared = {x: size for x in pids if (size := _bytes_of_others(x)) is not None}


def descendants(pids: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Yield each with the thread that started it. psutil would read all the machine's processes."""
    waiting = list(pids)
    seen = set(waiting)
    for pid in waiting:
        for child, thread in _children_of(pid):
            yield child, thread
            if child not in seen:
                seen.add(child)
                waiting.append(child)


def _children_of(pid: int) -> list[tuple[int, int]]:
    with suppress(OSError):
        return [
            (int(child), int(thread))
            for thread in os.listdir(f"/proc/{pid}/task")
            for child in _read(f"/proc/{pid}/task/{thread}/children").split()
        ]
    return []


@functools.lru_cache(1)
def _by_session(_period: int) -> dict[int, list[int]]:
    """One pass over the machine's processes serves every tree."""
    import psutil

    sessions: dict[int, list[int]] = {}
    for pid in psutil.pids():
        sessions.setdefault(_session_of(pid), []).append(pid)
    return sessions


def _session_of(pid: int) -> int:
    try:
        return os.getsid(pid)
    except OSError:
        return 0


def _after_a_rest(began: float) -> float:
    """Return when to look again, so that a slow look takes a twentieth of the time."""
    now = time.monotonic()
    return now + min(20 * (now - began), _LONGEST_REST_SECONDS)


def _anonymous_bytes(process: Any) -> int:
    import psutil

    try:
        memory = process.memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0))


def _bytes_of_others(pid: int) -> int | None:
    """Return its anonymous memory, less its proportional share of that, if Linux tells."""
    if not (rollup := _read(f"/proc/{pid}/smaps_rollup") or _read(f"/proc/{pid}/smaps")):
        return None
    whole, share, with_files = (
        sum(map(int, re.findall(rb"^%b: +(\d+)" % name, rollup, re.MULTILINE))) << 10
        for name in (b"Anonymous", b"Pss_Anon", b"Pss")
    )
    return max(whole - (share or with_files), 0)  # Before Linux 5.3, there is no Pss_Anon.


def _is_fork(pid: int) -> bool:
    """Tell one that has started no program of its own, and so may share its parent's pages.

    Without Linux's /proc, any may.
    """
    fields = _status_of(pid)
    return not fields or bool(int(fields[6]) & _PF_FORKNOEXEC)


def _is_blocked(thread: int | None) -> bool:
    return thread is not None and _status_of(thread)[:1] == [b"D"]


def _status_of(pid: int) -> list[bytes]:
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
