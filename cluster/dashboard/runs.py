"""The runs that a page lists, and the answer to each of its addresses. None changes anything."""

import json
import re
import threading
from typing import Any, NamedTuple

from shoal.cluster.dashboard import metrics, page

_MOST_LISTED = 1000
#: Runs that have ended keep their details while all those together are smaller than this.
_MOST_DETAIL_LETTERS = 16 << 20
_SUMMARY = (
    *("id", "name", "state", "unit", "total", "done", "resumed", "failed", "running", "rate"),
    *("seconds", "seconds_left", "started", "updated"),
)
#: Any prefix is taken, since proxies differ in whether they strip theirs.
ROUTE = r"(?:/.*)?/shoal(/?|/runs\.json|/runs/\w+\.json|/metrics)"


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


class RunRegistry:
    def __init__(self) -> None:
        self._summaries: dict[str, dict[str, Any]] = {}
        self._details: dict[str, str] = {}
        self._owners: dict[str, str] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return RunRegistry, ()

    def publish(self, summary: dict[str, Any], details: str, owner: str = "") -> None:
        run = summary["id"]
        with self._lock:
            known = self._summaries.get(run)
            if known and known["state"] not in ("running", "killed"):
                return  # An update that its run's end has overtaken.
            self._summaries[run], self._details[run] = summary, details
            if summary["state"] == "running":
                self._owners[run] = owner
            else:
                self._owners.pop(run, None)
                self._trim()

    def abandon(self, owner: str) -> None:
        """Hear that a driver has gone without ending its runs."""
        for run in [run for run, found in self._owners.items() if found == owner]:
            details = killed(json.loads(self._details[run]))
            self.publish(summary_of(details), as_json(details))

    def respond(self, path: str) -> Response:
        found = re.fullmatch(ROUTE, path)
        tail = found[1] if found else None
        with self._lock:
            if tail in ("", "/"):
                return _ok("text/html", page.render(None))
            if tail == "/runs.json":
                return _ok("application/json", as_json(list(self._summaries.values())))
            if tail == "/metrics":
                running = [json.loads(self._details[run]) for run in self._owners]
                text = metrics.render(list(self._summaries.values()), running)
                return _ok("text/plain; version=0.0.4", text)
            if details := self._details.get(str(tail).removeprefix("/runs/").removesuffix(".json")):
                return _ok("application/json", details)
        return _ok("text/plain", "Not found.\n")._replace(status=404)

    def _trim(self) -> None:
        ended = [run for run in self._summaries if run not in self._owners]
        for run in ended[:-_MOST_LISTED]:
            del self._summaries[run]
            self._details.pop(run, None)
        room = _MOST_DETAIL_LETTERS
        for run in reversed(ended):
            if (room := room - len(self._details.get(run, ""))) < 0:
                self._details.pop(run, None)


def _ok(kind: str, text: str) -> Response:
    headers = {
        "Content-Type": f"{kind}; charset=utf-8",
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    return Response(200, headers, text.encode())
