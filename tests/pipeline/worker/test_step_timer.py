import operator
import time

import pytest

import shoal
from shoal.pipeline.monitor import events
from shoal.pipeline.worker import step_timer
from shoal.pipeline.worker.step_timer import StepTimer

NAP = 0.01


def same(x, rng=None):
    return x


def nap(x, rng=None):
    time.sleep(NAP)
    return x


def nap_and_drop(x):
    return nap(False)


def nap_and_fail(x):
    raise ValueError(nap(x))


def lazy_nap(x):
    yield nap(x)


def items():
    return shoal.map(same, range(4))


def records():
    return shoal.map(range, [4]).flat_map(same)


@pytest.fixture
def chunks(monkeypatch):
    """Each chunk's stage and step seconds."""
    seen, chunk_ended = [], events.chunk_ended

    def noting(stage, positions, outcome, *others):
        seen.append((stage, outcome.step_seconds))
        return chunk_ended(stage, positions, outcome, *others)

    monkeypatch.setattr(events, "chunk_ended", noting)
    return seen


@pytest.fixture
def sync():
    with shoal.connect("sync", quiet=True):
        yield


def assert_slow_step(chunks, slow, steps):
    """Look at the last stage that has several steps."""
    last = max(stage for stage, seconds in chunks if seconds)
    totals = [sum(x) for x in zip(*(x for stage, x in chunks if stage == last), strict=True)]
    assert len(totals) == steps
    assert totals[slow] >= 0.99 * 4 * NAP
    assert totals[slow] > 0.5 * sum(totals)


def test_every_scheduler_tells_which_step_is_slow(scheduler, chunks):
    assert items().map(nap).map(same).compute() == [0, 1, 2, 3]
    assert_slow_step(chunks, 1, 3)


JOBS = {
    "first": (lambda: shoal.map(nap, range(4)).map(same), 0, 2),
    "dropping": (lambda: items().filter(nap_and_drop).map(same), 1, 3),
    "seeded": (lambda: shoal.map(same, range(4), seed=1).map(nap).map(same), 1, 3),
    "mutable": (lambda: shoal.map(nap, [[n] for n in range(4)]).map(same), 0, 2),
    "reduction": (lambda: items().map(nap).reduce(operator.add), 1, 2),
    "generator": (lambda: items().flat_map(lazy_nap), 1, 2),
    "scatter": (lambda: items().map(nap).group_by(same), 1, 3),
    "records": (lambda: records().map(same).filter(nap_and_drop).map(same), 1, 3),
    "records' keys": (lambda: records().map(same).group_by(nap), 1, 2),
    "seeded records": (lambda: records().map(nap, seed=1).map(same), 0, 2),
    "records' generator": (lambda: records().map(same).flat_map(lazy_nap), 1, 2),
}


@pytest.mark.parametrize("name", JOBS)
def test_every_path_tells_which_step_is_slow(sync, chunks, name):
    job, slow, steps = JOBS[name]
    job().compute()
    assert_slow_step(chunks, slow, steps)


@pytest.mark.parametrize("source", [items, records])
def test_failed_attempts_count(sync, chunks, source):
    source().map(same).map(nap_and_fail).compute(errors="collect")
    steps = 3 if source is items else 2
    assert_slow_step(chunks, steps - 1, steps)


def test_a_stage_of_one_step_has_no_figures(sync, chunks):
    items().compute()
    assert chunks
    assert not any(seconds for _, seconds in chunks)


class Clock:
    """Time passes only in the steps: each item says how long it takes in each."""

    now, readings = 0.0, 0

    def __call__(self):
        self.readings += 1
        return self.now

    def step(self, number):
        def spend(item):
            self.now += item[number]

        return number, spend

    def time(self, items):
        timer = StepTimer(2)
        steps = timer.following([self.step(0), self.step(1)])
        for item in timer.counting(items):
            for _, fn in steps:
                fn(item)
            if sum(item) > 0.02:  # As a span would end.
                timer.pause()
        timer.close()
        return timer.seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(step_timer, "perf_counter", fake := Clock())
    return fake


QUICK = (3e-7, 1e-7)


def test_quick_items_are_sampled_and_scaled_up(clock):
    assert clock.time([QUICK] * 100_000) == pytest.approx([0.03, 0.01])
    assert clock.readings < 1_000


@pytest.mark.parametrize("place", [0, 31, 32, 162, 5_000])
def test_one_slow_item_is_neither_scaled_up_nor_charged_to_another_step(clock, place):
    first, second = clock.time([QUICK] * place + [(3e-7, 1.0)] + [QUICK] * 10_000)
    assert first == pytest.approx(3e-7 * (place + 10_001))
    assert second < 1.01


def test_items_that_become_slow_are_timed(clock):
    assert clock.time([QUICK] * 5_000 + [(0, 1.0)] * 20)[1] >= 19


def test_slow_items_that_keep_coming_among_quick_ones_are_timed(clock):
    assert clock.time(([QUICK] * 99 + [(0, 0.01)]) * 100)[1] > 0.8
