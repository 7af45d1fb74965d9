"""How long each unit took: a compact log of them all, and their spread."""

import math
from array import array
from collections import Counter, defaultdict
from typing import Any

from shoal.pipeline.monitor.events import Span

_BINS_A_DECADE = 5
_QUICKEST = 1e-7


class Spread:
    """Counts of units by their seconds."""

    def __init__(self) -> None:
        self._counts, self._sums = Counter[int](), defaultdict[int, float](float)

    def add(self, span: Span) -> None:
        self._add(span.last, 1)
        if others := len(span.positions) - 1:
            self._add(max(0.0, span.seconds - span.last) / others, others)

    def _add(self, seconds: float, count: int) -> None:
        self._counts[number := _bin(seconds)] += count
        self._sums[number] += seconds * count

    def bins(self) -> list[tuple[float, float, int]]:
        """Return each bin's bounds in seconds, and its count, with no gaps."""
        numbers = range(min(self._counts), max(self._counts) + 1) if self._counts else ()
        return [(_bound(n), _bound(n + 1), self._counts[n]) for n in numbers]

    def median(self) -> float | None:
        """Return the mean of the bin that holds the median."""
        left = self._counts.total() / 2
        for number in sorted(self._counts):
            if (left := left - self._counts[number]) <= 0:
                return self._sums[number] / self._counts[number]
        return None


class Timings:
    """About 50 bytes for each span, so ten million slow items fit, and quick ones cost nothing."""

    def __init__(self) -> None:
        self._stages: dict[str, int] = {}
        self._workers: dict[str, int] = {}
        #: For each span: its stage, worker and whether it failed; its first position, or -1 if
        #: they are listed, and its length; its start, its seconds, and its last unit's.
        self._labels, self._places, self._times = array("i"), array("q"), array("d")
        self._listed = array("q")

    def add(self, stage: str, worker: str, span: Span) -> None:
        positions, count = span.positions, len(span.positions)
        self._labels.extend((_code(self._stages, stage), _code(self._workers, worker), span.failed))
        in_a_row = isinstance(positions, range) or count == 1
        self._places.extend((positions[0] if in_a_row else -1, count))
        self._times.extend((span.started, span.seconds, span.last))
        if not in_a_row:
            self._listed.extend(positions)

    def frame(self, worker_names: dict[str, str]) -> Any:
        import numpy as np
        import pandas as pd

        first, counts = np.array(self._places).reshape(-1, 2).T
        stage, worker, failed = np.array(self._labels).reshape(-1, 3).repeat(counts, 0).T
        started, seconds, last = np.array(self._times).reshape(-1, 3).T
        each = (np.maximum(seconds - last, 0) / np.maximum(counts - 1, 1)).repeat(counts)
        ends = np.cumsum(counts)
        offsets = np.arange(counts.sum()) - (ends - counts).repeat(counts)
        index, began = first.repeat(counts) + offsets, started.repeat(counts) + offsets * each
        index[(first < 0).repeat(counts)] = self._listed
        each[ends - 1] = last
        workers = np.array([worker_names.get(name, name) for name in self._workers], object)
        columns = {
            "stage": pd.Categorical.from_codes(stage, list(self._stages)),
            "index": index,
            "worker": pd.Categorical(workers).take(worker),
            "started": pd.to_datetime((began * 1e6).astype("int64"), unit="us", utc=True),
            "seconds": each,
            "failed": failed.astype(bool),
        }
        return pd.DataFrame(columns).sort_values(["stage", "index", "started"], ignore_index=True)


def _code(codes: dict[str, int], name: str) -> int:
    return codes.setdefault(name, len(codes))


def _bin(seconds: float) -> int:
    return math.floor(math.log10(max(seconds, _QUICKEST)) * _BINS_A_DECADE)


def _bound(number: float) -> float:
    return float(f"{10 ** (number / _BINS_A_DECADE):.3g}")
