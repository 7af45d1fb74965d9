"""The runs' figures in Prometheus's text format."""

from collections.abc import Iterable
from typing import Any

_OF_RUNS = {
    "total": ("shoal_items_total", "Items in the run, once that is known."),
    "done": ("shoal_items_done", "Items with a result, resumed ones included."),
    "resumed": ("shoal_items_resumed", "Items whose result came from the checkpoint."),
    "failed": ("shoal_items_failed", "Items that failed."),
    "running": ("shoal_items_running", "Items that are running."),
    "rate": ("shoal_items_per_second", "Items computed a second."),
    "seconds": ("shoal_run_seconds", "Time since the run began."),
    "seconds_left": ("shoal_run_seconds_left", "Estimated time to the run's end."),
}
_OF_WORKERS = {
    "cpu": ("shoal_worker_cores", "Cores in use, child processes included."),
    "memory": ("shoal_worker_memory_bytes", "Memory in use, child processes included."),
}
Sample = tuple[dict[str, str], float | None]


def render(summaries: list[dict[str, Any]], running: list[dict[str, Any]]) -> str:
    """Give every run's counts, and the workers and own figures of those that are running."""
    lines = _gauge(
        "shoal_run_state",
        "1, for the run's state.",
        ((_labels(run) | {"state": run["state"]}, 1) for run in summaries),
    )
    for key, (name, meaning) in _OF_RUNS.items():
        lines += _gauge(name, meaning, ((_labels(run), run[key]) for run in summaries))
    workers = {worker["name"]: worker for run in running for worker in run["workers"]}
    for key, (name, meaning) in _OF_WORKERS.items():
        lines += _gauge(name, meaning, (({"worker": n}, x[key]) for n, x in workers.items()))
    own = [
        (
            _labels(run) | {"figure": x["name"], "kind": "count" if "rate" in x else "series"},
            x["value"],
        )
        for run in running
        for x in run["figures"]
    ]
    return "\n".join([*lines, *_gauge("shoal_figure", "A workload's own figure.", own), ""])


def _labels(run: dict[str, Any]) -> dict[str, str]:
    return {"run": run["id"], "name": run["name"]}


def _gauge(name: str, meaning: str, samples: Iterable[Sample]) -> list[str]:
    lines = [f"# HELP {name} {meaning}", f"# TYPE {name} gauge"]
    for labels, value in samples:
        if value is not None:
            listed = ",".join(f'{label}="{_escaped(text)}"' for label, text in labels.items())
            lines.append(f"{name}{{{listed}}} {value}")
    return lines


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
