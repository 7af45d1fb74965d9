"""Commands as a job, with an item for each target."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from shoal import pipeline
from shoal._errors import InputError, real_number, whole_number
from shoal.tasks.commands.steps import CommandError, Outcome, Target, Template, as_word, run_steps


def run(
    build: str | Template,
    targets: Iterable[Any],
    *,
    warm_up: str | Template | None = None,
    publish: str | Template | None = None,
    retries: int = 0,
    timeout: float | None = None,
    logs: str | os.PathLike[str] | None = None,
) -> pipeline.Job:
    """Describe running a command for each target, with no shell.

    Parameters
    ----------
    build : str, list of str, or function
        Text is split into words once, by a shell's rules for quotes. The target then takes the
        place of each ``{}``, or is the last word if there is none. A function is given the target,
        and returns the words.
    targets : iterable, or a Job that gives one
    warm_up
        A command to run first. Its failure is ignored.
    publish
        A command to run after a good build.
    retries : int
        How often to try a failed build again, after pauses that double from 0.1 s.
    timeout : float, optional
        Seconds for each attempt at each step.
    logs : path, optional
        A folder for a log of each target. Without one, the output is kept in the result.

    Returns
    -------
    Job
        Computes a DataFrame with a row for each target: ``target``, ``ok``, the failed ``step``,
        its exit ``code``, the build's ``attempts``, ``seconds``, ``log``, ``stdout``, ``stderr``
        and ``error``. With ``errors="collect"``, every target runs, whatever others do.

    Notes
    -----
    Commands read no standard input. At a timeout, the process group gets SIGTERM, and SIGKILL
    within 2 s. With a `timeout`, what a step leaves in the background ends with the step. On a
    cluster, `logs` should be a shared folder.

    `code` is 124 after a timeout, 126 or 127 if the program could not start, and 128 + n after
    signal n. `stdout` leaves out that of builds that were retried. With `logs`, the result has only
    the end of a failed step's output, in `stderr`.

    A checkpoint runs a target again if a file has changed: the target, a file that the command's
    words name, or the program, if that is not the system's. A file that the command itself edited
    or removed is not watched, so nothing is done to it twice. Another `timeout` or `retries` is no
    change, but other commands or `logs` make the results stale. A target whose worker died runs
    again from its first step.

    Examples
    --------
    >>> run("echo {}.txt", ["a b;touch oops"]).compute(scheduler="sync")["stdout"][0]
    'a b;touch oops.txt\\n'
    """
    steps = steps_of(warm_up=warm_up, build=build, publish=publish)
    describe = partial(_table_job, settings_of(steps, retries, timeout, logs))
    return targets.then(describe) if isinstance(targets, pipeline.Job) else describe(targets)


def steps_of(**commands: Any) -> dict[str, Template]:
    given = {step: x for step, x in commands.items() if x is not None or step == "build"}
    return {step: _template(step, command) for step, command in given.items()}


def _template(step: str, command: Any) -> Template:
    if callable(command):
        return command
    try:
        words = shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise InputError(f"Cannot split the command {command!r}: {error}.") from None
    if not isinstance(words, list | tuple) or not words:
        raise InputError(f"{step} must be a command, as text or a list of words, not {command!r}.")
    words = list(map(as_word, words))
    return words if any("{}" in word for word in words) else [*words, "{}"]


def settings_of(
    steps: dict[str, Template], retries: Any, timeout: Any, logs: Any
) -> dict[str, Any]:
    limits = pipeline.Incidental(  # A success holds, whatever its limits were.
        retries=whole_number("retries", retries),
        timeout=None if timeout is None else real_number("timeout", timeout, 0, exclusive=True),
    )
    return {"steps": steps, "limits": limits, "logs": None if logs is None else _log_folder(logs)}


def _log_folder(logs: Any) -> str:
    if not isinstance(logs, str | os.PathLike) or logs == "":
        raise InputError(f"logs must be a folder's path, not {logs!r}.")
    folder = Path(logs).absolute()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(
            f"Cannot keep logs in {logs}: {nearest} is not a folder that we can write."
        )
    return str(folder)


def each_target(settings: dict[str, Any], targets: list[Any]) -> pipeline.Job:
    """Return the job whose results are read with `outcome_of`, and can be streamed."""
    if not all(map(callable, settings["steps"].values())):
        for target in targets:
            as_word(target)
    seen: Counter[str] = Counter()
    items = []
    for target, text in zip(targets, map(str, targets), strict=True):
        seen[text] += 1
        items.append(Target.of(target, seen[text]))
    return pipeline.map(run_steps, items, shared=settings, name="commands")


def outcome_of(value: Any) -> Outcome:
    if isinstance(value, Outcome):
        return value
    if isinstance(value.error, CommandError) and value.error.outcome:
        return value.error.outcome
    return Outcome(False, error=f"{type(value.error).__name__}: {value.error}")


def _table_job(settings: dict[str, Any], targets: Any) -> pipeline.Job:
    if isinstance(targets, str | bytes) or not isinstance(targets, Iterable):
        raise InputError(f"targets must be a list, not {targets!r}.")
    targets = list(targets)
    return each_target(settings, targets).then(partial(_tabulate, targets))


def _tabulate(targets: list[Any], values: list[Any]) -> Any:
    import pandas as pd

    rows = [(target, *outcome_of(value)) for target, value in zip(targets, values, strict=True)]
    # As objects, since pandas' own strings cannot hold output or file names that are not UTF-8.
    table = pd.DataFrame(rows, columns=["target", *Outcome._fields], dtype=object)
    return table.astype({"ok": bool, "code": "Int64", "attempts": "Int64", "seconds": float})
