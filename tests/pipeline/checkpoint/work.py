"""Small jobs that count their calls, and a checkpoint to run them in."""

from collections import Counter
from pathlib import Path

import shoal
from shoal.pipeline import Incidental

log = Incidental(calls=[])


def add(x, k=0):
    log.calls.append("add")
    return x + k


def halve(x):
    log.calls.append("halve")
    return x // 2


def show(x):
    log.calls.append("show")
    return f"<{x}>"


def added(k, items=range(3), **options):
    return shoal.map(add, items, shared={"k": k}, **options)


class Folder:
    def __init__(self, path):
        self.path = Path(path)

    def run(self, *jobs, **options):
        """Return the result, and how often each function was called."""
        log.calls.clear()
        results = shoal.compute(*jobs, checkpoint=self.path, scheduler="sync", **options)
        return results[0] if len(jobs) == 1 else results, dict(Counter(log.calls))

    def plan(self, job):
        """Return each stage's saved count and its notes. A plan may change no file."""
        before = self.files()
        stages = job.plan(checkpoint=self.path).stages
        assert self.files() == before
        return [stage.saved for stage in stages], [" ".join(stage.notes) for stage in stages]

    def read(self):
        return [(x.stage, x.index, x.value) for x in shoal.read_checkpoint(self.path)]

    def files(self):
        return {x: x.read_bytes() for x in self.path.rglob("*") if x.is_file()}
