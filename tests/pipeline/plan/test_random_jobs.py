"""Random graphs of jobs give what plain loops give, however they are fused, cut, run or resumed."""

import functools
import operator
import random
from typing import Any, NamedTuple

import dask
import numpy as np
import pytest

import shoal
from shoal.pipeline import Incidental

log = Incidental(calls=[])


def mix(*numbers, label, offset=0, extra=0, rng=None):
    log.calls.append(label)
    offset = sum(offset) if isinstance(offset, list) else offset
    draw = int(rng.integers(1000)) if rng else 0
    return (sum(n * x for n, x in enumerate(numbers, 2)) + label + offset + extra + draw) % 1009


def mix_rows(rows, **keywords):
    return [x + mix(len(rows), **keywords) for x in rows[:1]] + rows[1:]


def two_more():
    return {"extra": 2}


def mapped_again(values, label):
    return shoal.map(functools.partial(mix, label=label), values, name="again")


class Built(NamedTuple):
    job: shoal.Job
    #: "items", "batches", "whole" (a list that has no units) or "number".
    kind: str
    #: A list of batches for "batches", and otherwise the result.
    units: Any

    @property
    def value(self):
        return [x for rows in self.units for x in rows] if self.kind == "batches" else self.units


class Builder:
    """Builds each job beside its plain loop. The loops' calls are logged too, once each."""

    def __init__(self, seed):
        self.random, self.built = random.Random(seed), []
        self.verbs = [self.step] * 4 + [self.map] * 3
        self.verbs += [self.source, self.batches, self.saving, self.reduce, self.then]

    def build(self):
        self.built.append(self.source())
        for _ in range(self.random.randint(3, 8)):
            self.built.append(self.random.choice(self.verbs)())
        read = {node for x in self.built for node in x.job._node.upstream()}
        return [x for x in self.built if x.job._node not in read or self.random.random() < 0.2]

    def pick(self, *kinds):
        fitting = [x for x in self.built if x.kind in kinds]
        return self.random.choice([*fitting, fitting[-1]])

    def call(self, function, units):
        """Return a function, random keywords for a map of it, and what that gives for `units`."""
        choose, fn = self.random.choice, functools.partial(function, label=len(self.built))
        options = {"name": choose([None, None, "same", f"step {len(self.built)}"])}
        options |= choose([{}, {}, {}, {"cost": lambda *_: 1}, {"releases_gil": True}])
        given = {}
        if choose([True, False]):
            other = choose([None, *self.built])
            options["shared"] = {"offset": other.job if other else 7}
            given["offset"] = other.value if other else 7
        if choose([True, False, False]):
            options["setup"], given["extra"] = two_more, 2
        seed = options["seed"] = choose([None, 3])
        results = []
        for position, unit in enumerate(units):
            if seed:
                given["rng"] = np.random.default_rng(
                    np.random.SeedSequence(seed, spawn_key=(position,))
                )
            results.append(fn(*unit, **given))
        return fn, options, results

    def source(self):
        items = [self.random.randrange(4) for _ in range(self.random.choice([0, 1, 4, 5, 5]))]
        fn, options, results = self.call(mix, zip(items))
        given = self.random.choice([list, iter])(items)
        return Built(shoal.map(fn, given, **options), "items", results)

    def step(self):
        earlier = self.pick("items", "batches", "whole")
        is_batched = earlier.kind == "batches"
        fn, options, results = self.call(mix_rows if is_batched else mix, zip(earlier.units))
        return Built(earlier.job.map(fn, **options), "batches" if is_batched else "items", results)

    def map(self):
        zipped = [self.pick("items", "batches", "whole") for _ in range(self.random.randint(1, 2))]
        own = self.random.choice([[], [], [range(3)]])
        units = zip(*(x.value for x in zipped), *own, strict=False)
        fn, options, results = self.call(mix, units)
        return Built(shoal.map(fn, *(x.job for x in zipped), *own, **options), "items", results)

    def batches(self):
        earlier = self.pick("items", "batches", "whole")
        rows = earlier.value
        cut = [rows[n : n + 2] for n in range(0, len(rows) or 1, 2)]
        fn, options, results = self.call(mix_rows, zip(cut))
        data = self.random.choice([earlier.job, rows])
        return Built(shoal.map_batches(fn, data, batch_size=2, **options), "batches", results)

    def saving(self):
        earlier = self.pick("items", "batches")
        return earlier._replace(job=earlier.job.saved())

    def reduce(self):
        earlier = self.pick("items", "batches", "whole")
        if earlier.kind == "batches":
            return Built(earlier.job.reduce(operator.add), "whole", earlier.value)
        return Built(earlier.job.reduce(operator.add, 1), "number", 1 + sum(earlier.value))

    def then(self):
        earlier, label = self.pick("items", "batches", "whole"), len(self.built)
        if self.random.random() < 0.5:
            return Built(earlier.job.then(sorted), "whole", sorted(earlier.value))
        job = earlier.job.then(functools.partial(mapped_again, label=label))
        return Built(job, "whole", [mix(x, label=label) for x in earlier.value])


def taken():
    calls, log.calls = sorted(log.calls), []
    return calls


def check(seed, folder):
    def run(compute, backwards=False, **options):
        taken()
        built = Builder(seed).build()[:: -1 if backwards else 1]
        once = taken()
        assert compute(*(x.job for x in built), **options) == tuple(x.value for x in built)
        return once, taken()

    for options in (
        {"scheduler": "sync"},
        {"scheduler": "threads", "errors": "collect", "store": folder / "store"},
        {"scheduler": "sync", "checkpoint": folder},
    ):
        once, calls = run(shoal.compute, **options)
        assert calls == once
    assert run(shoal.compute, backwards=True, scheduler="sync", checkpoint=folder)[1] == []
    run(dask.compute, scheduler="sync")


@pytest.mark.parametrize("seed", range(20))
def test_a_random_graph_gives_what_loops_give_and_runs_each_step_once(seed, tmp_path):
    check(seed, tmp_path)
