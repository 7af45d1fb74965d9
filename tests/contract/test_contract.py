"""The promises that every workload keeps."""

import itertools
import pickle
from array import array
from contextlib import closing
from types import SimpleNamespace

import dask
import pytest

import shoal
from shoal.pipeline.checkpoint.index import REPLACED, Checkpoint
from shoal.pipeline.digest.digester import Digester
from shoal.pipeline.driver.chunk_size import ChunkSizer
from shoal.pipeline.worker.run_units import Runner
from tests.contract.cases import all_cases
from tests.support import assert_identical, dask_cluster, die_in_the_next_chunk, worker_pids


@pytest.fixture(scope="module", params=all_cases(), ids=lambda case: case.name)
def workload(request):
    case = request.param
    inputs = case.inputs()
    job = case.build(**inputs)
    reference = job.compute(scheduler="sync")

    def check_same(result):
        assert_identical(case.essence(result), case.essence(reference))

    return SimpleNamespace(
        case=case, inputs=inputs, job=job, reference=reference, check_same=check_same
    )


def test_agrees_with_its_oracle(workload):
    workload.case.check(workload.reference, **workload.inputs)


@pytest.mark.parametrize(("target", "workers"), [("threads", 1), ("threads", 5), ("processes", 2)])
def test_is_the_same_on_any_local_scheduler(workload, target, workers):
    with shoal.connect(target, workers=workers):
        workload.check_same(workload.case.build(**workload.inputs).compute())


def test_is_the_same_in_child_processes(workload):
    workload.check_same(workload.job.compute(timeout=200))


def test_is_the_same_on_a_cluster_of_worker_processes(workload, cluster):
    workload.check_same(workload.job.compute(scheduler=cluster))


def test_is_the_same_as_a_plain_dask_graph(workload, cluster):
    workload.check_same(dask.compute(workload.job)[0])
    workload.check_same(cluster.compute(workload.job).result())


@pytest.mark.parametrize("units", [1, 3, 1000])
def test_is_the_same_for_any_chunking(workload, monkeypatch, units):
    monkeypatch.setattr(ChunkSizer, "most_units", lambda self: units)
    monkeypatch.setattr(ChunkSizer, "most_cost", lambda *arguments: float("inf"))
    workload.check_same(workload.job.compute(scheduler="threads"))


@pytest.fixture(scope="module")
def expendable_cluster():
    from distributed.utils import get_mp_context

    # Each case kills a worker. A fork that has the libraries loaded replaces it at little cost.
    forking = {"distributed.worker.multiprocessing-method": "forkserver"}
    with dask.config.set(forking):
        get_mp_context().set_forkserver_preload(["tests.contract.preloaded"])
    with dask_cluster(workers=2, **forking) as client:
        yield client


@pytest.mark.slow
def test_is_the_same_after_a_killed_worker(workload, expendable_cluster, tmp_path):
    client = expendable_cluster
    client.wait_for_workers(2, timeout=100)
    before = worker_pids(client)
    client.run(die_in_the_next_chunk, tmp_path / "died")
    workload.check_same(workload.job.compute(scheduler=client))
    client.wait_for_workers(2, timeout=100)
    assert (tmp_path / "died").exists()
    assert set(before) != set(worker_pids(client))


def lose_every_third_result(folder):
    lost, count = 0, itertools.count(1)
    with closing(Checkpoint(folder, drive=True)) as checkpoint:
        for version in checkpoint.versions():
            for row, positions, _, _ in checkpoint.keys_of(version):
                offsets = [n for n in range(len(array("q", positions))) if not next(count) % 3]
                lost += len(offsets)
                checkpoint.save(version, [], {row: dict.fromkeys(offsets, REPLACED)})
    return lost


def test_is_the_same_after_a_resume(workload, tmp_path):
    workload.job.compute(checkpoint=tmp_path)
    lost = lose_every_third_result(tmp_path)
    run = workload.case.build(**workload.case.inputs()).submit(
        checkpoint=tmp_path, scheduler="sync"
    )
    workload.check_same(run.result())
    assert run.progress.done - run.progress.resumed - workload.case.unsaved == lost >= 2


def test_a_task_may_run_twice_and_inputs_never_change(workload, monkeypatch):
    real = Runner.run

    def twice(self, order, items, marker, emit):
        real(self, order, items, marker, lambda part: None)
        real(self, order, items, marker, emit)

    monkeypatch.setattr(Runner, "run", twice)
    inputs = workload.case.inputs()
    before = Digester().digest(pickle.loads(pickle.dumps(inputs)))
    workload.check_same(workload.case.build(**inputs).compute(scheduler="threads"))
    assert Digester().digest(pickle.loads(pickle.dumps(inputs))) == before


def test_building_and_planning_compute_nothing(workload, monkeypatch):
    def refuse(*arguments, **options):
        raise AssertionError("work was started")

    monkeypatch.setattr(shoal.Run, "__init__", refuse)
    with dask.config.set(scheduler=refuse):
        job = workload.case.build(**workload.inputs)
        assert job.plan().stages and job.to_delayed() is not None


def test_bad_input_is_refused_before_the_work(workload):
    for changes, message in workload.case.bad_inputs():
        with pytest.raises(shoal.InputError, match=message):
            workload.case.build(**{**workload.inputs, **changes})
