"""Each item starts from the inputs as they were given, and its result is taken as it returns."""

import copy
import ctypes
import functools
import itertools
import operator
import queue
import random
import threading
import time
from collections import defaultdict
from dataclasses import dataclass

import dask
import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import shoal
from shoal.pipeline.worker.copying import shared_inputs
from tests.support import assert_identical, run_script


@dataclass
class Record:
    values: list


def change(value, number):
    """Change a value in place, and return it."""
    if isinstance(value, Record):
        value.values.append(number)
    elif isinstance(value, pd.DataFrame):
        value.loc[0, "a"] += number
    elif isinstance(value, dict):
        value.setdefault("log", []).append(number)
        value["array"][0] += number
    elif isinstance(value, set):
        value.add(number)
    else:
        value.append(number)
    return value


VALUES = {
    "list": lambda: [0],
    "set": set,
    "nested": lambda: {"array": np.zeros(3, np.int16)},
    "record": lambda: Record([]),
    "frame": lambda: pd.DataFrame({"a": pd.array([2**60, None], "Int64"), "b": ["x", "y"]}),
    "objects": lambda: pd.DataFrame({"a": [1, 2], "b": [[], {}]}),
    "bytes": bytearray,
}


def sometimes(item, value, every):
    return change(value, item) if item % every == every - 1 else value


def through_shared(items, value, every):
    return shoal.map(sometimes, items, shared={"value": value, "every": every})


def through_partial(items, value, every):
    return shoal.map(functools.partial(sometimes, value=value, every=every), items)


def through_items(items, value, every):
    return shoal.map(sometimes, items, [value] * len(items), itertools.repeat(every))


def through_a_stage(items, value, every):
    made = shoal.map(copy.deepcopy, [value]).then(operator.itemgetter(0))
    return shoal.map(sometimes, iter(items), shared={"value": made, "every": every})


def through_batches(items, value, every, size):
    def batch(rows, value):
        results = [sometimes(row, copy.deepcopy(value), every) for row in rows]
        change(value, 1)
        return results

    return shoal.map_batches(batch, items, shared={"value": value}, batch_size=size)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([through_shared, through_partial, through_items, through_a_stage, None]),
    st.sampled_from(sorted(VALUES)),
    st.integers(0, 60),
    st.sampled_from([1, 2, 17]),
    st.integers(1, 9),
    st.sampled_from(["nothing", "map", "reduce"]),
    st.booleans(),
)
def test_any_pipeline_gives_what_a_plain_loop_gives(
    scheduler, build, kind, count, every, size, further, as_a_graph
):
    items, value = list(range(count)), VALUES[kind]()
    expected = [sometimes(item, VALUES[kind](), every) for item in items]
    job = build(items, value, every) if build else through_batches(items, value, every, size)
    if further == "map" and build:
        job, expected = (
            job.map(functools.partial(change, number=7)),
            [change(x, 7) for x in expected],
        )
    elif further == "reduce" and build:
        job = job.map(lambda result: [result]).reduce(operator.iadd, [])
    assert_identical(dask.compute(job)[0] if as_a_graph and count < 8 else job.compute(), expected)
    assert_identical(value, VALUES[kind]())


@pytest.mark.parametrize("kind", ["list", "nested", "frame"])
@pytest.mark.parametrize("first_change", [500, 800])
def test_a_change_between_two_checks_is_undone(monkeypatch, kind, first_change):
    def work(item, value):
        if item == 700:
            change(value, 1)
            raise ValueError("It failed halfway.")
        return sometimes(item, value, first_change) if item % 100 in (0, 1, 99) else None

    monkeypatch.setattr(shared_inputs.Copies, "unchecked_seconds", lambda self: 60)
    job = shoal.map(work, range(800), shared={"value": VALUES[kind]()})
    results = job.compute(errors="collect", scheduler="threads")
    assert isinstance(results.pop(700), shoal.Failure)
    assert_identical(results, [work(n, VALUES[kind]()) for n in range(800) if n != 700])


def test_each_item_gets_its_own_fitted_model(scheduler):
    from sklearn.preprocessing import StandardScaler

    model = StandardScaler()
    job = shoal.map(lambda i, model: model.partial_fit([[i]]), range(60), shared={"model": model})
    assert [fitted.mean_[0] for fitted in job.compute()] == list(range(60))
    assert not hasattr(model, "mean_")


