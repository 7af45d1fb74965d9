"""One folder holds many stages, and many versions of each."""

import operator
import os
from pathlib import Path

import dask
import pytest

import shoal
from tests.pipeline.checkpoint.work import add, added, halve, log, show


@pytest.mark.parametrize("is_named", [True, False])
def test_variants_are_found_in_any_order(saved_in, is_named):
    def run(*ks):
        results, calls = saved_in.run(*(added(k, name=f"k{k}" * is_named) for k in ks))
        assert results == tuple([k, k + 1, k + 2] for k in ks)
        return calls.get("add", 0)

    assert [run(1, 2, 3), run(0, 3, 1, 2), run(2, 0), run(3, 2, 1, 0)] == [9, 3, 0, 0]


def test_jobs_and_graphs_take_turns_in_one_folder(saved_in):
    jobs = added(1), shoal.map(halve, [4]), dask.delayed(add)(1, 2), dask.delayed(show)(1)
    first = [saved_in.run(job) for job in jobs]
    assert all(calls for _, calls in first)
    assert [saved_in.run(job) for job in jobs] == [(result, {}) for result, _ in first]
    assert len(saved_in.read()) == 3 + 1 + 1 + 1


def test_going_back_after_redo_runs_nothing_and_only_the_current_version_is_read(saved_in):
    saved_in.run(added(0, [1]))
    assert saved_in.run(added(5, [1]), stale="redo") == ([6], {"add": 1})
    assert saved_in.read() == [("add", 0, 6)]
    assert saved_in.run(added(0, [1])) == ([1], {})
    assert saved_in.read() == [("add", 0, 1)]


def test_keep_takes_the_current_version_and_leaves_the_old_one(saved_in):
    saved_in.run(added(0, [1]))
    saved_in.run(added(10, [1]), stale="redo")
    assert saved_in.run(added(20, [1, 2]), stale="keep") == ([11, 22], {"add": 1})
    assert saved_in.run(added(20, [1, 2])) == ([11, 22], {})
    assert saved_in.run(added(0, [1, 2])) == ([1, 2], {"add": 1})


def test_an_edit_stops_where_the_outputs_are_the_same(saved_in):
    def job(k):
        halves = added(k, [0, 3]).saved().map(halve).saved()
        return halves.map(show), added(halves.reduce(min), [1], name="last")

    saved_in.run(*job(0))
    results, calls = saved_in.run(*job(1), stale="redo")
    assert (results, calls) == ((["<0>", "<2>"], [1]), {"add": 2, "halve": 2, "show": 1})


def test_saved_spares_the_steps_above_an_edit_and_unsaved_leaves_nothing(saved_in):
    first = shoal.map(halve, [4]).saved()
    saved_in.run(first.map(add, shared={"k": 1}))
    assert saved_in.run(first.map(add, shared={"k": 2}), stale="redo") == ([4], {"add": 1})
    for job in (shoal.map(show, [1]), shoal.map(show, [1]).saved()):
        for _ in range(2):
            assert saved_in.run(job.reduce(max).unsaved()) == ("<1>", {"show": 1})


def test_a_saved_stage_follows_an_unsaved_one(saved_in):
    job = shoal.map(show, shoal.map(halve, [4]).unsaved())
    saved_in.run(job)
    assert saved_in.run(job) == (["<2>"], {"halve": 1})


def test_a_reader_that_is_added_later_repeats_nothing(saved_in):
    saved_in.run(added(1))
    job = shoal.map(show, added(1))
    assert [saved_in.run(job)[1], saved_in.run(job)[1]] == [{"show": 3}, {}]


def test_equal_results_each_keep_their_own_reader(saved_in):
    def job(count):
        return shoal.map(lambda _: os.urandom(8), shoal.map(abs, [0] * count))

    (two, _), (three, _) = saved_in.run(job(2)), saved_in.run(job(3))
    assert three[:2] == two and len(set(three)) == 3


