"""A step's `resources` and `max_concurrent`, with stand-ins for the GPUs."""

import os
import time
from itertools import accumulate

import dask
import pytest

import shoal
from tests.support import dask_cluster, wait_until


def span(_):
    start = time.monotonic()
    time.sleep(0.04)
    return start, time.monotonic()


def with_span(earlier):
    return earlier, span(None)


def seen(*_):
    return os.environ["CUDA_VISIBLE_DEVICES"], os.environ["OMP_NUM_THREADS"], span(None)


def most_at_once(spans):
    changes = sorted(pair for start, end in spans for pair in ((start, 1), (end, -1)))
    return max(accumulate(change for _, change in changes))


def meet(item, calls, others):
    """Return only once so many calls have started, which they can only do side by side."""
    calls.note(item)
    wait_until(lambda: len(calls.all()) >= others, 20)
    return span(None)


def computed(job, how):
    return job.compute() if how == "shoal" else dask.compute(job)[0]


@pytest.fixture(autouse=True)
def gpu_ids(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "a,b")


@pytest.mark.parametrize("how", ["shoal", "dask"])
def test_a_step_keeps_to_its_limit_and_others_do_not_share_it(scheduler, how):
    job = shoal.map(span, range(8), max_concurrent=1).map(with_span, max_concurrent=1)
    assert [most_at_once(spans) for spans in zip(*computed(job, how), strict=True)] == [1, 1]


@pytest.mark.parametrize("how", ["shoal", "dask"])
@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({"max_concurrent": 3}, 3),
        ({"resources": {"memory": "400MB"}}, 2),
        ({"resources": {"cores": 2}}, 2),
        ({"resources": {"gpus": 1}}, 2),
    ],
)
def test_as_many_run_as_fit_and_no_more(calls, how, options, most):
    job = shoal.map(meet, range(8), shared={"calls": calls, "others": most}, **options)
    with dask.config.set(num_workers=4), shoal.connect("processes", memory_limit="1GB"):
        assert most_at_once(computed(job, how)) == most


def test_two_steps_and_two_runs_share_the_memory():
    def job():
        needs = {"resources": {"memory": "600MB"}}
        return shoal.map(span, range(4), **needs).saved().map(with_span, **needs)

    with shoal.connect("processes", workers=3, memory_limit="1GB"):
        runs = [job().submit(), job().submit()]
        assert most_at_once([x for run in runs for pair in run.result() for x in pair]) == 1


def test_limited_steps_work_side_by_side(isolating, calls):
    def first(item):
        wait_until(lambda: item < 3 or calls.all(), 20)
        return item

    job = shoal.map(first, range(4), max_concurrent=1).map(calls.note, max_concurrent=1)
    assert job.compute() == [1] * 4


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("processes", {}),
        ("processes", {"gpus": 1}),
        pytest.param("local", {}, marks=pytest.mark.slow),
        pytest.param("local", {"gpus": 1}, marks=pytest.mark.slow),
    ],
)
def test_cpu_steps_feed_a_gpu_step_while_it_works(calls, target, options):
    def read(item):
        wait_until(lambda: item < 5 or "embedding" in calls.all(), 20)
        calls.note(item)
        return seen()[:2]

    def embed(before):
        calls.note("embedding")
        wait_until(lambda: "5" in calls.all(), 20)
        return before, seen()

    job = shoal.map(read, range(6)).map(embed, resources={"gpus": 1, "cores": 1})
    with dask.config.set(num_workers=4), shoal.connect(target, quiet=True, **options):
        before, after = zip(*job.compute(), strict=True)
        assert shoal.has_gpus() == bool(options)
    assert set(before) == {("", "1")}
    for gpu in (used := {gpu for gpu, _, _ in after}):
        assert most_at_once([own for name, _, own in after if name == gpu]) == 1
    assert used <= ({"a"} if options else {"a", "b"})


def test_a_call_has_all_the_cores_and_gpus_that_it_asks_for():
    job = shoal.map(seen, range(2), resources={"cores": 3, "gpus": 2}, releases_gil=True)
    with shoal.connect("processes", workers=3):
        assert [found[:2] for found in job.compute()] == [("a,b", "3")] * 2


def test_threads_take_turns_on_the_gpus_since_they_see_them_all():
    with shoal.connect("threads", workers=3):
        assert most_at_once(shoal.map(span, range(6), resources={"gpus": 1}).compute()) == 1


def test_a_step_of_several_cores_leaves_no_thread_for_others():
    job = shoal.map(span, range(10)).map(with_span, resources={"cores": 2})
    with dask.config.set(num_workers=2), shoal.connect("threads"):
        narrow, wide = zip(*job.compute(), strict=True)
    assert most_at_once([*narrow, *wide, *wide]) == 2


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        ({"memory": "900TB"}, "needs 818.55 TiB, but no worker has more than"),
        ({"cores": 5000}, "needs 5000 cores, but no worker has more than"),
        ({"gpus": 3}, "needs 3 GPUs, but no worker has"),
    ],
)
def test_a_demand_that_no_worker_can_meet_is_refused_before_the_work(
    scheduler, calls, resources, words
):
    job = shoal.map(calls.note, range(3)).map(str, resources=resources, name="large")
    with pytest.raises(shoal.InputError, match=f"'str' {words}|'large' {words}"):
        job.compute()
    assert not calls.all()
    with pytest.raises(shoal.InputError, match=words):
        dask.compute(job)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"resources": {"GPU": 1}}, "cores"),
        ({"resources": {"memory": 30}}, "such as"),
        ({"resources": {"memory": "lots"}}, "such as"),
        ({"resources": {"cores": 0.5}}, "cores"),
        ({"max_concurrent": 0}, "max_concurrent"),
    ],
)
def test_bad_demands_are_refused(options, words):
    with pytest.raises(shoal.InputError, match=words):
        shoal.map(str, [1], **options)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["shoal", "dask"])
def test_a_gpu_step_goes_to_the_worker_that_declares_one(how):
    with dask_cluster(workers=2) as client, shoal.connect(client, quiet=True):
        chosen = min(client.nthreads())

        async def declare(dask_worker):
            await dask_worker.set_resources(GPU=1)
            return os.getpid()

        job = shoal.map(lambda _: (os.getppid(), seen()[0]), range(6), resources={"gpus": 1})
        assert not shoal.has_gpus()
        pid = client.run(declare, workers=[chosen])[chosen]
        assert shoal.has_gpus()
        assert set(computed(job, how)) == {(pid, "a")}


def test_a_change_of_resources_does_not_make_a_checkpoint_stale(tmp_path, calls):
    for options in ({}, {"max_concurrent": 1, "resources": {"memory": "10MB"}}):
        shoal.map(calls.note, range(3), **options).compute(checkpoint=tmp_path / "run")
    assert calls.take() == ["0", "1", "2"]
