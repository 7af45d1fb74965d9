"""Walks, stores, objects and graphs that the first release saved resume with nothing done twice."""

import copyreg
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import shoal
from shoal.pipeline.checkpoint.migrate import Format1Digester
from shoal.pipeline.digest.frozen import FrozenDigester
from shoal.tasks import graphs
from tests.promises import saved_jobs
from tests.promises.checkpoints import skip_unless_it_can_resume, unpack_to_read
from tests.promises.saved_jobs import calls
from tests.support import assert_identical


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    skip_unless_it_can_resume(unpack_to_read("saved jobs", tmp_path))
    monkeypatch.chdir(tmp_path)
    calls.made.clear()


@pytest.mark.filterwarnings("error:Result .* cannot be read")
def test_every_saved_result_is_read():
    for database in Path().glob("*/checkpoint.sqlite"):
        with closing(sqlite3.connect(database)) as opened:
            (count,) = opened.execute("SELECT count(*) FROM results").fetchone()
        assert len(list(shoal.read_checkpoint(database.parent))) == count > 0


def resumed(job, folder):
    """Return a job's result, all of which must have come from the checkpoint."""
    run = job.submit(checkpoint=folder, scheduler="sync")
    result = run.result()
    assert run.progress.resumed == run.progress.done > 0 and not calls.made
    return result


@pytest.mark.parametrize("name", ["walks", "struc2vec_walks", "stored_objects"])
def test_a_job_gives_what_it_would_now(name):
    job = getattr(saved_jobs, name)
    assert_identical(resumed(job(), name), job().compute(scheduler="sync"))


def test_an_unfinished_transform_does_only_its_missing_block():
    dataset = saved_jobs.transform().compute(checkpoint="transform", scheduler="sync")
    assert calls.made == [4, 5]
    fresh = saved_jobs.transform("fresh.zarr").compute(scheduler="sync")
    np.testing.assert_array_equal(dataset["tile"], fresh["tile"], strict=True)


def test_a_job_inside_a_dask_graph():
    run = shoal.submit(saved_jobs.job_in_a_graph(), checkpoint="job_in_a_graph", scheduler="sync")
    assert (run.result(), calls.made) == (12, [])


def test_results_that_are_our_own_objects_come_back_whole():
    names = saved_jobs.OWN_OBJECTS.split()
    old = dict(zip(names, resumed(saved_jobs.own_objects(), "own_objects"), strict=True))
    new = {name: saved_jobs.own_object(name) for name in names}
    assert list(map(type, old.values())) == list(map(type, new.values()))
    assert type(old["failure"].error) is shoal.InputError and str(old["failure"].error) == "no"
    for name in ("tensor", "comparison", "rule", "transcript"):
        assert old[name] == new[name]
    for name, use in {
        "subset": list,
        "graph": lambda graph: graph.nodes,
        "model": lambda model: model.recommend().items,
        "interactions": lambda table: table.values,
        "linkage": lambda found: (found.clusters, found.pairs.round(12), found.model.u),
    }.items():
        assert_identical(use(old[name]), use(new[name]))
    assert old["linkage"].model.weights["m"].round(4).tolist() == [0.9572, 0.0407, 0.0007, 0.0015]


def test_an_exception_is_known_as_it_was_before_anything_looked_at_it(monkeypatch):
    monkeypatch.delitem(copyreg.dispatch_table, ValueError, raising=False)  # distributed adds it.
    error = ValueError("x")
    untouched = FrozenDigester().digest(error)
    assert vars(error) == {} and FrozenDigester().digest(error) != untouched
    assert Format1Digester().digest(error) == untouched


def test_a_graph_with_repeated_edges_is_known_by_their_sums():
    repeated, summed = graphs.Graph([(0, 1, 2.0), (1, 0, 3.0)]), graphs.Graph([(0, 1, 5.0)])
    assert Format1Digester().digest(repeated) == FrozenDigester().digest(summed)
