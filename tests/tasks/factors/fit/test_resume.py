"""A fit's checkpoint, and what a fit sends to a cluster."""

import errno
import os
import signal
import subprocess
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

import shoal
from shoal._garbage import collector_paused
from shoal.pipeline.checkpoint import loop_states
from shoal.pipeline.serialize.shared_memory import SharedMemory
from shoal.tasks.factors import ALS
from shoal.tasks.factors.fit import resume
from tests.support import ROOT
from tests.tasks.factors import oracle
from tests.tasks.factors.fit.test_from_parts import plays

CONFIDENCE = oracle.random_confidence(1000, 300, 0.3)
FEATURES = {"item_features": np.random.default_rng(0).normal(size=(300, 3))}


class Stop(Exception):
    pass


@pytest.fixture
def saves(monkeypatch):
    """The half-steps that were saved. The fit ends after the one that is in `saves.last`."""

    class Saves(list):
        last = None

    def note(half_steps):
        done.append(half_steps)
        if half_steps == done.last:
            raise Stop

    def save(self, state):
        return real(self, state).then(lambda _: note(state.half_steps))

    real, done = resume.Resumption.save, Saves()
    monkeypatch.setattr(resume.Resumption, "save", save)
    return done


@pytest.fixture
def in_segments(monkeypatch):
    monkeypatch.setattr(loop_states, "FILE_BYTES", 1000)


def assert_same(found, expected):
    for name in ("user_factors_", "item_factors_", "losses_"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


@pytest.mark.parametrize("last", [1, 2, 3, 6])
def test_a_stopped_fit_repeats_no_half_step_and_ends_the_same(tmp_path, saves, last):
    settings = {"solver": "exact", "tolerance": 1e-9} if last == 2 else {}

    def fit(**options):
        return ALS(5, iterations=3, **settings).fit(CONFIDENCE, **FEATURES, **options)

    saves.last = last
    with pytest.raises(Stop):
        fit(checkpoint=tmp_path)
    assert_same(fit(checkpoint=tmp_path), fit())
    assert saves == [1, 2, 3, 4, 5, 6]


@pytest.mark.slow
def test_a_fit_from_parts_that_is_killed_as_it_writes_resumes_on_a_cluster(
    tmp_path, saves, cluster
):
    (table := plays()).to_parquet(path := tmp_path / "plays", row_group_size=20_000)
    script = """
import os, signal, sys
from shoal import read_table
from shoal.tasks.factors import ALS
from shoal.pipeline.checkpoint.index import Checkpoint
writes = iter([Checkpoint.save] * 3 + [lambda *_: os.kill(os.getpid(), signal.SIGKILL)])
Checkpoint.save = lambda *arguments: next(writes)(*arguments)
ALS(5, iterations=3).fit(read_table(sys.argv[1], batch_bytes="200kB"), checkpoint=sys.argv[2])
"""
    killed = subprocess.run([sys.executable, "-c", script, path, tmp_path / "run"], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL
    options = {"checkpoint": tmp_path / "run", "scheduler": cluster}
    resumed = ALS(5, iterations=3).fit(shoal.read_table(path), **options)
    assert saves == [4, 5, 6]
    assert_same(resumed, ALS(5, iterations=3).fit(table))


def test_the_checkpoint_does_not_grow_and_allows_more_iterations(tmp_path, saves, in_segments):
    ALS(16, iterations=2).fit(CONFIDENCE, checkpoint=tmp_path)
    longer = ALS(16, iterations=6).fit(CONFIDENCE, checkpoint=tmp_path)
    assert saves == list(range(1, 13))
    assert_same(longer, ALS(16, iterations=6).fit(CONFIDENCE))
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.segment")) // (16 * 4) in range(
        1300, 1330
    )


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"regularization": 2}, {}, "saved: regularization"),
        ({"iterations": 1}, {}, r"iterations \(it has done 2\)"),
        ({}, {"X": CONFIDENCE * 2}, "the interactions"),
        ({}, FEATURES, "item_features"),
    ],
)
def test_another_fits_checkpoint_is_refused_or_redone(tmp_path, settings, arguments, message):
    ALS(4, iterations=2).fit(CONFIDENCE, checkpoint=tmp_path)
    before = (tmp_path / "checkpoint.sqlite").read_bytes()

    def fit(**options):
        return ALS(4, **{"iterations": 2} | settings).fit(**{"X": CONFIDENCE} | arguments | options)

    with pytest.raises(shoal.CheckpointError, match=message):
        fit(checkpoint=tmp_path)
    with pytest.raises(shoal.InputError, match="retries"):
        fit(checkpoint=tmp_path, stale="redo", retries=-1)
    assert before == (tmp_path / "checkpoint.sqlite").read_bytes()
    assert_same(fit(checkpoint=tmp_path, stale="redo"), fit())