def test_a_large_frame_can_be_changed_or_is_read_only(scheduler):
    def bump(item, frame):
        frame.loc[0, "a"] += 1
        return frame.loc[0, "a"]

    frame = pd.DataFrame({"a": np.zeros(100_000)})
    results = shoal.map(bump, range(5), shared={"frame": frame}).compute(errors="collect")
    assert results == [1] * 5 or (pd.__version__ < "3" and "read-only" in str(results))
    assert not frame["a"].any()


@pytest.mark.parametrize("size", [1, 100_000])
@pytest.mark.parametrize("releases_gil", [False, True])
def test_a_buffer_from_setup_may_be_reused(scheduler, size, releases_gil):
    def fill(item, out):
        out = out.setdefault(threading.get_ident(), np.zeros(size))
        out[:] = item
        return {"out": out}

    job = shoal.map(fill, range(30), setup=lambda: {"out": {}}, releases_gil=releases_gil)
    assert [result["out"][-1] for result in job.compute()] == list(range(30))
    assert job.map(operator.itemgetter("out")).reduce(operator.iadd).compute()[-1] == 435


def test_reading_a_cached_property_is_no_change(calls):
    import networkx as nx

    def degree(node, graph):
        return calls.note(id(graph)) and graph.degree[node]

    job = shoal.map(degree, range(20), shared={"graph": nx.cycle_graph(20)})
    assert job.compute(scheduler="sync") == [2] * 20
    assert len(set(calls.all())) == 1 and len(calls.all()) == 20


def test_a_defaultdict_does_not_grow(scheduler):
    job = shoal.map(lambda x, d: d[x] + len(d), range(50), shared={"d": defaultdict(int)})
    assert job.compute() == [1] * 50


def test_what_cannot_be_copied_is_shared_on_threads():
    seen = queue.Queue()
    shoal.map(lambda x, seen: seen.put(x), range(9), shared={"seen": seen}).compute(
        scheduler="threads"
    )
    assert seen.qsize() == 9


def reused_points(count):
    point = {}
    for point["a"] in range(count):
        yield point


def test_a_generator_may_yield_one_object_again(scheduler):
    first = operator.itemgetter("a")
    assert shoal.map(first, reused_points(99)).compute() == list(range(99))
    assert dask.compute(shoal.map(first, reused_points(9))) == (list(range(9)),)
    zipped = shoal.map(lambda n, point: point["a"] - n, range(99), reused_points(99))
    assert zipped.compute() == [0] * 99


@pytest.mark.parametrize("options", [{}, {"retries": 1}, {"n_jobs": 2}, {"return_as": "generator"}])
def test_parallel_takes_each_call_as_it_is_drawn(options):
    def calls():
        buffer = np.zeros(200_000)
        for point in reused_points(8):
            buffer[0] = point["a"]
            yield shoal.delayed(lambda p, b: (p["a"], b[0]))(point, b=buffer)

    assert list(shoal.Parallel(**options)(calls())) == [(n, n) for n in range(8)]


@pytest.mark.parametrize("size", [10, 100_000])
def test_then_may_update_a_shared_array_in_place(scheduler, size):
    weights, seen = np.zeros(size), []

    def step(results):
        seen.extend(results)
        np.add(weights, 1, out=weights)
        return descend() if len(seen) < 4 else seen

    def descend():
        return shoal.map(lambda _, w: w[0], [0], shared={"w": weights}).then(step)

    assert descend().compute() == [0, 1, 2, 3]


def test_then_does_not_change_what_another_step_reads(scheduler):
    numbers = shoal.map(abs, [3, 1, 2])
    job = numbers.then(list.sort).then(lambda _, given: given, numbers)
    assert job.compute() == dask.compute(job)[0] == [3, 1, 2]


def test_submit_takes_the_inputs_before_it_returns(scheduler):
    options, runs = {}, []
    for options["k"] in range(4):
        runs.append(shoal.map(lambda _, o: o["k"], [0], shared={"o": options}).submit())
    assert [run.result() for run in runs] == [[0], [1], [2], [3]]


GENERATOR = np.random.default_rng(0)


class Simulator:
    def __init__(self):
        self.random = random.Random(0)

    def run(self, _):
        return self.random.random()


