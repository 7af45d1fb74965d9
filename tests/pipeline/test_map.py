import functools
import itertools
import operator
import os
import threading
import time
import warnings

import dask
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shoal
from tests.support import Calls, capped, run_script, wait_until


def scale(x, factor=1, offset=0):
    return x * factor + offset


def draw(item, rng):
    return rng.random()


def test_equals_the_list_comprehension(scheduler):
    job = shoal.map(scale, range(3000), shared={"factor": 3})
    assert job.compute() == [3 * x for x in range(3000)]


@pytest.mark.parametrize(
    "make",
    [
        list,
        lambda: (3, 1),
        lambda: {"a": 1, "b": 2},
        lambda: {"a": 1}.values(),
        lambda: "abc",
        lambda: np.arange(6).reshape(3, 2),
        lambda: pd.Series([5, 6], index=[1, 0]),
        lambda: (x for x in range(300)),
        lambda: iter([]),
    ],
)
def test_iterates_as_the_built_in_does(make):
    assert shoal.map(str, make()).compute() == list(map(str, make()))


def test_zips_as_the_built_in_does(scheduler):
    assert shoal.map(pow, [2, 3, 4], [5, 2]).compute() == [32, 9]
    assert shoal.map(pow, range(4), itertools.repeat(2)).compute() == [0, 1, 4, 9]


def test_items_that_look_like_dask_tasks_stay_as_they_are(scheduler):
    items = [(abs, -1), [(abs, -2)], {"x": (abs, -3)}]
    assert shoal.map(lambda x: x, items).compute() == items
    assert dask.compute(shoal.map(lambda x: x, items)) == (items,)


def test_building_and_planning_run_nothing(calls):
    job = shoal.map(calls.note, range(5), setup=lambda: calls.note("setup"))
    job = job.map(calls.note).reduce(max).then(calls.note)
    job.plan(), job.to_delayed(), repr(job)
    assert calls.all() == []


def test_setup_runs_once_in_each_process(scheduler, calls):
    def setup():
        calls.note(os.getpid())
        return {"offset": 10}

    assert shoal.map(scale, range(500), setup=setup).compute() == list(range(10, 510))
    assert 1 <= len(calls.all()) == len(set(calls.all())) <= 2


def test_a_failing_setup_ends_the_run_even_when_collecting(scheduler):
    def setup():
        raise FileNotFoundError("weights.bin")

    with pytest.raises(shoal.ItemError, match=r"set up.*weights\.bin"):
        shoal.map(scale, range(100), setup=setup).compute(errors="collect")


def test_seeds_follow_numpys_spawned_streams(scheduler):
    streams = np.random.SeedSequence(7).spawn(200)
    expected = [np.random.default_rng(stream).random() for stream in streams]
    assert shoal.map(draw, range(200), seed=7, cost=lambda x: x % 7).compute() == expected


def test_equal_items_get_different_streams():
    first, second = shoal.map(draw, ["same", "same"], seed=0).compute()
    assert first != second


@pytest.mark.slow
def test_a_key_ties_the_stream_to_the_item(tmp_path):
    source = """
        import shoal, sys
        items = sys.argv[1:]
        job = shoal.map(lambda x, rng: (x, rng.random()), items, seed=1, key=lambda x: {x, "k", 1})
        print(dict(job.compute())["b"], dict(job.compute())["c"])
    """
    one, _ = run_script(tmp_path, source, "a", "b", "c", PYTHONHASHSEED="1")
    other, _ = run_script(tmp_path, source, "c", "b", PYTHONHASHSEED="2")
    assert one == other
    assert len(set(one.split())) == 2


@pytest.mark.slow
def test_a_script_needs_no_main_guard(tmp_path):
    source = """
        import shoal, os, sys
        print("top level")
        with shoal.connect(sys.argv[1], workers=2):
            print(os.getpid() in shoal.map(lambda x: os.getpid(), range(4)).compute())
    """
    for target in ("processes", "local"):
        assert run_script(tmp_path, source, target)[0] == "top level\nFalse\n"


