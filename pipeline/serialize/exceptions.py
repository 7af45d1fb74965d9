"""Exceptions as values that survive the trip between processes."""

import pickle
import re
import traceback
from contextlib import suppress
from typing import Any

import cloudpickle

_CUDA_ERROR = re.compile(r"CUDA[ _]?(error|out of memory|Runtime|Driver|API)|CU[A-Z]+_STATUS", re.I)


class RemoteTraceback(Exception):
    """Stands as the cause of an exception from another process, to show where it was raised."""

    def __str__(self) -> str:
        return f"\n{self.args[0].rstrip()}"


class Fault:
    """An exception as a value, with its traceback as text. Pickling it never fails."""

    #: If a map that was fused with an earlier one raised it: its name, and its item, pickled.
    step: tuple[str, bytes] | None = None
    #: If one record of a partition raised it and has spoilt the process: its number.
    record: int | None = None
    #: Whether more memory might help, and the bytes that were held, if that is known.
    lacks_memory, held = False, 0

    def __init__(self, error: BaseException | None, trace: str, output: str = "") -> None:
        self._error, self.trace, self.output = error, trace, output
        self._summary, self._pickled = "", b""
        #: After a CUDA error, every later call on the GPU fails in that process.
        self.spoils_process = False

    @classmethod
    def caught(cls, error: BaseException) -> "Fault":
        """Describe an exception, leaving out our own frames above the user's."""
        frames = error.__traceback__
        while frames and frames.tb_next and _is_ours(frames.tb_frame.f_globals):
            frames = frames.tb_next
        fault = cls(error, "".join(traceback.format_exception(type(error), error, frames)))
        fault.spoils_process = bool(_CUDA_ERROR.search(summary(error)))
        fault.lacks_memory = isinstance(error, MemoryError)
        return fault

    @property
    def error(self) -> BaseException:
        """The exception, unpickled only now, because that imports the user's modules."""
        if self._error is None:
            try:
                error: BaseException = pickle.loads(self._pickled)
            except Exception:
                error = RuntimeError(self._summary)
            error.__cause__ = RemoteTraceback(self.trace) if self.trace else None
            self._error = error
        return self._error

    def __getstate__(self) -> dict[str, Any]:
        if self._error is not None and not self._summary:
            self._summary, self._pickled = summary(self._error), _pickle_error(self._error)
        return {**self.__dict__, "_error": None}


def summary(error: BaseException) -> str:
    """Return an exception's type and message."""
    message = _message(error)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _is_ours(frame_globals: dict[str, Any]) -> bool:
    return str(frame_globals.get("__name__")).startswith("shoal.pipeline.")


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its message cannot be shown)"


class _WithoutInit:
    """Pickles as an exception built without its constructor, which may want other arguments."""

    def __init__(self, *parts: Any) -> None:
        self.parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        return _build_error, self.parts


def _build_error(kind: type[BaseException], args: tuple[Any, ...], state: dict[str, Any]) -> Any:
    error = kind.__new__(kind)
    error.args = args
    error.__dict__.update(state)
    return error


def _pickle_error(error: BaseException) -> bytes:
    """Return the first form that comes back with its type and message, or at least its type."""
    state = {}
    for name, value in vars(error).items():
        with suppress(Exception):
            cloudpickle.dumps(value)
            state[name] = value
    kind, message, fallback = type(error), _message(error), b""
    for form in (
        error,
        _WithoutInit(kind, error.args, state),
        _WithoutInit(kind, (message,), state),
    ):
        with suppress(Exception):
            pickled: bytes = cloudpickle.dumps(form)
            copy = pickle.loads(pickled)
            if type(copy) is kind and _message(copy) == message:
                return pickled
            fallback = fallback or pickled
    return fallback