@pytest.mark.parametrize(
    "build",
    [
        lambda: shoal.map(lambda _: GENERATOR.random(), range(9)),
        lambda: shoal.map(Simulator().run, range(9)),
        lambda: shoal.map(lambda n, s: s.run(n), range(9), shared={"s": Simulator()}),
        lambda: shoal.map(lambda _, g: g.rand(), [1], shared={"g": np.random.RandomState(0)}),
        lambda: shoal.map(lambda _, g: g.random(), range(9), itertools.repeat(GENERATOR)),
        lambda: shoal.map(lambda x: x.values.random(), [Record(GENERATOR), Record(GENERATOR)]),
        lambda: shoal.map(lambda function: function(), [lambda: GENERATOR.random()]),
        lambda: shoal.map(lambda pair: pair[1].random(), [(n, GENERATOR) for n in range(9)]),
    ],
)
def test_drawing_from_a_common_generator_is_refused(scheduler, build):
    with pytest.raises(shoal.InputError, match="seed="):
        build().compute(errors="collect")


def test_generators_that_items_do_not_share_are_welcome(scheduler):
    own = np.random.default_rng(0).spawn(9)
    expected = [generator.random() for generator in copy.deepcopy(own)]
    assert shoal.map(lambda g, unused: g.random(), own, shared={"unused": GENERATOR}).compute() == (
        expected
    )


@pytest.mark.slow
def test_the_modules_own_generators_differ_between_processes(tmp_path):
    (tmp_path / "seeded.py").write_text(
        "import numpy, random\nnumpy.random.seed(0)\nrandom.seed(0)"
    )
    source = """
        import time, scipy.stats, shoal, seeded
        from random import random

        normal = scipy.stats.norm()
        def draw(_):
            time.sleep(0.01)
            return random(), normal.rvs(), seeded.numpy.random.rand()

        with shoal.connect("processes", workers=2):
            print({len(set(column)) for column in zip(*shoal.map(draw, range(40)).compute())})
    """
    assert run_script(tmp_path, source)[0] == "{40}\n"


def put(out, place, value):
    (out["map"] if isinstance(out, dict) else out)[place] = value


@pytest.mark.parametrize("rows", [4, 100_000])
@pytest.mark.parametrize(
    "arguments",
    [
        lambda out, n: (out, (n, 1)),
        lambda out, n: (out[n:], (0, 1)),
        lambda out, n: (np.asarray(out)[::-1, 1], len(out) - 1 - n),
        lambda out, n: ({"map": out.T}, (1, n)),
    ],
)
def test_writes_to_a_memmap_reach_its_file(isolating, tmp_path, rows, arguments):
    out = np.memmap(tmp_path / "out", float, "w+", offset=24, shape=(rows, 2))
    shoal.Parallel(n_jobs=2)(joblib.delayed(put)(*arguments(out, n), n + 1) for n in range(4))
    assert np.fromfile(tmp_path / "out", offset=24)[:8].tolist() == [0, 1, 0, 2, 0, 3, 0, 4]


def test_a_memmap_in_a_closure_is_written_and_one_that_is_cut_up_is_not(scheduler, tmp_path):
    out = np.memmap(tmp_path / "out", float, "w+", shape=(4, 1))
    shoal.map(lambda n: put(out, n, n), range(4)).compute()
    shoal.map(lambda row: put(row, 0, 9), out).compute()
    shoal.map_batches(lambda rows: put(rows, 0, 9), out, batch_size=2).compute()
    assert out.ravel().tolist() == [0, 1, 2, 3]


def test_a_write_that_cannot_reach_the_file_is_refused(tmp_path):
    out = np.memmap(tmp_path / "out", float, "w+", shape=4)
    (tmp_path / "out").unlink()
    assert shoal.Parallel(n_jobs=2)(shoal.delayed(len)(out) for _ in range(2)) == [4, 4]
    with pytest.raises(ValueError, match="read-only"):
        shoal.Parallel(n_jobs=2)(shoal.delayed(put)(out, n, 1) for n in range(2))


def test_an_item_that_passed_its_timeout_has_failed(isolating):
    def work(item):
        if item == "woken":
            ctypes.PyDLL(None).sleep(600)
        time.sleep(0.51 * (item == "just over"))
        return item

    results = shoal.map(work, [1, "woken", 2, "just over", 3]).compute(
        errors="collect", timeout=0.5
    )
    assert results[::2] == [1, 2, 3]
    assert [type(failure.error) for failure in results[1::2]] == [TimeoutError] * 2