def test_stale_factors_are_kept_on_request_if_they_fit(tmp_path):
    first = ALS(4, iterations=1).fit(CONFIDENCE, checkpoint=tmp_path)
    with pytest.raises(shoal.CheckpointError, match="another number of factors"):
        ALS(20, iterations=2).fit(CONFIDENCE, checkpoint=tmp_path, stale="keep")
    kept = ALS(4, iterations=2).fit(CONFIDENCE * 2, checkpoint=tmp_path, stale="keep")
    warm = ALS(4, iterations=1).fit(CONFIDENCE * 2, warm_start=first)
    np.testing.assert_array_equal(kept.item_factors_, warm.item_factors_)


@pytest.mark.parametrize(
    "damage", [lambda path: path.write_bytes(b"PK"), lambda path: path.unlink()]
)
def test_a_damaged_checkpoint_means_starting_over(tmp_path, damage, in_segments, saves):
    whole = ALS(4, iterations=2).fit(CONFIDENCE, checkpoint=tmp_path)
    damage(next(tmp_path.rglob("*.segment")))
    assert_same(ALS(4, iterations=2).fit(CONFIDENCE, checkpoint=tmp_path), whole)
    assert saves == [1, 2, 3, 4] * 2


def test_interactions_travel_once_and_each_half_steps_factors_once(cluster, monkeypatch):
    real, sent, held, alive = SharedMemory.of, [], [], weakref.WeakSet()

    def counted(packed, token):
        sent.append(packed.nbytes)
        held.append(len(alive))
        alive.add(memory := real(packed, token))
        return memory

    monkeypatch.setattr(SharedMemory, "of", counted)
    confidence = oracle.random_confidence(5000, 4500, 0.01)
    with collector_paused():
        ALS(16, iterations=6).fit(confidence, scheduler=cluster)
    assert max(held) <= 8  # Old factors do not wait for the garbage collector.
    assert sum(size > confidence.nnz * 8 for size in sent) == 2
    assert np.count_nonzero(sent) <= 2 + 12 + 2  # The last two are the starting factors.


def test_a_fit_holds_two_copies_of_the_factors_however_long_it_runs():
    confidence = oracle.random_confidence(100_000, 20, 0.05).astype(np.float32)
    ALS(32, iterations=1).fit(confidence[:10])  # Compiles.
    tracemalloc.start()
    try:
        model = ALS(32, iterations=4).fit(confidence)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.8 * model.user_factors_.nbytes


def test_a_full_disk_stops_the_fit_and_loses_only_that_half_step(
    tmp_path, saves, monkeypatch, in_segments
):
    def fsync(file):
        if len(saves) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(shoal.CheckpointError, match="its disk is full"):
            ALS(5, iterations=3).fit(CONFIDENCE, checkpoint=tmp_path)
    resumed = ALS(5, iterations=3).fit(CONFIDENCE, checkpoint=tmp_path)
    assert saves == [1, 2, 3, 4, 5, 6]
    assert_same(resumed, ALS(5, iterations=3).fit(CONFIDENCE))


def test_a_fit_from_another_generator_is_refused(tmp_path):
    def fit(seed):
        model = ALS(2, iterations=1, random_state=np.random.default_rng(seed))
        return model.fit(CONFIDENCE, checkpoint=tmp_path, scheduler="sync")

    assert_same(fit(0), fit(0))
    with pytest.raises(shoal.CheckpointError, match="random_state"):
        fit(1)
