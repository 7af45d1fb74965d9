"""A workload's own figures: totals with their rates, and series that thin out as they grow."""

import math
from typing import Any

from shoal.pipeline.monitor.words import clip
from shoal.pipeline.worker.metrics import UserMetrics

_MOST_FIGURES = 12
_MOST_POINTS = 200


class _Series:
    def __init__(self) -> None:
        self.points: list[tuple[int, float]] = []
        self.length, self.stride = 0, 1
        self.latest: float | None = None

    def add(self, value: float) -> None:
        self.latest = value if math.isfinite(value) else None
        if self.latest is not None and self.length % self.stride == 0:
            self.points.append((self.length + 1, value))
        self.length += 1
        if len(self.points) > _MOST_POINTS:
            self.points, self.stride = self.points[::2], 2 * self.stride


class MetricHistory:
    def __init__(self) -> None:
        self._series: dict[str, _Series] = {}
        self._totals: dict[str, float] = {}

    def add(self, figures: UserMetrics) -> None:
        for name, value in figures.values:
            if name in self._series or len(self._series) < _MOST_FIGURES:
                self._series.setdefault(name, _Series()).add(value)
        for name, amount in figures.counts.items():
            if name in self._totals or len(self._totals) < _MOST_FIGURES:
                self._totals[name] = self._totals.get(name, 0) + amount

    def view(self, seconds: float) -> list[dict[str, Any]]:
        series = [
            {"name": clip(name, 80), "value": x.latest, "points": list(x.points)}
            for name, x in self._series.items()
        ]
        totals = [
            {"name": clip(name, 80), "value": total, "rate": total / max(seconds, 1e-3)}
            for name, total in self._totals.items()
        ]
        return [*series, *totals]