class Counter:
    """It is callable, and equals no copy of itself."""

    def __init__(self, inner=None):
        self.count, self.inner = 0, inner

    def __call__(self):
        self.count += 1
        return self.count


def test_shared_inputs_that_refer_to_each_other_stay_linked(scheduler):
    model = Counter()
    shared = {"optimiser": Counter(model), "table": np.zeros(2), "model": model}
    job = shoal.map(
        lambda _, optimiser, table, model: optimiser.inner() + model(), range(9), shared=shared
    )
    assert job.compute() == dask.compute(job)[0] == [3] * 9


def test_items_that_are_looked_up_by_identity_are_refused():
    nodes = [Counter(), Counter()]
    job = shoal.map(
        lambda node, weights: weights.get(node, 0),
        nodes,
        shared={"weights": dict.fromkeys(nodes, 1)},
    )
    with pytest.raises(shoal.InputError, match="keys of a dict"):
        job.compute()
    others = [Counter(), Counter()]
    assert shoal.map(lambda node: node() * len(others), others).compute() == [2, 2]


def test_a_partial_functions_objects_and_arrays_are_inputs(scheduler):
    def work(counter, item, array):
        array += item
        return counter(), array[0]

    job = shoal.map(functools.partial(work, Counter(), array=np.zeros(1)), range(9))
    assert job.compute() == [(1, n) for n in range(9)]


def test_an_object_that_all_items_hold_is_each_ones_own(scheduler):
    def work(pair):
        return len(sometimes(*pair, every=40))

    common, expected = [0], [1 + (n % 40 == 39) for n in range(200)]
    assert shoal.map(work, [(n, common) for n in range(200)]).compute() == expected
    assert shoal.map(work, ((n, common) for n in range(200))).compute() == expected


def test_what_lies_beside_a_lock_is_copied_and_an_owner_is_not(tmp_path):
    class Owner:
        def __del__(self):
            (tmp_path / "freed").touch()

    shared = {"state": {"lock": threading.Lock(), "seen": [], "owner": Owner()}}
    job = shoal.map(lambda n, state: len(change(state["seen"], n)), range(9), shared=shared)
    assert job.compute(scheduler="threads") == [1] * 9
    assert not (tmp_path / "freed").exists()


def test_a_sparse_matrix_that_scipy_would_tidy_can_be_read(scheduler):
    import scipy.sparse

    untidy = scipy.sparse.csr_array((np.ones(20_000), np.arange(20_000)[::-1], [0, 20_000]))
    job = shoal.map(lambda _, given: given["a"].max(), range(3), shared={"given": {"a": untidy}})
    assert job.compute() == [1] * 3


def test_gradients_neither_leak_nor_get_lost():
    torch = pytest.importorskip("torch")

    def backward(_, model):
        model(torch.ones(1)).backward()
        return model

    job = shoal.map(backward, range(5), shared={"model": torch.nn.Linear(1, 1)})
    assert [model.bias.grad.item() for model in job.compute(scheduler="threads")] == [1] * 5


def test_parallel_refuses_a_large_argument_that_changes_later():
    def calls():
        buffer = np.zeros(200_000)
        for n in range(6):
            buffer[0] = n // 2
            yield shoal.delayed(np.max)(buffer)

    with pytest.raises(shoal.InputError, match="max_nbytes=None"):
        shoal.Parallel(n_jobs=2)(calls())
    assert shoal.Parallel(n_jobs=2, max_nbytes=None)(calls()) == [0, 0, 1, 1, 2, 2]


def test_parallel_writes_to_a_memmap_in_its_functions_closure(tmp_path):
    out = np.memmap(tmp_path / "out", float, "w+", shape=4)
    fill = shoal.delayed(lambda n: put(out, n, n))
    shoal.Parallel(n_jobs=2)(map(fill, range(4)))
    assert out.tolist() == [0, 1, 2, 3]


def test_each_sample_of_a_transform_gets_its_keywords_as_given(tmp_path):
    @shoal.transform({"length": shoal.Tensor((), "int64")})
    def measure(sample, seen):
        return {"length": len(change(seen, sample))}

    rows = measure(range(200), seen=[])
    assert {row["length"] for row in rows} == {1}
    assert set(rows.store(tmp_path / "out").compute(scheduler="sync").length.values) == {1}
