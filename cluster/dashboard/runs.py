"""The runs that a page lists, and the answer to each of its addresses. None changes anything."""

import json
import math
import re
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from shoal.cluster.dashboard import metrics, page
from shoal.cluster.dashboard.failure_files import FailureFiles

_MOST_LISTED = 1000
#: Runs that have ended keep their details while all those together are smaller than this.
_MOST_DETAIL_LETTERS = 16 << 20
_SUMMARY = (
    *("id", "name", "state", "unit", "total", "done", "resumed", "failed", "running", "rate"),
    *("seconds", "seconds_left", "started", "updated", "share", "all_failed", "waiting"),
)
#: Any prefix is taken, since proxies differ in whether they strip theirs.
ROUTE = (
    r"(?:/.*)?/shoal(/?|/runs\.json|/metrics|/runs/(\w+)(\.json|/end|/failures/(\d{1,15})\.jsonl))"
)
#: A driver sends its run every 10 s at the least.
SILENT_SECONDS = 20
#: An answer that waits for a run's end is looked for so often, for less than proxies allow.
WAITS = [0.1] * 250
#: A page asks every 0.7 s.
_LINGER_SECONDS = 1.2
_LONGEST_LINGER = 10


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def summary_of(snapshot: dict[str, Any]) -> dict[str, Any]:
    return {key: snapshot[key] for key in _SUMMARY}


def killed(run: dict[str, Any]) -> dict[str, Any]:
    """Return a snapshot or a summary as it stands when its driver has died."""
    nothing_runs = {"running_now": [], "waiting": ""} if "running_now" in run else {}
    return run | {"state": "killed", "running": 0, "seconds_left": None} | nothing_runs


def silent(run: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Return a snapshot or a summary as it stands when its driver has said nothing for so long."""
    if run["state"] != "running" or seconds < SILENT_SECONDS:
        return run
    finding = {
        "kind": "silent",
        "text": f"The driver has gone silent. It has said nothing for {seconds:,.0f} s, so these "
        "figures are that old, and workers get no new items.",
        "remedy": "It may be suspended, swapping or cut off, or in a call that holds the GIL. If "
        "it has died, run it again with its checkpoint to resume.",
    }
    findings = {"findings": [finding, *run["findings"]]} if "findings" in run else {}
    return run | {"silent_seconds": round(seconds), "seconds_left": None} | findings


class RunRegistry:
    def __init__(self) -> None:
        self._summaries: dict[str, dict[str, Any]] = {}
        self._details: dict[str, str] = {}
        self._failures = FailureFiles()
        #: The driver of each run that is going, and when it was last heard from.
        self._owners: dict[str, tuple[str, float]] = {}
        self._last_end = self._last_read = self._last_download = -math.inf
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return RunRegistry, ()

    def publish(self, summary: dict[str, Any], details: str, owner: str = "") -> int | None:
        """Return how many of the run's failures are here, or None if no more can be."""
        run = summary["id"]
        with self._lock:
            known = self._summaries.get(run)
            if known and known["state"] not in ("running", "killed"):
                return None  # An update that its run's end has overtaken.
            self._summaries[run], self._details[run] = summary, details
            if summary["state"] == "running":
                self._owners[run] = owner, time.monotonic()
            else:
                self._owners.pop(run, None)
                self._last_end = time.monotonic()
                self._trim()
            return self._failures.count(run)

    def add_failures(self, run: str, start: int, stop: int, batch: str) -> int | None:
        """Take a batch, unless it is not the next. Return what `publish` does."""
        with self._lock:
            return self._failures.add(run, start, stop, batch) if run in self._details else None

    def abandon(self, owner: str) -> None:
        """Hear that a driver has gone without ending its runs."""
        for run in [run for run, (found, _) in self._owners.items() if found == owner]:
            details = killed(json.loads(self._details[run]))
            self.publish(summary_of(details), as_json(details))

    def linger(self) -> Iterator[float]:
        """Yield the pauses before the server closes in which an open page can fetch the end."""
        deadline = time.monotonic() + _LONGEST_LINGER
        if time.monotonic() - self._last_read < 2 * _LINGER_SECONDS:
            while time.monotonic() < min(
                max(self._last_end, self._last_download) + _LINGER_SECONDS, deadline
            ):
                yield 0.05

    def respond(self, path: str) -> Response:
        """A status of 202 says that the answer is worth waiting for."""
        found = re.fullmatch(ROUTE, path)
        tail, run, part, offset = found.groups() if found else ("?", "", "", "")
        with self._lock:
            if tail in ("", "/"):
                return _ok("text/html", page.render(None))
            if tail == "/runs.json":
                self._last_read = time.monotonic()
                listed = [silent(x, self._silence(x["id"])) for x in self._summaries.values()]
                return _ok("application/json", as_json(listed))
            if tail == "/metrics":
                running = [json.loads(self._details[run]) for run in self._owners]
                text = metrics.render(list(self._summaries.values()), running)
                return _ok("text/plain; version=0.0.4", text)
            if run in self._details:
                return self._part_of(run, part, offset)
        return _ok("text/plain", "Not found.\n")._replace(status=404)

    def _part_of(self, run: str, part: str, offset: str | None) -> Response:
        if part == "/end":
            self._last_read = time.monotonic()
            return _ok("text/plain", "")._replace(status=202 if run in self._owners else 200)
        if offset:
            if lines := self._failures.read(run, int(offset)):
                self._last_download = time.monotonic()
            return _ok("application/jsonl", "")._replace(body=lines)
        details = self._details[run]
        if (seconds := self._silence(run)) >= SILENT_SECONDS:
            details = as_json(silent(json.loads(details), seconds))
        return _ok("application/json", details)

    def _silence(self, run: str) -> float:
        return time.monotonic() - self._owners[run][1] if run in self._owners else 0.0

    def _trim(self) -> None:
        ended = [run for run in self._summaries if run not in self._owners]
        for run in ended[:-_MOST_LISTED]:
            del self._summaries[run]
            self._details.pop(run, None)
        room = _MOST_DETAIL_LETTERS
        for run in reversed(ended):
            if (room := room - len(self._details.get(run, ""))) < 0:
                self._details.pop(run, None)
        self._failures.trim(self._details, self._owners)


def _ok(kind: str, text: str) -> Response:
    headers = {
        "Content-Type": f"{kind}; charset=utf-8",
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    return Response(200, headers, text.encode())
