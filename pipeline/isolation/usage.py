"""The processor time and memory of child processes, which Dask's own figures leave out."""

import time
from collections.abc import Iterable
from contextlib import suppress

from shoal.pipeline.isolation.process_tree import descendants


class Meter:
    def __init__(self) -> None:
        self._seconds: dict[int, float] = {}
        self._read_at = time.time()

    def read(self, children: Iterable[int], own: int | None = None) -> tuple[float, int]:
        """Return the cores in use since the last reading, and the bytes held now.

        Children count with all that they started, and without the inputs that they map.
        """
        import psutil

        seconds, used, memory, now = {}, 0.0, 0, time.time()
        children = list(children)
        for pid in [*children, *dict(descendants(children)), *filter(None, [own])]:
            with suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
                held, seconds[pid] = process.memory_info(), sum(process.cpu_times()[:2])
                memory += held.rss - (0 if pid == own else getattr(held, "shared", 0))
                is_new = process.create_time() > self._read_at - 1
                used += seconds[pid] - self._seconds.get(pid, 0 if is_new else seconds[pid])
        cores = max(used, 0) / max(now - self._read_at, 0.1)
        self._seconds, self._read_at = seconds, now
        return cores, memory
