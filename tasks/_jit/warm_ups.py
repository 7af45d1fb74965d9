"""Warm-ups: tiny calls by which a workload names its independent groups of kernels."""

import os
import pkgutil
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module

from numba import config

import shoal.tasks
from shoal._errors import InputError
from shoal.cluster import machine
from shoal.cluster.parent_death import ParentDeathPipe
from shoal.tasks._jit import compiler
from shoal.tasks._jit.dispatch import NotOnDisk, only_loading, waiting

WarmUp = Callable[[], object]

_known: list[WarmUp] = []
_begun: set[WarmUp] = set()
_loaders: list[threading.Thread] = []


def warm_up(call: WarmUp) -> WarmUp:
    """Mark a module's function that calls some kernels on tiny input, of the real work's types.

    It may run on any thread and in any process, so it runs no job and imports nothing.
    """
    _known.append(call)
    return call


def prepare(*calls: WarmUp) -> None:
    """Start to get kernels ready, given in the order in which they will be needed, and return.

    A thread loads those that are on disk. The caller will compile the rest in order, as far as it
    needs them, while a process on each other core works from the last towards it.
    """
    if new := [call for call in calls if call not in _begun and not config.DISABLE_JIT]:
        _begun.update(new)
        waiting.extend(new)
        _loaders.append(loader := threading.Thread(target=_load, args=(new,), name="shoal-kernels"))
        loader.start()


def warm_ups_of(workloads: Sequence[str]) -> list[WarmUp]:
    """Import these workloads, or else every one, and return their warm-ups."""
    names = [x.name for x in pkgutil.iter_modules(shoal.tasks.__path__) if x.name[0] != "_"]
    if unknown := [name for name in workloads if name not in names]:
        raise InputError(f"There is no workload {unknown[0]!r}. There are {', '.join(names)}.")
    prefixes = tuple(f"shoal.tasks.{name}." for name in workloads or names)
    for prefix in prefixes:
        for module in pkgutil.walk_packages(import_module(prefix[:-1]).__path__, prefix):
            import_module(module.name)
    return [call for call in _known if call.__module__.startswith(prefixes)]


def is_on_disk(call: WarmUp) -> bool:
    """Load a warm-up's kernels, if that takes no compiling."""
    with suppress(NotOnDisk), only_loading():
        call()
        return True
    return False


def compile_elsewhere(calls: deque[WarmUp]) -> None:
    """Run warm-ups in one new process, last first, until none is left. Threads may share them."""
    with _compiler() as process:
        assert process.stdin and process.stdout
        for call in _taken(calls):
            with suppress(BrokenPipeError):
                process.stdin.write(f"{call.__module__}:{call.__name__}\n".encode())
            said = []
            for line in process.stdout:
                if line.endswith(f"{compiler.DONE}\n".encode()):
                    break
                said.append(line.decode(errors="replace"))
            else:
                raise OSError(f"Cannot compile {call.__module__}.\n{''.join(said)}".strip())


def _load(calls: Iterable[WarmUp]) -> None:
    for call in filter(is_on_disk, calls):
        with suppress(ValueError):  # The caller has taken it.
            waiting.remove(call)
    for _ in range(min(len(waiting), machine.cores() - 1)):
        threading.Thread(target=_help, name="shoal-compiler", daemon=True).start()


def _help() -> None:
    with suppress(OSError):  # What is left is compiled when it is called.
        compile_elsewhere(waiting)


def _taken(calls: deque[WarmUp]) -> Iterator[WarmUp]:
    with suppress(IndexError):
        while True:
            yield calls.pop()


@contextmanager
def _compiler() -> Iterator["subprocess.Popen[bytes]"]:
    variables = {"PYTHONPATH": os.pathsep.join(sys.path), "NUMBA_CACHE_DIR": config.CACHE_DIR}
    lifeline = ParentDeathPipe()
    try:
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", compiler.__file__, str(lifeline.far_end)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=os.environ | machine.ONE_THREAD | variables,
                pass_fds=[lifeline.far_end],
                start_new_session=True,
            )
        finally:
            lifeline.handed_over()
        with process:
            try:
                yield process
            finally:
                process.kill()
    finally:
        lifeline.cut()


def _finish_loading() -> None:
    """A fork would inherit Numba's lock from a loader, but not the thread that releases it."""
    while _loaders:
        _loaders.pop().join()


os.register_at_fork(before=_finish_loading)
