"""`shoal map`: a function of the user's over items, as JSON Lines."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext, redirect_stdout
from typing import IO, Any

import click

import shoal
from shoal.cli.common import ITEMS_FAILED, RunFlags, find_function, runs_work
from shoal.cli.items import given_items, takes_items
from shoal.pipeline.exact.plain import json_text, jsonable


@click.command("map")
@click.argument("function")
@takes_items
@click.option("--json-items", is_flag=True, help="Parse each item as JSON.  [default: text]")
@click.option("--out", metavar="FILE", help="Write the lines here, whole or not at all.")
@click.option("--seed", type=int, help="Also pass `rng`, a NumPy generator for each item.")
@click.option("--retries", type=int, default=0, help="Try a failed item this many times more.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Fail an item that takes longer.")
@click.option("--max-failures", type=int, help="Stop when more items than this have failed.")
@runs_work(in_children=True)
def map_command(
    flags: RunFlags,
    function: str,
    items: tuple[str, ...],
    source: str | None,
    patterns: tuple[str, ...],
    storage: dict[str, Any],
    json_items: bool,
    out: str | None,
    seed: int | None,
    **limits: Any,
) -> None:
    """Call FUNCTION, given as module:name, on each item.

    Items come from the arguments, file patterns, a file or standard input. Each gives a line of
    JSON, in input order, with "index", "item", and "result" or else "error" and "traceback". A
    failed item does not stop the others.

    \b
    Examples:
      shoal map os.path:getsize *.csv
      shoal map audio:duration --files 'corpus/{dev,test}/**/*.wav'
      ls *.wav | shoal map audio:duration --checkpoint runs/durations --out durations.jsonl
    """
    from shoal.pipeline.io.urls import written_at_the_end

    flags.check_outputs({} if "://" in (out or "") else {"--out": out}, [source])
    with ExitStack() as stack:
        writing = written_at_the_end(out, storage) if out else nullcontext(sys.stdout.buffer)
        lines = stack.enter_context(writing)
        stack.enter_context(redirect_stdout(sys.stderr))  # Items' prints must not join the lines.
        fn = find_function(function)
        given = given_items(items, source, patterns, storage, json_items)
        unanswered: deque[Any] = deque(given if isinstance(given, list) else ())
        job = shoal.map(
            fn, given if isinstance(given, list) else _noting(given, unanswered), seed=seed
        )
        options = stack.enter_context(flags.connected())
        run = stack.enter_context(job.submit(errors="collect", **limits, **options))
        records = (_record(n, unanswered.popleft(), value) for n, value in enumerate(run))
        # With --json, standard output has room for one object only.
        kept = list(records) if flags.as_json and not out else None
        counts = _write(records, lines, not out) if kept is None else _write(kept, None, False)
    if flags.as_json or out:
        flags.report(counts if kept is None else {**counts, "results": kept})
    if counts["failed"]:
        flags.say(f"{counts['failed']:,} of {counts['items']:,} items failed.")
        sys.exit(ITEMS_FAILED)


def _noting(items: Iterable[Any], drawn: deque[Any]) -> Iterator[Any]:
    for item in items:
        drawn.append(item)
        yield item


def _record(index: int, item: Any, value: Any) -> dict[str, Any]:
    record = {"index": index, "item": item}
    if isinstance(value, shoal.Failure):
        error = f"{type(value.error).__name__}: {value.error}"
        return {**record, "error": error, "traceback": value.traceback}
    try:
        return {**record, "result": jsonable(value)}
    except (TypeError, ValueError, RecursionError) as error:
        problem = f"The result cannot be written as JSON: {error}"
        return {**record, "error": problem, "traceback": ""}


def _write(
    records: Iterable[dict[str, Any]], lines: IO[bytes] | None, at_once: bool
) -> dict[str, int]:
    counts = {"items": 0, "failed": 0}
    for record in records:
        counts["items"] += 1
        counts["failed"] += "error" in record
        if lines:
            lines.write(json_text(record).encode() + b"\n")
            if at_once:
                lines.flush()
    return counts
