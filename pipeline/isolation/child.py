"""The child process: it loads programs, and runs their items until its socket closes."""

import faulthandler
import mmap
import os
import signal
import socket
import sys
from typing import Any, NoReturn

from shoal.cluster.parent_death import die_with_parent
from shoal.pipeline.isolation import nesting, output
from shoal.pipeline.isolation.fences import fences
from shoal.pipeline.isolation.interpreter_layout import thread_state
from shoal.pipeline.isolation.program import LoadedProgram
from shoal.pipeline.isolation.protocol import (
    BETWEEN_ITEMS,
    CURRENT,
    MARKER_BYTES,
    THREAD_STATE,
    Channel,
    Command,
    Finished,
    Forget,
)
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.serialize.shared_memory import SharedMemory


def main(connection: int, marker_file: int, death_pipe: int) -> None:
    die_with_parent(death_pipe)
    nesting.in_child = True
    for descriptor in (connection, marker_file):
        os.set_inheritable(descriptor, False)
    channel = Channel(socket.socket(fileno=connection))
    marker: Any = memoryview(mmap.mmap(marker_file, MARKER_BYTES)).cast("d")
    marker[THREAD_STATE] = thread_state()
    _report_sudden_ends(marker_file)
    stop_relaying = output.intercept(marker, channel.send)
    fences.start(marker)
    # A fork made by an item must neither write to the socket nor keep it open.
    os.register_at_fork(after_in_child=stop_relaying)
    os.register_at_fork(after_in_child=channel.socket.close)
    os.register_at_fork(after_in_child=fences.stop)
    programs: dict[str, LoadedProgram] = {}
    try:
        while True:
            _serve(*channel.receive(), programs, marker, channel)
    except (EOFError, ConnectionError):
        stop_relaying()


def _serve(
    message: Command | Forget,
    descriptors: list[int],
    programs: dict[str, LoadedProgram],
    marker: Any,
    channel: Channel,
) -> None:
    if isinstance(message, Forget):
        for name in message.programs:
            programs.pop(name, None)
        return
    fences.expect_output()
    try:
        if message.load:
            programs[message.program] = LoadedProgram(
                message.load, [SharedMemory(d) for d in descriptors]
            )
        program = programs[message.program].entered()
        marker[CURRENT] = BETWEEN_ITEMS
        result = program.run(message.request, message.items, marker, channel.send)
        finished = Finished(result=result)
    except BaseException as error:
        finished = Finished(Fault.caught(error), loading=message.program not in programs)
    sys.stdout.flush()
    sys.stderr.flush()
    channel.send(finished)


def _report_sudden_ends(marker_file: int) -> None:
    """Write the Python stack after the marker on a crash, on `os._exit`, or when the host asks."""
    os.lseek(marker_file, MARKER_BYTES, os.SEEK_SET)
    faulthandler.enable(marker_file, all_threads=False)
    faulthandler.register(signal.SIGUSR1, marker_file, all_threads=False)
    exit_at_once, pid = os._exit, os.getpid()

    def report_and_exit(status: int) -> NoReturn:
        if os.getpid() == pid:
            faulthandler.dump_traceback(marker_file, all_threads=False)
        exit_at_once(status)

    os._exit = report_and_exit
