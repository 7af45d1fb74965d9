"""The stages of real runs, as `shoal status` gives them."""

import json
import time
from unittest.mock import Mock

import dask
import pytest

import shoal
from tests.support import wait_until


@pytest.fixture
def stages_of(cli, tmp_path):
    def run(job, **options):
        job.compute(scheduler="threads", checkpoint=tmp_path / "saved", **options)
        return json.loads(cli("status", tmp_path / "saved", "--json").stdout)

    return run


def edges(run):
    names = [stage["name"] for stage in run["stages"]]
    return {(names[x], stage["name"]) for stage in run["stages"] for x in stage["inputs"]}


def test_a_job_that_a_then_returns_stands_between_it_and_its_reader(stages_of):
    def choose(values):
        return shoal.map(abs, values, name="inner")

    def write(values):
        return values

    run = stages_of(shoal.map(abs, [1, 2], name="outer").then(choose).then(write))
    assert edges(run) == {("outer", "choose"), ("choose", "inner"), ("inner", "write")}
    assert (run["done"], run["total"]) == (4, 4)


def test_the_rounds_of_a_loop_are_one_stage(stages_of):
    def improve(values):
        shoal.record_iteration(values[0], 30)
        if values[0] == 30:
            return values
        return shoal.map((1).__add__, values, name="step").then(improve)

    run = stages_of(shoal.map(abs, [0, 5], name="start").then(improve))
    rounds = [(x["name"], x["rounds"], x["done"]) for x in run["stages"]]
    assert rounds == [("start", 1, 2), ("improve", 31, 0), ("step", 30, 60)]
    assert run["place"] == "30/30 iterations"


def test_a_limit_makes_a_stage_the_slowest_though_it_works_less(cli, tmp_path):
    def nap(seconds):
        time.sleep(seconds)
        return 0.05

    wide = shoal.map(nap, [0.1] * 12, name="wide")
    with shoal.connect("threads", workers=6):
        wide.map(nap, name="narrow", max_concurrent=1).compute(checkpoint=tmp_path)
    wide, narrow = json.loads(cli("status", tmp_path, "--json").stdout)["stages"]
    assert wide["busy_seconds"] > narrow["busy_seconds"]
    assert (wide["holds_up"], narrow["holds_up"]) == (False, True)
    assert 0.05 <= narrow["median_seconds"] <= narrow["longest_seconds"]


def test_a_failure_of_a_key_is_listed_and_the_users_stages_are_counted(stages_of):
    def inverse(x):
        return 1 / x

    with pytest.raises(shoal.ItemError):
        stages_of(shoal.map(abs, [1, 0]).group_by(inverse))
    run = stages_of(shoal.map(abs, [1, 2]).group_by(inverse).map(len, name="size"))
    assert edges(run) == {("abs", "by inverse"), ("by inverse", "size")}
    assert [x["kind"] for x in run["stages"]] == ["map", "group_by", "map"] and run["total"] == 4


def test_items_that_all_fail_early_have_all_failed(stages_of):
    run = stages_of(shoal.map(abs, shoal.map(int, "ab")), errors="collect")
    assert run["all_failed"] and [x["skipped"] for x in run["stages"]] == [0, 2]
    assert (run["done"], run["failed"], run["total"]) == (0, 2, 2)


def test_steps_that_share_a_task_each_have_their_time(cli, tmp_path):
    def slow(x):
        time.sleep(0.02)
        return x

    job = shoal.map(abs, range(10), name="read").map(slow).filter(bool, name="keep")
    job.compute(scheduler="threads", checkpoint=tmp_path)
    (stage,) = json.loads(cli("status", tmp_path, "--json").stdout)["stages"]
    seconds = {step["name"]: step["seconds"] for step in stage["steps"]}
    assert list(seconds) == ["read", "slow", "keep"]
    assert seconds["slow"] >= 0.2 > 2 * (seconds["read"] + seconds["keep"])
    assert "    slow: 0." in cli("status", tmp_path).stdout


def test_functions_with_one_name_are_not_rounds_of_one_stage(stages_of):
    def second(values):
        return shoal.map(lambda x: -x, values)

    run = stages_of(shoal.map(lambda x: x, [1, 2]).then(second))
    assert [x["name"] for x in run["stages"]] == ["lambda", "second", "lambda"]


def test_a_dask_graph_has_a_stage_for_each_function(cli, tmp_path):
    def inverse(x):
        return 1 / x

    parts = [dask.delayed(inverse)(dask.delayed(abs)(x)) for x in range(4)]
    options = {"scheduler": "threads", "checkpoint": tmp_path, "errors": "collect"}
    shoal.submit(dask.delayed(max)(*parts), **options).result()
    run = json.loads(cli("status", tmp_path, "--json", "--failures").stdout)
    assert edges(run) == {("abs", "inverse"), ("inverse", "max")}
    assert [(x["done"], x["failed"]) for x in run["stages"]] == [(4, 0), (3, 1), (0, 0)]
    assert run["failure_rows"][0]["stage"] == "inverse"


def test_any_callable_may_be_a_then_and_only_a_job_hides_the_total(calls):
    class Model:
        def __getattr__(self, name):
            return {}[name]

        def __call__(self, values):
            return len(values)

    def summarise(values) -> "JobSummary":  # noqa: F821
        return wait_until(calls.all) and values

    job = shoal.map(abs, [1, 2]).then(summarise).then(Model()).then(Mock(spec=abs, return_value=5))
    with job.submit(scheduler="threads") as run:
        wait_until(lambda: run.progress.place == "in summarise")
        assert run.progress.total == 2
        calls.note("enough")
        assert run.result() == 5


def test_an_open_executor_has_no_end_in_sight(cli, tmp_path):
    with shoal.connect("threads"), shoal.Executor(checkpoint=tmp_path) as executor:
        assert executor.submit(abs, -1).result() == 1
        run = wait_until(
            lambda: (
                (x := json.loads(cli("status", tmp_path, "--json").stdout or "{}")).get("done")
                and x
            )
        )
    assert (run["state"], run["share"], run["seconds_left"]) == ("running", None, None)
