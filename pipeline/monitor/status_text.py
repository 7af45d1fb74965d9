"""A snapshot, or its failures, as text for a terminal."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import Any

from dask.utils import format_bytes

from shoal.pipeline.monitor.events import Progress
from shoal.pipeline.monitor.failures import FailureRow, brief
from shoal.pipeline.monitor.progress import line
from shoal.pipeline.monitor.recorder import Snapshot
from shoal.pipeline.monitor.words import counted, duration, printable

_LISTED = 5


def overview(run: Snapshot) -> str:
    lines = [_headline(run)]
    for title, section in _sections(run).items():
        lines += [title, *_indented(section)] if section else []
    return "\n".join(map(printable, lines))


def failures(run: Snapshot, rows: list[FailureRow], search: str | None, full: bool) -> str:
    by_cause, lines = defaultdict(list), [_headline(run), *_indented(_error(run))]
    for row in rows:
        by_cause[row.cause].append(row)
    if search:
        lines.append(f"{len(rows):,} of the failures have {search!r}.")
    elif len(rows) < run["failed"]:
        lines.append(f"Only {len(rows):,} of the failures have been kept.")
    for cause, own in sorted(by_cause.items(), key=lambda pair: -len(pair[1])):
        lines.append(f"{len(own):,} of {cause}")
        lines += _indented(text for row in own for text in _failure(row, full))
    return "\n".join(map(printable, lines))


def _headline(run: Snapshot) -> str:
    known = {field.name: run[field.name] for field in fields(Progress) if field.name in run}
    running = f", {run['running']:,} running" if run["state"] == "running" else ""
    return line(Progress(**known | {"job": run["name"]})) + running


def _error(run: Snapshot) -> list[str]:
    return [*filter(None, [run.get("error"), run.get("traceback")])]


def _indented(texts: Iterable[str]) -> list[str]:
    return [f"  {part}" for text in texts for part in text.expandtabs().splitlines()]


def _failure(row: FailureRow, full: bool) -> Iterator[str]:
    place = f"{row.unit} {row.position} of {row.stage}"
    if not full:
        item, message = brief(row).values()
        yield f"{place} ({item}): {message}"
        return
    yield f"{place}: {row.item}"
    source = [f"From {row.source}"] * bool(row.source)
    yield from _indented([*source, row.traceback or row.message, *_output(row.output)])


def _output(text: str) -> list[str]:
    return ["Its last output:", *_indented([text])] if text else []


def _stage(stage: dict[str, Any]) -> Iterator[str]:
    facts = [stage["state"]]
    if stage["unit"] and (stage["total"] or stage["done"]):
        facts.append(counted(stage["done"] - stage["skipped"], stage["total"], stage["unit"]))
    facts += [f"{stage[key]:,} {key}" for key in ("resumed", "failed", "skipped") if stage[key]]
    facts += [f"{stage['rounds']:,} rounds"] * (stage["rounds"] > 1)
    facts += [duration(stage["seconds"])] * bool(stage["seconds"])
    facts += [format_bytes(stage["bytes"])] * bool(stage["bytes"])
    facts += [f"{stage['running']:,} running"] * bool(stage["running"])
    kind = "" if stage["kind"] in ("map", "tasks") else f" ({stage['kind']})"
    yield f"{stage['name']}{kind}: {', '.join(facts)}" + "  <- the slowest" * stage["holds_up"]
    yield from _indented(f"{x['name']}: {duration(x['seconds'])} of work" for x in stage["steps"])


def _unit(unit: dict[str, Any], names_stage: bool) -> Iterator[str]:
    is_item = unit["index"] is not None
    place = [unit["stage"]] * (names_stage or not is_item) + [str(unit["index"])] * is_item
    again = f", attempt {unit['attempt']}" if unit.get("attempt", 1) > 1 else ""
    yield f"{duration(unit['seconds']):>9}  {' '.join(place)}{again}: {unit['item']}"
    yield from _indented([unit.get("stack", ""), *_indented(_output(unit.get("output", "")))])


def _sections(run: Snapshot) -> dict[str, list[str]]:
    def listed(key: str) -> list[Any]:
        return list(run.get(key, [])[:_LISTED])

    stages, live = run.get("stages", []), run["state"] == "running"
    is_pipeline = len(stages) > 1 or any(stage["steps"] for stage in stages)
    again = " Run it again to resume." if run["state"] in ("killed", "cancelled") else ""
    causes = [
        "{count:,} of {cause}, such as {item}: {message}".format(**x) for x in listed("failures")
    ]
    others = run["failed"] - sum(x["count"] for x in listed("failures"))
    more = f"{others:,} have other causes. " * bool(others) + "--failures lists each one."
    return {
        "Error": _error(run),
        "Checkpoint": [f"{run['saved']:,} results are saved.{again}"] if run.get("saved") else [],
        "Findings": [f"{x['text']} {x['remedy']}" for x in listed("findings")],
        "Stages": [text for stage in stages * is_pipeline for text in _stage(stage)],
        "Failures": causes + [more] * (run["failed"] > len(causes)),
        "Figures": [
            f"{x['name']}: {x['value']:,.0f}, {x['rate']:,.0f} a second"
            if "rate" in x
            else f"{x['name']}: {x['value'] and float(format(x['value'], '.6g'))}"
            for x in listed("figures")
        ],
        "Running now": [x for unit in listed("running_now") for x in _unit(unit, len(stages) > 1)],
        "Slowest": [x for unit in listed("slowest") for x in _unit(unit, len(stages) > 1)],
        "Workers": [
            f"{x['name']}: {x['cpu']:.1f} of {x['slots']} cores, {format_bytes(x['memory'])}"
            for x in listed("workers") * live
        ],
        "Jobs": [f"{x['id']}: {x['state']} {x['reason']}" for x in listed("jobs") * live],
        "What to ask for": [run["next_time"]] if run.get("next_time") else [],
    }