@pytest.mark.parametrize(
    "target", ["threads", "processes", pytest.param("local", marks=pytest.mark.slow)]
)
def test_a_few_slow_items_reach_every_worker(target, calls):
    def meet(item):
        calls.note(item)
        return wait_until(lambda: len(calls.all()) >= 4, 30)

    with shoal.connect(target, workers=4):
        assert shoal.map(meet, range(8)).compute() == [True] * 8


def test_slow_items_after_quick_ones_are_shared_out():
    def work(item):
        time.sleep(0.3 * (1000 <= item < 1008))
        return os.getpid()

    with shoal.connect("processes", workers=2):
        assert len(set(shoal.map(work, range(1010)).compute()[1000:1008])) == 2


def test_the_dearest_items_start_first(calls):
    costs = [1, 9, 3, 7, 5]
    shoal.map(calls.note, costs, cost=costs).compute(scheduler="sync")
    assert calls.all() == ["9", "7", "5", "3", "1"]


def test_map_reduce_and_then(scheduler):
    job = shoal.map(abs, range(-300, 0)).map(str).reduce(operator.add).then(len)
    assert job.compute() == len("".join(map(str, range(1, 301))))


def test_then_joins_several_jobs(scheduler):
    job = shoal.map(abs, [-1]).then(lambda *all: all, shoal.map(str, [2]), dask.delayed(len)("abc"))
    assert job.compute() == dask.compute(job)[0] == ([1], ["2"], 3)


def test_map_and_reduce_go_on_from_a_whole_result(scheduler):
    job = shoal.map(abs, [-3, 1, -2]).then(sorted).map(str).reduce(operator.add)
    assert job.compute() == "123"


def pairwise(values):
    """The reduction's tree, written from the top."""
    if len(values) == 1:
        return values[0]
    half = 1 << (len(values) - 1).bit_length() - 1
    return pairwise(values[:half]), pairwise(values[half:])


@given(st.lists(st.integers(0, 9), min_size=1, max_size=150), st.booleans())
def test_reduce_follows_one_tree(costs, by_cost):
    job = shoal.map(abs, range(len(costs)), cost=costs if by_cost else None).reduce(
        lambda a, b: (a, b)
    )
    expected = pairwise(list(range(len(costs))))
    assert job.compute(scheduler="threads") == expected
    assert dask.compute(job, scheduler="sync") == (expected,)


def test_a_float_sum_is_the_same_everywhere(scheduler, tmp_path):
    job = shoal.map(lambda x, rng: rng.normal() * 10.0 ** (x % 9), range(5000), seed=0).reduce(
        operator.add
    )
    expected = job.compute(scheduler="sync")
    assert job.compute() == job.compute(checkpoint=tmp_path) == dask.compute(job)[0] == expected


def test_reduce_of_nothing():
    assert shoal.map(abs, []).reduce(max, initial=-1).compute() == -1
    assert shoal.map(abs, [1, 2]).reduce(operator.add, 10).compute() == 13
    with pytest.raises(shoal.InputError, match="no items to reduce"):
        shoal.map(abs, []).reduce(max).compute()


def test_an_error_in_the_operator_is_raised_as_it_is(scheduler):
    with pytest.raises(ZeroDivisionError):
        shoal.map(abs, [0] * 500).reduce(operator.truediv).compute()


def test_jobs_and_delayeds_are_inputs_and_run_once(scheduler, calls):
    numbers = shoal.map(lambda x: calls.note(x) * x, range(4))
    shared = {"factor": numbers.then(sum), "offset": dask.delayed(len)("abc")}
    job = shoal.map(scale, numbers, shared=shared)
    assert job.compute() == [3, 9, 15, 21]
    assert calls.take() == list("0123")
    assert dask.compute(job) == ([3, 9, 15, 21],)
    assert shoal.map(abs, dask.delayed(range)(3)).compute() == [0, 1, 2]
    assert shoal.map(abs, [dask.delayed(int)("-4"), dask.delayed(int)("5")]).compute() == [4, 5]


@pytest.mark.slow
def test_then_can_return_the_next_job_for_as_long_as_it_likes():
    def count_down(values):
        return (
            shoal.map(scale, values, shared={"offset": -1}).then(count_down)
            if values[0]
            else "zero"
        )

    job = shoal.map(abs, [1500]).then(count_down)
    assert job.compute(scheduler="sync") == "zero"
    assert dask.compute(shoal.map(abs, [3]).then(count_down)) == ("zero",)


