import itertools
import time
from dataclasses import dataclass
from functools import partial
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import shoal
from shoal.tasks import sweep
from shoal.tasks.sweep import timing

pytestmark = pytest.mark.usefixtures("serial")


def noisy(a, b, rng):
    return {"loss": a * b + rng.random()}


def test_a_list_of_grids_keeps_its_values_as_they_were_given():
    grid = [{"kind": "tree", "depth": [1, 1.0, None]}, {"kind": ["net"], "layers": [(4, 2)]}]
    rows = sweep.table(lambda **point: repr(point), grid).compute()
    assert list(rows) == ["kind", "depth", "layers", "repeat", "seed", "value", "seconds", "error"]
    assert list(map(repr, rows["depth"])) == ["1", "1.0", "None", "nan"]
    assert rows["value"][3] == "{'kind': 'net', 'layers': (4, 2)}"
    assert len(sweep.rank(rows, minimize="seconds")) == 4


def test_every_repeat_has_its_own_seed_even_of_a_point_listed_twice():
    rows = sweep.table(lambda a, seed: seed, {"a": [1, 2, 1]}, repeats=3).compute()
    assert rows["seed"].nunique() == 9 and rows["value"].tolist() == rows["seed"].tolist()
    assert rows["repeat"].tolist() == [0, 1, 2, 0, 1, 2, 3, 4, 5]


def test_a_drawn_seed_is_recorded_and_an_axis_may_be_the_seed():
    first, second = (sweep.table(noisy, {"a": 1, "b": 2}, seed=None).compute() for _ in "12")
    again = sweep.table(noisy, {"a": 1, "b": 2}, seed=first.attrs["seed"]).compute()
    assert first["loss"][0] == again["loss"][0] != second["loss"][0]
    rows = sweep.table(lambda seed: -seed, {"seed": [4, 5]}).compute()
    assert rows[["seed", "value"]].to_numpy().tolist() == [[4, -4], [5, -5]]


def test_extending_and_reordering_axes_runs_only_the_new_points(calls, tmp_path):
    def noted(a, b, rng):
        calls.note((a, b))
        return noisy(a, b, rng)

    old = sweep.table(noted, {"a": [1, 2], "b": [3]}).compute(checkpoint=tmp_path / "saved")
    calls.take()
    job = sweep.table(noted, {"b": [3], "a": range(3)}, repeats=2)
    assert job.plan(checkpoint=tmp_path / "saved").saved == 2
    new = job.compute(checkpoint=tmp_path / "saved")
    assert calls.take() == ["(0, 3)", "(0, 3)", "(1, 3)", "(2, 3)"]
    assert new["loss"][[2, 4]].tolist() == old["loss"].tolist()
    assert new["loss"].tolist() == job.compute()["loss"].tolist()


def test_a_changed_file_on_an_axis_runs_again(tmp_path):
    path = tmp_path / "input"
    for text in ("a", "bc"):
        path.write_text(text)
        job = sweep.table(lambda path: path.read_text(), {"path": [path]})
        assert job.compute(checkpoint=tmp_path / "saved")["value"].tolist() == [text]


def test_a_failed_point_keeps_its_row_and_its_seed():
    job = sweep.table(lambda a: {"inverse": 1 / a}, {"a": [2, 0]})
    with pytest.raises(shoal.ItemError, match=r"a=0, repeat=0.*ZeroDivisionError"):
        job.compute()
    rows = job.compute(errors="collect")
    assert rows["inverse"].dtype == float and rows["inverse"].isna().tolist() == [False, True]
    assert rows["error"].fillna("").tolist() == ["", "ZeroDivisionError: division by zero"]
    assert rows["seed"].equals(sweep.table(lambda a: 0, {"a": [2, 0]}).compute()["seed"])


@dataclass
class Scores:
    x: int
    y: int


@pytest.mark.parametrize("result", [Scores(1, 2), pd.Series({"x": 1, "y": 2})], ids=type)
def test_records_spread_into_columns(result):
    assert sweep.table(lambda: result, {}).compute()[["x", "y"]].to_numpy().tolist() == [[1, 2]]


def test_an_output_may_not_take_another_columns_name():
    with pytest.raises(shoal.ItemError, match="output 'a' has the name"):
        sweep.table(lambda a: {"a": 0}, {"a": [1]}).compute()


