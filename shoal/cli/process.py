"""What a command does to start quickly, if it has the process to itself."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

# They start while this process imports Dask. More would only slow that down.
_EARLY_CHILDREN = 2


class Program(click.Group):
    """A script calls it. `dask shoal` and tests do not, and their process is left as it is."""

    owns_process = False

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        Program.owns_process = True
        return super().__call__(*arguments, **options)


@contextmanager
def starting() -> Iterator[None]:
    """Collect no garbage until `started`. Looking for it takes a fifth of the imports' time."""
    if Program.owns_process:
        gc.disable()
    try:
        yield
    finally:
        started()


def started() -> None:
    """Collect garbage again, but never look at what has been made so far."""
    if Program.owns_process and not gc.isenabled():
        gc.freeze()
        gc.enable()


def start_children(cluster: str, workers: int | None) -> None:
    """Start the first of the processes that will run users' code."""
    if Program.owns_process and cluster == "processes":
        from shoal.pipeline.isolation.pool import children

        children.start_ahead(min(workers or _EARLY_CHILDREN, _EARLY_CHILDREN))
