"""Running a batch system's commands."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from shoal._errors import InputError

_COMMAND_SECONDS = 120


class QueueError(InputError):
    """A batch system's command failed. The message holds its own words."""


def call(
    command: Sequence[str],
    stdin: str = "",
    harmless: str | None = None,
    environment: Mapping[str, str] | None = None,
) -> str:
    """Return a command's output, also after a failure whose words match `harmless`."""
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_COMMAND_SECONDS,
            env=environment,
            start_new_session=True,  # Ctrl-C must not cut off a submission or a cancellation.
        )
    except FileNotFoundError:
        raise QueueError(
            f"{command[0]} is not on PATH. Run this on a machine that can submit jobs, such as a "
            "login node."
        ) from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise QueueError(f"{command[0]} failed: {error}") from error
    words = f"{done.stderr.strip()}\n{done.stdout.strip()}".strip()
    if done.returncode == 0 or (harmless is not None and re.search(harmless, words)):
        return done.stdout
    raise QueueError(words or f"{command[0]} exited with status {done.returncode}.")


def submit_script(
    job: Any,
    flags: Sequence[str] = (),
    harmless: str | None = None,
    environment: Mapping[str, str] | None = None,
) -> str:
    """Hand the script of dask-jobqueue's job to its command, and return the answer."""
    command = [*shlex.split(job.submit_command), *flags]
    # A job that inherited this machine's GPUs would take them for those that it was granted.
    environment = dict(os.environ if environment is None else environment)
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    if getattr(job, "use_stdin", False):
        return call(command, job.job_script(), harmless, environment)
    # Anyone could read dask-jobqueue's own file, and a prologue may export secrets.
    with tempfile.NamedTemporaryFile("w", suffix=".sh") as file:
        file.write(job.job_script())
        file.flush()
        return call([*command, file.name], "", harmless, environment)


def job_id_in(answer: str, pattern: str) -> re.Match[str]:
    """Return the last match, since sites add notes of their own before it."""
    if not (found := list(re.finditer(pattern, answer, re.MULTILINE))):
        raise QueueError(f"it gave no job id, but said: {answer.strip()}")
    return found[-1]
