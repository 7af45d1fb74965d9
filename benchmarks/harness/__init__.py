"""How a benchmark is described. Peers' environments import this, so it needs only Python."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

#: Loads its input from the folder, untimed, and returns the call to time, which returns the answer.
Contender = Callable[[Path], Callable[[], Any]]

#: Every contender is given this many cores.
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Benchmark:
    """The same work, done by shoal and by a peer, each in a process of its own."""

    title: str
    #: Writes the input into the folder, and returns a line that describes it.
    prepare: Callable[[Path], str]
    ours: Contender
    theirs: Contender
    #: The peer's name. Its environment is built from `benchmarks/peers/<name>.txt`.
    peer: str
    #: Given (our answer, the peer's, the folder), asserts agreement and returns a line about it.
    check: Callable[[Any, Any, Path], str]
    #: Timed calls, after one untimed call. The median counts.
    repeats: int = 3


@dataclass(frozen=True)
class Growth:
    """One of shoal's jobs at its usual size and at ten times that."""

    title: str
    #: Given the folder and the scale, 1 or 10, writes the input and says its size.
    prepare: Callable[[Path, int], str]
    ours: Contender
    #: Given (the answer, the folder), asserts that it is right.
    check: Callable[[Any, Path], None]


def public_data() -> Path | None:
    """Return the folder of public data sets, if there is one."""
    folder = Path(os.environ.get("SHOAL_DATA") or os.devnull)
    return folder.resolve() if folder.is_dir() else None


def own_peak() -> int:
    """Return this process's peak bytes. `getrusage` would count what its parent held."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