def test_iterations_resume_and_go_on(saved_in):
    def iterate(total, rounds):
        job = added(total).reduce(operator.add)
        return job.then(lambda total: iterate(total, rounds - 1)) if rounds > 1 else job

    assert saved_in.run(iterate(0, 2)) == (12, {"add": 6})
    assert saved_in.run(iterate(0, 4)) == (120, {"add": 6})
    assert saved_in.run(iterate(0, 3)) == (39, {})
    assert saved_in.run(iterate(0, 4)) == (120, {})
    with pytest.raises(shoal.CheckpointError, match="shared input `k`"):
        saved_in.run(iterate(1, 4))


def test_inputs_of_one_name_hide_none_of_each_other(saved_in):
    def run(first=0, second=0, whole=0):
        job = added(0, inputs={"v": first}).map(halve, inputs={"v": second})
        return saved_in.run(job, inputs={"v": whole})

    run()
    for changed in ("first", "second", "whole"):
        with pytest.raises(shoal.CheckpointError, match="the input `v"):
            run(**{changed: 1})


def write(number, k=0):
    log.calls.append("write")
    Path(f"{number % 10}.txt").write_text("x" * (number + k))
    return f"{number % 10}.txt"


def size(path):
    log.calls.append("size")
    return os.stat(path).st_size


def test_a_file_that_a_result_names_is_followed(saved_in):
    job = shoal.map(size, shoal.map(write, [1, 2]))
    saved_in.run(job)
    Path("2.txt").write_text("edited")
    assert saved_in.run(job) == ([1, 6], {"size": 1})


@pytest.mark.parametrize(
    "written",
    [
        lambda k: shoal.map(write, [1], shared={"k": k}),
        lambda k: shoal.map(write, [1], shared={"k": k}, name=f"k{k}"),
        lambda k: shoal.map(write, added(k, [1])),
    ],
    ids=["an old version", "another name", "another item"],
)
def test_going_back_writes_again_what_has_been_overwritten(saved_in, written):
    for k in (0, 10, 0, 10):
        job = shoal.map(size, written(k))
        assert saved_in.run(job, stale="redo")[0] == [1 + k]
        assert saved_in.run(job) == ([1 + k], {})


WORK = """
import shoal
from {} import Model
def make(n): return Model()
def use(model): return model.predict()
def use_all(n, models): return models[n].predict()
models = shoal.map(make, [0])
jobs = shoal.map(use, models), shoal.map(use_all, [0], shared=dict(models=models))
job = jobs[0].then(lambda a, b: a + b, jobs[1])
"""
MODEL = "class Model:\n    def predict(self): return {}"


@pytest.mark.parametrize("module", ["mine", "fitlib"])
def test_results_that_pickle_alike_are_told_apart_by_their_class(project, module):
    def release(number):
        project.write({"mine.py": MODEL.format(number)})
        project.install("fitlib", "fitlib", number, MODEL.format(number))

    project.write({"work.py": WORK.format(module)})
    release(1)
    assert [project.run(), project.run()] == [([1, 1], 0), ([1, 1], 3)]
    release(2)
    with pytest.raises(shoal.CheckpointError, match=r"Model|fitlib"):
        project.run()
    assert project.run(stale="redo") == ([2, 2], 0)
    release(1)
    assert project.run() == ([1, 1], 3)


def test_a_class_that_no_function_names_counts_downstream(project):
    unnamed = "def make(n): return __import__('pickle').loads(b'cmine\\nModel\\n)R.')"
    work = WORK.format("mine").replace("def make(n): return Model()", unnamed)
    for number in (1, 2):
        project.write({"work.py": work, "mine.py": MODEL.format(number)})
        assert project.run()[0] == [number, number]


def test_kept_results_whose_class_has_gone_are_made_again(project):
    project.write({"work.py": WORK.format("mine"), "mine.py": MODEL.format(1)})
    project.run()
    project.write({"work.py": WORK.format("other"), "other.py": MODEL.format(2), "mine.py": ""})
    assert project.run(stale="keep")[0] == [2, 2]
