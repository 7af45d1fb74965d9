"""One target's steps, in order, with their retries and their log."""

import hashlib
import os
import re
import shlex
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import IO, Any, NamedTuple, Self

from shoal._errors import InputError
from shoal.tasks.commands.process import Exit, call

#: Words in which `{}` stands for the target, or a function of the target that gives the words.
Template = Sequence[str] | Callable[[Any], Sequence[Any]]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30
_TAIL_BYTES = 2000


class Target(tuple[Any, ...]):
    """A target as an item: which time this is that it is listed, its value, and the value's parts.

    A checkpoint watches the files that a flat tuple names. The count comes first, because a file
    in that place would look changed after a command had edited or removed it, and be run again.
    """

    @classmethod
    def of(cls, value: Any, occurrence: int) -> Self:
        return cls((occurrence, value, *(value if isinstance(value, tuple) else ())))

    @property
    def value(self) -> Any:
        return self[1]

    def log_name(self) -> str:
        """Name a log by its target alone, so that a rerun with other targets finds it again."""
        text = str(self.value)
        stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", text)[-80:].lstrip("._-") or "target"
        if stem != text.lower():  # a/b and a_b must differ, and so must A and a on a Mac.
            stem += "+" + hashlib.sha256(os.fsencode(text)).hexdigest()[:8]
        return f"{stem}.log" if self[0] == 1 else f"{stem}~{self[0]}.log"

    def __repr__(self) -> str:
        return repr(self.value)


class Outcome(NamedTuple):
    ok: bool
    #: The step that failed.
    step: str | None = None
    code: int | None = None
    #: How often the build was started.
    attempts: int | None = None
    seconds: float | None = None
    log: str | None = None
    stdout: str = ""
    stderr: str = ""
    error: str | None = None


class CommandError(RuntimeError):
    """A target's build or publish step failed."""

    def __init__(self, message: str, outcome: Outcome | None = None) -> None:
        super().__init__(message)
        self.outcome = outcome


def words_for(template: Template, target: Any) -> list[str]:
    if not callable(template):
        return [word.replace("{}", as_word(target)) for word in template]
    words = template(target)
    if not isinstance(words, list | tuple) or not words:
        raise InputError(f"A command's function must return a list of words, not {words!r}.")
    return list(map(as_word, words))


def as_word(value: Any) -> str:
    word = os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else value
    if not isinstance(word, str | int | float) and getattr(word, "ndim", None) != 0:
        raise InputError(
            f"{value!r} cannot be an argument: it is not text, a path or a number. For such "
            "targets, give each command as a function that returns its words."
        )
    if "\0" in str(word):
        raise InputError(f"{value!r} cannot be an argument: it holds a null character.")
    return str(word)


def run_steps(target: Target, steps: dict[str, Template], limits: Any, logs: str | None) -> Outcome:
    """Return how a target went. A failure is raised, so that no checkpoint takes it for done."""
    began, attempts = time.monotonic(), 0
    retries, timeout = limits.retries, limits.timeout
    log = os.path.join(logs, target.log_name()) if logs else None
    with ExitStack() as files:
        out = files.enter_context(_output_file(log))
        err = out if log else files.enter_context(_output_file(None))
        for step, template in steps.items():
            words = words_for(template, target.value)
            for attempt in range(retries + 1 if step == "build" else 1):
                if attempt:
                    time.sleep(min(_FIRST_PAUSE * 2 ** min(attempt - 1, 20), _LONGEST_PAUSE))
                attempts += step == "build"
                start = out.seek(0, os.SEEK_END)
                if log:
                    ended, tail = _logged_call(step, words, timeout, out)
                else:
                    ended, tail = call(words, timeout, out, err), ""
                    if ended.code and step == "build" and attempt < retries:
                        out.truncate(start)  # Half of an answer must not precede the whole one.
                if not ended.code:
                    break
            if ended.code and step != "warm_up":
                break
        stdout, stderr = ("", tail if ended.code else "") if log else (_text(out), _text(err))
    outcome = Outcome(
        True, None, ended.code, attempts, time.monotonic() - began, log, stdout, stderr
    )
    if not ended.code:
        return outcome
    message = f"{shlex.join(words)} {ended.reason}"
    error = CommandError(message, outcome._replace(ok=False, step=step, error=message))
    error.add_note(stderr[-_TAIL_BYTES:].rstrip() + (f"\nThe log is {log}" if log else ""))
    raise error


def _output_file(log: str | None) -> IO[bytes]:
    """Open a file and not a pipe, which a program's stray children could hold open for ever."""
    if log is None:
        return tempfile.TemporaryFile("a+b", buffering=0)
    os.makedirs(os.path.dirname(log), exist_ok=True)
    return open(log, "a+b", buffering=0)


def _logged_call(
    step: str, words: list[str], timeout: float | None, log: IO[bytes]
) -> tuple[Exit, str]:
    """Run a program between two lines of the log. Also return the end of what it wrote."""

    def note(text: str) -> None:
        log.write(os.fsencode(f"[{time.strftime('%Y-%m-%d %H:%M:%S')}] {step}: {text}\n"))

    note(shlex.join(words))
    start = log.tell()
    ended = call(words, timeout, log, log)
    tail = _text(log, max(start, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
    if tail and not tail.endswith("\n"):
        log.write(b"\n")
    note(ended.reason)
    return ended, tail


def _text(file: IO[bytes], start: int = 0) -> str:
    file.seek(start)
    return os.fsdecode(file.read())  # Bytes that are not text survive, for `os.fsencode`.