@pytest.mark.slow
def test_a_long_chain_needs_no_deep_stack():
    job = functools.reduce(lambda job, _: shoal.map(abs, job), range(1500), shoal.map(abs, [-1]))
    assert job.compute(scheduler="sync") == [1]


def test_a_job_inside_an_item_runs_serially_there(scheduler):
    def outer(item):
        here = os.getpid(), threading.get_ident()
        return (
            shoal.map(lambda _: (os.getpid(), threading.get_ident()), range(3)).compute()
            == [here] * 3
        )

    assert shoal.map(outer, range(4)).compute() == [True] * 4


def test_releases_gil_stays_on_the_thread_unless_there_is_a_timeout():
    job = shoal.map(lambda _: os.getpid(), range(3), releases_gil=True)
    assert set(job.compute()) == {os.getpid()}
    assert os.getpid() not in job.compute(timeout=60)


@pytest.mark.parametrize("releases_gil", [False, True])
def test_blas_has_one_thread(scheduler, releases_gil):
    from threadpoolctl import threadpool_info

    def threads(_):
        return {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"}

    before = threads(np)
    job = shoal.map(threads, range(4), setup=lambda: np.ones(1) and {}, releases_gil=releases_gil)
    assert job.compute() == [{1}] * 4
    assert threads(np) == before


@pytest.mark.parametrize("size", [10, 100_000])
def test_shared_arrays_are_read_only_and_items_are_private(scheduler, size):
    def overwrite(row, table):
        row[:] = 1
        table[:] = 1

    rows, table = np.zeros((2, size)), np.zeros(size)
    with pytest.raises(shoal.ItemError, match="read-only") as caught:
        shoal.map(overwrite, rows, shared={"table": table}).compute()
    assert "table[:] = 1" in caught.value.failure.traceback
    assert table.flags.writeable and not table.any() and not rows.any()


def test_large_results_can_be_written_to(scheduler):
    job = shoal.map(np.zeros, [100_000, 3])
    assert all(array.flags.writeable for array in [*job.compute(), *dask.compute(job)[0]])


def test_children_follow_the_drivers_folder_path_and_environment(tmp_path, monkeypatch):
    def look(_):
        import late_module

        return os.getcwd(), os.environ.get("SHOAL_TEST_VALUE"), late_module.VALUE

    shoal.map(abs, range(4)).compute()
    (tmp_path / "late_module.py").write_text("VALUE = 5")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("SHOAL_TEST_VALUE", "set")
    assert shoal.map(look, range(4)).compute() == [(str(tmp_path), "set", 5)] * 4


def test_children_do_not_keep_running_a_module_that_was_edited(tmp_path):
    source = """
        import importlib, pathlib, shoal
        pathlib.Path("mine.py").write_text("def f(x): return 1")
        import mine
        print(set(shoal.map(mine.f, range(9)).compute()))
        pathlib.Path("mine.py").write_text("def f(x): return 222")
        print(set(shoal.map(importlib.reload(mine).f, range(9)).compute()))
    """
    assert run_script(tmp_path, source)[0] == "{1}\n{222}\n"


def test_a_generator_is_drawn_on_the_callers_thread():
    import sqlite3

    cursor = sqlite3.connect(":memory:").execute("SELECT 1 UNION SELECT 2")
    assert shoal.map(sum, cursor).compute() == [1, 2]


def test_a_used_generator_is_an_error_and_not_an_empty_result():
    job = shoal.map(abs, iter([1, 2]))
    job.compute()
    with pytest.raises(shoal.InputError, match="used up"):
        job.compute()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: shoal.map(3, [1]), "fn must be a function"),
        (lambda: shoal.map(abs), "at least one iterable"),
        (lambda: shoal.map(abs, 3), "must be iterable"),
        (lambda: shoal.map(abs, [1], shared=[1]), "shared must be a dict"),
        (lambda: shoal.map(abs, [1], seed=-1), "seed"),
        (lambda: shoal.map(abs, [1], seed=0, shared={"rng": 1}), "rng"),
        (lambda: shoal.map(abs, [1, 2], cost=[1]), "1 values for 2 items"),
        (lambda: shoal.map(abs, [1, 2], cost=[1, float("nan")]), "item 1"),
        (lambda: shoal.map(abs, ["nowhere"], cost=os.path.getsize).compute(), "nowhere"),
        (lambda: shoal.map(abs, [1]).compute(errors="ignore"), "errors must be"),
        (lambda: shoal.map(abs, [1]).compute(retries=-1), "retries"),
        (lambda: shoal.map(abs, [1]).compute(timeout=0), "timeout"),
        (lambda: shoal.map(abs, [1]).compute(workers=2), "shoal.connect"),
        (lambda: shoal.map(abs, [1]).compute(scheduler="cloud"), "cloud"),
        (lambda: shoal.map(abs, [1], shared={"lock": threading.Lock()}).compute(), "`lock`"),
    ],
)
def test_bad_input_is_refused_by_name(build, message):
    with pytest.raises(shoal.InputError, match=message):
        build()


