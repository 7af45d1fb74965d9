"""Running one program to its end, or to its timeout."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import IO, NamedTuple

from shoal.cluster.parent_death import ParentDeathPipe, kill_when_cut

_GRACE_SECONDS = 2  # Between SIGTERM and SIGKILL.


class Exit(NamedTuple):
    #: As a shell or `timeout` would give it: 124, 126, 127, or 128 plus a signal's number.
    code: int
    reason: str


def call(words: Sequence[str], timeout: float | None, out: IO[bytes], err: IO[bytes]) -> Exit:
    # Without a timeout the program stays in its worker's process group, which a stopped run ends.
    with ExitStack() as cleanup:
        tether = []
        if timeout:
            lifeline = ParentDeathPipe()
            cleanup.callback(lifeline.handed_over)
            cleanup.callback(lifeline.cut)
            tether = [lifeline.far_end]
        try:
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                pass_fds=tether,
                start_new_session=bool(timeout),
            )
        except OSError as error:
            code = 127 if isinstance(error, FileNotFoundError) else 126
            return Exit(code, f"could not start {words[0]!r}: {error.strerror}")
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        if timeout:
            cleanup.callback(_signal_group, process.pid, signal.SIGKILL)
            with suppress(ProcessLookupError):
                kill_when_cut(tether[0], process.pid)
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            _signal_group(process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
            return Exit(124, f"timed out after {timeout:g} s")
    if status < 0:
        return Exit(128 - status, f"was killed by signal {-status} ({signal.strsignal(-status)})")
    return Exit(status, f"exited with status {status}")


def _signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