def test_a_function_may_change_its_arguments_and_use_any_names():
    grid = {"trial": [[0]], "fn": [1, 2]}
    job = sweep.table(lambda trial, fn, wanted: trial.pop() + wanted, grid, shared={"wanted": 5})
    assert job.compute()["value"].tolist() == [5, 5] and grid["trial"] == [[0]]


def test_an_empty_axis_gives_empty_results():
    rows = sweep.table(noisy, {"a": [], "b": [1]}).compute()
    assert rows.empty and list(rows)[:3] == ["a", "b", "repeat"]
    assert sweep.dataset(noisy, {"a": [], "b": [1]}).compute().sizes["a"] == 0
    assert sweep.timings(noisy, []).compute().empty and sweep.rank(rows, minimize="seconds").empty


def test_a_dataset_holds_the_tables_values_by_coordinate():
    grid = {"a": [3, 1, 2], "b": [0.5, 0.25]}
    rows, cube = (f(noisy, grid, repeats=2).compute() for f in (sweep.table, sweep.dataset))
    assert cube["loss"].dims == ("a", "b", "repeat") and cube.attrs == {"seed": 0}
    for row in rows.itertuples():
        cell = cube.sel(a=row.a, b=row.b, repeat=row.repeat)
        assert (cell["loss"], cell["seed"], cell["error"]) == (row.loss, row.seed, "")


