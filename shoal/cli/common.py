"""What every command that runs work shares: its flags, its report and its exit status."""

import atexit
import functools
import gc
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from importlib import import_module
from typing import Any, NoReturn

import click

import shoal
from shoal.cli import process
from shoal.cli.pairs import cluster_option, options_from

ITEMS_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_SPREADSHEETS = (".xls", ".xlsx", ".ods")


@dataclass(frozen=True)
class RunFlags:
    """The shared flags of one invocation."""

    cluster: str
    workers: int | None
    checkpoint: str | None
    stale: str
    quiet: bool
    as_json: bool
    pairs: Sequence[str] = ()
    dashboard: bool | None = None
    run_report: str | None = None

    @contextmanager
    def connected(self) -> Iterator[dict[str, Any]]:
        """Connect to the cluster, and yield the options to pass to `compute` or `fit`."""
        options = options_from(self.pairs)
        if self.dashboard is not None:
            options["dashboard"] = self.dashboard
        with ExitStack() as stack:
            if self.run_report:
                from shoal.pipeline.monitor.publish import reporting

                stack.enter_context(reporting(self.run_report))
            options = {"workers": self.workers, **options, "quiet": self.quiet}
            stack.enter_context(shoal.connect(self.cluster, **options))
            import_module("shoal.pipeline.job")
            process.started()
            yield {
                "checkpoint": self.checkpoint,
                "stale": self.stale,
                "progress": False if self.quiet else None,
            }

    def compute(self, job: Any) -> Any:
        """Return a job's result, from a connection of its own."""
        with self.connected() as options:
            return job.compute(**options)

    def check_outputs(self, outputs: Mapping[str, str | None], inputs: Iterable[Any]) -> None:
        """Refuse, before the work, a flag's file that cannot be written or that has another use."""
        from shoal._atomic import check_writable, rescue_if_disk_fills

        outputs = {**outputs, "--report": self.run_report}
        if all(path is None for path in outputs.values()):
            return
        uses = {_identity(path): f"the input {path}" for path in inputs if path}
        for flag, path in outputs.items():
            if path and path.endswith("/"):
                raise shoal.InputError(f"{flag} is one file here, but {path} names a folder.")
            if path is None or check_writable(path).is_char_device():
                continue
            if path.lower().endswith(_SPREADSHEETS):
                raise shoal.InputError(f"{flag} cannot write the spreadsheet {path}. Name a .csv.")
            if (other := uses.setdefault(_identity(path), flag)) != flag:
                raise shoal.InputError(f"{flag} would overwrite {other}. Name another file.")
            rescue_if_disk_fills(path)

    @contextmanager
    def saying_warnings(self) -> Iterator[None]:
        """Show the library's warnings as plain notes, without their place in the code."""
        with warnings.catch_warnings(record=True) as noted:
            warnings.simplefilter("always", UserWarning)
            yield
        for note in noted:
            self.say(str(note.message))

    def say(self, message: str) -> None:
        """Tell the user something on standard error, unless they asked for quiet."""
        if not self.quiet:
            click.echo(message, err=True)

    def report(self, summary: Mapping[str, Any]) -> None:
        """Print the command's result: one JSON object, or a line for each key."""
        from shoal.pipeline.exact.plain import json_text, jsonable

        summary = jsonable(summary)
        if self.as_json:
            click.echo(json_text(summary))
            return
        width = max(map(len, summary))
        for key, value in summary.items():
            click.echo(f"{key.replace('_', ' '):<{width}}  {_readable(value)}")


@contextmanager
def explaining_errors() -> Iterator[None]:
    """Turn errors that are the user's to mend into a line or two, and an exit status."""
    try:
        yield
    except shoal.InputError as error:
        _leave(re.sub(r'stale="(\w+)"', r"--stale \1", str(error)), BAD_INPUT)
    except shoal.ItemError as error:
        if isinstance(error.__cause__, shoal.InputError):  # A file that a worker read.
            _leave(str(error.__cause__), BAD_INPUT)
        _leave(str(error), ITEMS_FAILED)
    except BrokenPipeError:
        raise  # Click ends quietly when the reader of our output has left.
    except OSError as error:
        where = "" if error.filename is None else f"{error.filename}: "
        _leave(f"{where}{error.strerror or error}", BAD_INPUT)
    except MemoryError as error:
        _leave(f"This machine's memory ran out. {error}".strip(), ITEMS_FAILED)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def together(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return one decorator that does what these do, written above each other."""

    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def runs_work(
    cluster: str = "processes", in_children: bool = False
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the shared flags, as its first argument, and the shared exit statuses."""
    options = together(
        click.option(
            "--cluster",
            default=cluster,
            show_default=True,
            metavar="WHERE",
            help="sync, threads, processes, local, slurm, pbs, sge, lsf, htcondor, a profile, or "
            "a scheduler's address or file.",
        ),
        cluster_option,
        click.option("--workers", type=int, help="How many items run at once.  [default: cores]"),
        click.option("--checkpoint", metavar="DIR", help="Save work here, and resume from it."),
        click.option(
            "--stale",
            type=click.Choice(["raise", "keep", "redo"]),
            default="raise",
            help="What to do with work that was saved with other inputs or settings.",
        ),
        click.option(
            "--dashboard/--no-dashboard",
            default=None,
            help="Show the run on a web page.  [default: on a cluster]",
        ),
        click.option(
            "--report", "run_report", metavar="FILE", help="Write the run's diagnostics as HTML."
        ),
        click.option("--quiet", is_flag=True, help="Show no progress or notes."),
        click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    )

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            flags = RunFlags(*(arguments.pop(field.name) for field in fields(RunFlags)))
            # Our files are closed by then, and collecting the libraries' objects takes up to 0.5 s.
            atexit.register(gc.freeze)
            with explaining_errors(), process.starting():
                if in_children:
                    process.start_children(flags.cluster, flags.workers)
                with _noting_compiles(not flags.quiet):
                    command(flags, **arguments)

        return options(run)

    return decorate


def _noting_compiles(wanted: bool) -> Any:
    import dask.config

    from shoal._config import setting

    chosen = setting("compile-notice")
    return dask.config.set({"shoal.compile-notice": wanted if chosen is None else chosen})


def find_function(spec: str) -> Callable[..., Any]:
    """Import `module:name`, looking in the working folder first."""
    module, _, name = spec.rpartition(":")
    if not module or not name:
        raise shoal.InputError(f"Name the function as module:function, not {spec!r}.")
    folder = os.getcwd()
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.abspath(module.removesuffix(".py")))
    sys.path.insert(0, folder)
    import_module("shoal.pipeline.builder")
    # The user's code may leave files for the collector to close.
    process.started()
    atexit.unregister(gc.freeze)
    try:
        found = functools.reduce(getattr, name.split("."), import_module(module))
    except Exception as error:
        raise shoal.InputError(f"Cannot load {spec}: {type(error).__name__}: {error}") from None
    if not callable(found):
        raise shoal.InputError(f"{spec} is not a function.")
    return found


def _identity(path: Any) -> Any:
    """Return what two names of one file have in common."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _readable(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_readable, value))
    if isinstance(value, float):
        return f"{value:.6g}"
    return "-" if value is None else str(value)


def _leave(message: str, status: int) -> NoReturn:
    click.echo(f"Error: {message}", err=True)
    sys.exit(status)
