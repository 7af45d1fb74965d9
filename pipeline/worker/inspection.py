"""What a running item is doing, and its stack as text."""

import linecache
import os
import sys
import traceback
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import dropwhile, islice
from typing import NamedTuple

from shoal._garbage import collector_paused
from shoal.pipeline.isolation.remote_stack import MOST_FRAMES, Frame

_OUTER_FRAMES, _INNER_FRAMES = 10, 30
_OTHER_THREADS, _FRAMES_OF_OTHERS = 4, 6
_LINE_CHARACTERS = 200
_OURS = "shoal.pipeline", "shoal.cluster"
_PLUMBING = *_OURS, "dask", "distributed", "threading", "concurrent", "contextlib", "cloudpickle"


class Inspection(NamedTuple):
    stage: int
    position: int
    #: The age of this attempt.
    seconds: float
    #: As in a traceback, outermost first. Empty if it cannot be had.
    stack: str
    #: The last of what this attempt has printed.
    output: str


def stack_of_thread(thread_id: int) -> str:
    """Return the stack of the user's code on a thread of this process."""
    return _format(_users_part(_frames_of(thread_id)), _OUTER_FRAMES, _INNER_FRAMES)


def format_stacks(stacks: Sequence[Sequence[Frame]]) -> str:
    """Describe a child's threads. The first runs the item, which may be waiting for the others."""
    own, *others = [_users_part(frames) for frames in stacks] or [()]
    text = _format(own, _OUTER_FRAMES, _INNER_FRAMES)
    for frames, count in Counter(filter(_is_at_work, others)).most_common(_OTHER_THREADS):
        who = "Another thread" if count == 1 else f"{count} other threads"
        text += f"{who} of its process:\n{_format(frames, 1, _FRAMES_OF_OTHERS - 1)}"
    return text


def _is_at_work(frames: Sequence[Frame]) -> bool:
    """An idle pool or event loop has only the standard library on its stack."""
    standard = os.path.dirname(os.__file__)
    return any("-packages" in x.filename or not x.filename.startswith(standard) for x in frames)


def _frames_of(thread_id: int) -> list[Frame]:
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return []  # Only the GIL keeps another thread's frames in place while we read them.
    # In 3.11, a collection that starts inside `_current_frames` can deadlock.
    with collector_paused() if sys.version_info < (3, 12) else nullcontext():
        innermost = sys._current_frames().get(thread_id)
        walk = islice(traceback.walk_stack(innermost), MOST_FRAMES) if innermost else ()
        return [Frame(x.f_code.co_filename, line or 0, x.f_code.co_name) for x, line in walk][::-1]


def _users_part(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """Leave out what led to the user's function, which may start with the user's own script."""
    ours, plumbing = _paths_of(_OURS), _paths_of(_PLUMBING)
    start = next((n for n, frame in enumerate(frames) if frame.filename.startswith(ours)), 0)
    shown = (frame for frame in frames[start:] if not frame.filename.startswith("<frozen import"))
    return tuple(dropwhile(lambda frame: frame.filename.startswith(plumbing), shown))


def _paths_of(modules: Sequence[str]) -> tuple[str, ...]:
    files = (getattr(sys.modules.get(name), "__file__", None) for name in modules)
    return tuple(os.path.abspath(file).removesuffix("__init__.py") for file in files if file)


def _format(frames: Sequence[Frame], outer: int, inner: int) -> str:
    if (left_out := len(frames) - outer - inner) > 1:
        first, last = _format(frames[:outer], outer, 0), _format(frames[-inner:], 0, inner)
        return f"{first}  [{left_out:,} more frames]\n{last}"
    for filename in {frame.filename for frame in frames}:
        linecache.checkcache(filename)
    entries = [(*x, linecache.getline(x.filename, x.line).strip()) for x in frames]
    lines = "".join(traceback.format_list(entries)).splitlines()
    return "".join(f"{_clipped(line)}\n" for line in lines)


def _clipped(line: str) -> str:
    half = _LINE_CHARACTERS // 2
    return line if len(line) <= _LINE_CHARACTERS else f"{line[:half]}...{line[-half:]}"
