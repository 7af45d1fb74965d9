"""A pipe that ends a process group when its owner dies, even by `kill -9`.

PR_SET_PDEATHSIG would fire when the starting thread ends, and would spare grandchildren.
"""

import fcntl
import os
import select
import signal
import sys
import threading

_held: set[int] = set()


class ParentDeathPipe:
    """The owner's side. A process in a new session gives `far_end` to `die_with_parent`."""

    def __init__(self) -> None:
        self.far_end, self._near_end = os.pipe()
        _held.add(self._near_end)

    def handed_over(self) -> None:
        os.close(self.far_end)

    def cut(self) -> None:
        if self._near_end in _held:
            _held.remove(self._near_end)
            os.close(self._near_end)
        self._near_end = -1


def die_with_parent(far_end: int) -> None:
    """Make this process, and all that it starts, die when the pipe closes."""
    os.set_inheritable(far_end, False)
    if kill_when_cut(far_end, os.getpgrp()):
        already_cut = select.poll()
        already_cut.register(far_end)
        if already_cut.poll(0):
            os._exit(1)
    else:
        threading.Thread(target=_die_at_end_of_file, args=(far_end,), daemon=True).start()


def kill_when_cut(far_end: int, group: int) -> bool:
    """Have the kernel send the signal, which also ends native code. Return whether it can."""
    if sys.platform != "linux":
        return False
    fcntl.fcntl(far_end, fcntl.F_SETOWN, -group)
    fcntl.fcntl(far_end, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(far_end, fcntl.F_SETFL, os.O_ASYNC)
    return True


def _die_at_end_of_file(far_end: int) -> None:
    os.read(far_end, 1)
    os.killpg(os.getpgrp(), signal.SIGKILL)


def _let_go() -> None:
    """A fork of the owner must not keep the owner's children alive."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_let_go)