def test_threads_take_what_cannot_be_pickled():
    lock = threading.Lock()
    assert shoal.map(lambda x: lock, range(3)).compute(scheduler="threads") == [lock] * 3


def test_the_plan_counts_without_running():
    table = np.zeros(1000)
    job = shoal.map(Calls, range(4), cost=[6, 1, 1, 0], shared={"table": table}).with_facts(pairs=9)
    with shoal.connect("threads", workers=2):
        plan = job.plan()
    assert (plan.units, plan.chunks, plan.imbalance, plan.saved) == (4, 4, 1.5, 0)
    assert table.nbytes <= plan.shared_bytes < 2 * table.nbytes
    assert plan.facts == {"pairs": 9}
    assert "imbalance 1.50" in str(plan)


@given(st.lists(st.integers(0, 50), max_size=7), st.integers(1, 3))
def test_balance_is_within_its_bound_of_the_best_split(costs, parts):
    groups = shoal.balance(costs, parts)
    assert len(groups) == parts
    assert sorted(itertools.chain(*groups)) == list(range(len(costs)))
    best = min(
        max(
            sum(cost for cost, part in zip(costs, choice, strict=True) if part == n)
            for n in range(parts)
        )
        for choice in itertools.product(range(parts), repeat=len(costs))
    )
    assert 3 * max(sum(costs[n] for n in group) for group in groups) <= 4 * best


def test_a_warning_filter_may_name_several_categories(isolating):
    with warnings.catch_warnings():
        warnings.simplefilter("error", (FutureWarning, UserWarning))
        (failure,) = shoal.map(warnings.warn, ["careful"]).compute(errors="collect")
    assert isinstance(failure.error, UserWarning)


def test_a_library_that_another_thread_is_importing_does_no_harm(tmp_path):
    source = """
        import sys, types, shoal

        job = shoal.map_batches(lambda rows, by: rows, [range(2)] * 3, shared={"by": range(3)})
        for name in ("numpy", "scipy.sparse", "pandas", "xarray"):
            sys.modules[name] = types.ModuleType(name)
        print(len(job.compute(scheduler="threads", checkpoint="run")))
    """
    assert run_script(tmp_path, source)[0] == "3\n"


@pytest.mark.slow
def test_absurd_sizes_are_refused_at_once(tmp_path):
    statements = {
        "shoal.connect('local', workers=10**9)": "at most 10,000 workers",
        "shoal.balance([1, 2], 10**12)": "parts must be at most",
        "shoal.map(abs, [1]).compute(timeout=10**400)": "timeout must be a finite number",
        "given_items(('[' * 50_000,), None, (), {}, True)": "is not JSON",
    }
    messages = capped(tmp_path, "from shoal.cli.items import given_items", *statements)
    assert all(part in text for part, text in zip(statements.values(), messages, strict=True))


def test_a_fact_that_is_a_job_is_computed_by_the_plan_alone(calls):
    total = shoal.map(lambda n: calls.note(n) and n, [2, 3]).then(sum)
    job = shoal.map(abs, [-1]).with_facts(total=total, kind="small")
    assert job.compute(scheduler="sync") == [1] and "small" in job._repr_html_()
    assert not calls.take()
    assert job.plan().facts == {"total": 5, "kind": "small"}
