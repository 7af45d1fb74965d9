"""The child process: it loads programs, and runs their items until its socket closes."""

import faulthandler
import mmap
import os
import signal
import socket
import sys
from typing import Any, NoReturn

from shoal.cluster.parent_death import hold_on
from shoal.pipeline.isolation import nesting, output
from shoal.pipeline.isolation.program import LoadedProgram
from shoal.pipeline.isolation.protocol import (
    BETWEEN_ITEMS,
    BOARD_BYTES,
    CURRENT,
    Channel,
    Finished,
    Forget,
    Request,
    Said,
)
from shoal.pipeline.serialize.pickles import Fault
from shoal.pipeline.serialize.shared_memory import Parcel


def main(connection: int, board_file: int, lifeline: int) -> None:
    hold_on(lifeline)
    nesting.in_child = True
    for descriptor in (connection, board_file):
        os.set_inheritable(descriptor, False)
    channel = Channel(socket.socket(fileno=connection))
    board: Any = memoryview(mmap.mmap(board_file, BOARD_BYTES)).cast("d")
    _report_sudden_ends(board_file)

    def say(kind: str, text: str, details: Any) -> None:
        channel.send(Said(kind, text, int(board[CURRENT]), details))

    stop_relaying = output.intercept(say)
    # A fork made by an item must neither write to the socket nor keep it open.
    os.register_at_fork(after_in_child=stop_relaying)
    os.register_at_fork(after_in_child=channel.socket.close)
    programs: dict[str, LoadedProgram] = {}
    try:
        while True:
            _serve(*channel.receive(), programs, board, channel)
    except (EOFError, ConnectionError):
        stop_relaying()


def _serve(
    message: Request | Forget,
    descriptors: list[int],
    programs: dict[str, LoadedProgram],
    board: Any,
    channel: Channel,
) -> None:
    if isinstance(message, Forget):
        for name in message.programs:
            programs.pop(name, None)
        return
    finished = Finished()
    try:
        if message.load:
            programs[message.program] = LoadedProgram(
                message.load, [Parcel(d) for d in descriptors]
            )
        program = programs[message.program].entered()
        board[CURRENT] = BETWEEN_ITEMS
        program.run(message.order, message.items, board, channel.send)
    except BaseException as error:
        finished = Finished(Fault.caught(error), loading=message.program not in programs)
    sys.stdout.flush()
    sys.stderr.flush()
    channel.send(finished)


def _report_sudden_ends(board_file: int) -> None:
    """Write the Python stack after the board on a crash, on `os._exit`, or when the host asks."""
    os.lseek(board_file, BOARD_BYTES, os.SEEK_SET)
    faulthandler.enable(board_file, all_threads=False)
    faulthandler.register(signal.SIGUSR1, board_file, all_threads=False)
    exit_at_once, pid = os._exit, os.getpid()

    def report_and_exit(status: int) -> NoReturn:
        if os.getpid() == pid:
            faulthandler.dump_traceback(board_file, all_threads=False)
        exit_at_once(status)

    os._exit = report_and_exit