def test_arrays_add_dimensions_and_failures_leave_gaps():
    def curves(n, shape):
        named = xr.DataArray([6 // n, 0], coords={"part": ["x", "y"]})
        return {"curve": np.arange(n), "named": named, "note": "fine"}

    cube = sweep.dataset(curves, {"n": [1, 0, 2], "shape": [(2, 3)]}).compute(errors="collect")
    assert cube["shape"].values.tolist() == [(2, 3)]
    cube = cube.squeeze()
    np.testing.assert_array_equal(cube["curve"], [[0, np.nan], [np.nan, np.nan], [0, 1]])
    np.testing.assert_array_equal(cube["named"].sel(part="x"), [6, np.nan, 3])
    assert cube["note"].isnull().values.tolist() == [False, True, False]
    assert "ZeroDivisionError" in cube["error"].sel(n=0).item()


@pytest.mark.parametrize("grid", [[{"a": [1], "b": [1]}], {"a": [1, 1], "b": [1]}])
def test_a_dataset_needs_a_product_of_different_values(grid):
    with pytest.raises(shoal.InputError, match=r"one dict|a value twice"):
        sweep.dataset(noisy, grid)


def test_ranking_follows_its_direction_and_puts_failures_last():
    losses = {"z": [2, 2], "lucky": [0, None], "nan": [np.nan, 0], "b": [0, 2], "a": [1, 3]}
    draws = {name: iter(values) for name, values in losses.items()}
    job = sweep.table(lambda name: {"loss": next(draws[name]) + 0}, {"name": [*losses]}, repeats=2)
    rows = job.compute(errors="collect")
    best = sweep.rank(rows, minimize="loss")
    assert best["name"].tolist() == ["b", "z", "a", "lucky", "nan"]
    assert best.loc[1].tolist() == ["b", 1, pytest.approx(2**0.5), 2, 0]
    assert best["failed"].tolist() == [0, 0, 0, 1, 1]
    assert sweep.rank(rows, maximize="loss")["name"].tolist() == ["z", "a", "b", "lucky", "nan"]
    assert sweep.rank(rows, minimize="loss", by="repeat")["runs"].tolist() == [5, 5]
    for wrong, message in [({}, "which way"), ({"minimize": "los"}, "no column 'los'")]:
        with pytest.raises(shoal.InputError, match=message):
            sweep.rank(rows, **wrong)


def test_timings_leave_preparation_off_the_clock(monkeypatch):
    clock, uneven = [0.0], itertools.cycle([3, 1, 2])
    timer = timing.timeit.Timer
    monkeypatch.setattr(timing.timeit, "Timer", lambda fn: timer(fn, timer=lambda: clock[0]))

    def spend(seconds):
        clock[0] += seconds() / 64

    def prepare(n):
        clock[0] += 1000
        return {"seconds": (lambda: 8 // n) if n < 9 else uneven.__next__}

    rows = sweep.timings(spend, {"n": [8, 0]}, prepare=prepare, rounds=2).compute(errors="collect")
    assert rows.loc[0, ["seconds", "loops", "totals"]].tolist() == [1 / 64, 20, (20 / 64,) * 2]
    assert np.isnan(rows["seconds"][1]) and "ZeroDivisionError" in rows["error"][1]
    (row,) = sweep.timings(spend, {"n": 9}, prepare=prepare, rounds=3, loops=1).compute().iloc
    assert (row["seconds"], row["totals"]) == (1 / 64, (3 / 64, 1 / 64, 2 / 64))


@pytest.mark.parametrize("workers", [1, 2])
def test_timings_record_how_many_ran_at_once(workers, monkeypatch):
    ticks, together = itertools.count(), Barrier(workers)
    monkeypatch.setattr(timing, "time", type(time)("ticks"))
    timing.time.time = ticks.__next__
    with shoal.connect("threads", workers=workers):
        rows = sweep.timings(lambda n: together.wait(200), {"n": [1, 2]}, loops=1).compute()
    assert rows["concurrency"].tolist() == [workers, workers]


def test_the_seed_column_holds_the_seed_that_was_used():
    rows = sweep.table(lambda seed, rng: rng.random(), {"seed": [4, 5]}).compute()
    assert rows["value"].tolist() == [np.random.default_rng(seed).random() for seed in (4, 5)]
    for fn, shared in [(partial(lambda seed: 0, seed=3), None), (lambda seed: 0, {"seed": 3})]:
        with pytest.raises(shoal.InputError, match="seed is fixed"):
            sweep.table(fn, {}, shared=shared)


def test_tables_models_and_modules_are_values():
    from sklearn.ensemble import BaggingRegressor

    grid = {
        "data": pd.DataFrame({"u": [1], "v": [2]}),
        "model": BaggingRegressor(),
        "module": {np: "quick", itertools: "plain"}.keys(),
    }
    rows = sweep.table(lambda data, model, module: (data.size, module.__name__), grid).compute()
    assert rows["value"].tolist() == [(2, "numpy"), (2, "itertools")]
    twins = sweep.table(lambda model: 0, {"model": [BaggingRegressor(), BaggingRegressor()]})
    assert twins.compute()["seed"].is_unique


def test_a_gap_does_not_round_large_integers():
    rows = sweep.table(lambda a: {"hash": 2**60 + 1} if a else {}, {"a": [1, 0]}).compute()
    assert int(rows["hash"][0]) == 2**60 + 1 and rows["hash"].isna().tolist() == [False, True]


def test_names_that_would_overwrite_others_are_refused():
    rows = sweep.table(lambda runs: {"failed": runs}, {"runs": [10, 20]}).compute()
    for settings in [{"minimize": "seconds"}, {"minimize": "failed", "by": "repeat"}]:
        with pytest.raises(shoal.InputError, match="of its own"):
            sweep.rank(rows, **settings)
    with pytest.raises(shoal.InputError, match="has a dimension 'a'"):
        sweep.dataset(lambda a: xr.DataArray([1, 2], dims="a"), {"a": [0, 2]}).compute()


def test_a_dataset_rounds_no_output_and_keeps_its_labels():
    big = 2**60 + 1

    def outputs(n):
        best = xr.DataArray([1.0, 2.0], {"epoch": [10, 20]}, attrs={"unit": "m"})[n]
        return {"short": np.full(n + 1, big), "signed": [big * 8**n], "best": best}

    cube = sweep.dataset(outputs, {"n": [0, 1, 2]}).compute(scheduler="sync", errors="collect")
    cube = cube.isel(repeat=0)
    assert cube["short"].fillna(0).values.tolist() == [[big, 0], [big, big], [0, 0]]
    assert cube["signed"].values[:2].tolist() == [[big], [big * 8]]
    assert cube["best"]["epoch"].values[:2].tolist() == [10, 20] and cube["best"].unit == "m"


def test_a_table_keeps_what_is_masked_and_refuses_outputs_of_one_name():
    values = [np.ma.masked, 0.5, {1: 0, "1": 0}]
    job = sweep.table(lambda n: values[n], {"n": range(3)})
    rows = job.compute(scheduler="sync", errors="collect")
    assert rows["value"].isna().tolist() == [True, False, True] and "one name" in rows["error"][2]
