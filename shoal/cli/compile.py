"""`shoal compile`: every workload's kernels, before their first use."""

import json
import time
from collections import deque

import click

import shoal
from shoal.cli.common import explaining_errors


@click.command("compile")
@click.argument("workloads", metavar="[WORKLOAD]...", nargs=-1)
@click.option(
    "--workers", type=click.IntRange(1), help="How many processes compile.  [default: cores]"
)
@click.option("--check", is_flag=True, help="Compile nothing, and fail if something is missing.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def compile_command(
    workloads: tuple[str, ...], workers: int | None, check: bool, as_json: bool
) -> None:
    """Compile the workloads' kernels now, so that no later run has to.

    WORKLOAD is a package of shoal.tasks, such as linkage or graphs. The default is all of them.
    Kernels are compiled for this machine's processor, and are kept where NUMBA_CACHE_DIR says, or
    else beside the install.

    \b
    Examples:
      shoal compile
      shoal compile linkage graphs --workers 8
    """
    from concurrent.futures import ThreadPoolExecutor

    from shoal.cluster.machine import cores
    from shoal.tasks._jit.warm_ups import compile_elsewhere, is_on_disk, warm_ups_of

    start = time.perf_counter()
    with explaining_errors():
        calls = warm_ups_of(workloads)
        missing = [call for call in calls if not is_on_disk(call)]
        if missing and not check:
            click.echo(f"Compiling {len(missing)} of {len(calls)} groups of kernels...", err=True)
            waiting, count = deque(missing), min(len(missing), workers or cores())
            threads = ThreadPoolExecutor(count)
            try:
                list(threads.map(compile_elsewhere, [waiting] * count))
            finally:
                waiting.clear()
            if not all(map(is_on_disk, missing)):
                raise shoal.InputError(
                    "The kernels cannot be kept. Set NUMBA_CACHE_DIR to a folder that you can "
                    "write, and that has room."
                )
    seconds = round(time.perf_counter() - start, 1)
    if as_json:
        done = "missing" if check else "compiled"
        click.echo(json.dumps({"groups": len(calls), done: len(missing), "seconds": seconds}))
    elif check and missing:
        click.echo(f"{len(missing)} of {len(calls)} groups of kernels are not compiled.")
    else:
        click.echo(f"All {len(calls)} groups of kernels are ready.")
    if check and missing:
        raise SystemExit(1)
