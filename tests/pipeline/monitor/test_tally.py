"""The share that is done and the time left, from events on a clock of our own."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.pipeline.monitor import events, tally
from shoal.pipeline.monitor.events import PlannedStage, StageKey, StagesPlanned, UnitsDone
from shoal.pipeline.worker.metrics import Iteration


def stage(number, total, kind="map", **facts):
    return PlannedStage(number, StageKey(f"s{number}", kind), total=total, **facts)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(tally, "time", fake := SimpleNamespace(now=0.0, monotonic=lambda: fake.now))
    return fake


def started(*stages):
    counts = tally.Tally("job")
    counts(StagesPlanned(stages))
    counts(events.StageStarted(0))
    return counts


def finish(counts, clock, seconds, units=1, weight=None):
    """Let some units that ran side by side end."""
    clock.now += seconds
    for _ in range(units):
        span = events.Span([0], 0, seconds, seconds)
        counts(events.ChunkEnded(0, 0, spans=[span]))
        counts(UnitsDone(0, 1, weight or 1))
        clock.now += 1e-4
    return counts.progress().seconds_left


def test_a_slow_start_does_not_count_towards_the_time_left(clock):
    counts = started(stage(0, 100))
    assert finish(counts, clock, 30, units=4) is None
    for wave in range(2, 25):
        assert finish(counts, clock, 1, units=4) == pytest.approx(25 - wave, rel=0.02)


def test_long_items_give_a_time_left_from_the_first(clock):
    assert finish(started(stage(0, 12)), clock, 3600, units=4) == pytest.approx(7200, rel=0.01)


def test_time_left_goes_by_cost_and_leaves_out_resumed_work(clock):
    counts = started(stage(0, 110))
    counts(UnitsDone(0, 10, resumed=True))
    finish(counts, clock, 4, weight=40)
    assert finish(counts, clock, 4, weight=40) == pytest.approx(2, rel=0.01)
    assert counts.progress().rate == pytest.approx(2 / 8, rel=0.01)


def test_a_time_left_that_cannot_be_known_is_not_given(clock):
    counts = started(stage(0, 10))
    assert [finish(counts, clock, 1) for _ in range(3)][-1] == pytest.approx(7, rel=0.01)
    clock.now += 6
    assert counts.progress().seconds_left is None

    counts = started(stage(0, 10), stage(1, None, "then", unit="", is_counted=False))
    assert [finish(counts, clock, 1) for _ in range(3)] == [None] * 3
    assert counts.progress().place == "s0 3/10 items, 0:07 left in s0"


def test_iterations_give_the_share_and_the_time_left(clock):
    counts = started(stage(0, None, "then", unit="", is_counted=False, goes_on=True))
    assert (counts.progress().share, counts.progress().total) == (None, None)
    for done, seconds in enumerate([0, 33, 1, 1]):
        clock.now += seconds
        counts(Iteration(done, 15))
    now = counts.progress()
    assert (now.place, now.share, now.seconds_left) == ("3/15 iterations", pytest.approx(0.2), 12)


@given(st.lists(st.tuples(st.sampled_from(["plan", "more", "done", "end"]), st.integers(1, 9))))
def test_the_share_never_falls_and_is_whole_only_at_the_end(steps):
    counts, left, shares = started(stage(0, 9), stage(1, 9)), {0: 9, 1: 9}, [0.0]
    for number, (step, units) in enumerate(steps, 2):
        first = min(left)
        if step == "plan":
            counts(StagesPlanned([stage(number, units)]))
            left[number] = units
        elif step == "more":
            counts(events.WorkAdded(first, units))
            left[first] += units
        elif step == "done" and left[first] >= units:
            counts(UnitsDone(first, units, units))
            left[first] -= units
        elif step == "end" and len(left) > 1:
            counts(events.StageEnded(first))
            del left[first]
        shares.append(counts.progress().share)
    assert shares == sorted(shares) and shares[-1] < 1
    counts(events.RunEnded("finished"))
    assert counts.progress().share == 1
