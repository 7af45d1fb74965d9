import os

import h5py
import numpy as np
import pytest

import shoal
from shoal.pipeline.io.tables import read_table
from shoal.tasks.distances import AbxpyTask, Features, dtw
from shoal.tasks.distances.io import abxpy
from tests.tasks.distances.samples import write_task


def datasets(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return {name: file[name][...] for name in names if isinstance(file[name], h5py.Dataset)}


@pytest.mark.parametrize("name", ["small/within", "small/across", "abxpy/data"])
def test_the_files_equal_abxpys_row_for_row(data, name, tmp_path, monkeypatch):
    monkeypatch.setattr(abxpy, "_TRIPLETS_AT_ONCE", 1000)
    stem = data / "abx" / name
    task = AbxpyTask(stem.with_suffix(".abx"))
    found = dtw(
        Features(next(stem.parent.glob("*.features"))).cut(task.items), task.pairs
    ).compute()
    task.write_distances(found, tmp_path / "t.distance")
    task.write_scores(found, tmp_path / "t.score")
    task.write_results(found, tmp_path / "t.csv")
    for suffix in (".distance", ".score"):
        ours, theirs = datasets(tmp_path / f"t{suffix}"), datasets(stem.with_suffix(suffix))
        assert list(ours) == list(theirs)
        for key, values in theirs.items():
            assert (ours[key].shape, ours[key].dtype) == (values.shape, values.dtype)
            np.testing.assert_allclose(ours[key], values, rtol=0, atol=1e-12)
    written = (tmp_path / "t.csv").read_text().replace('"', "")  # Quotes guard a `by` with commas.
    assert written == stem.with_suffix(".csv").read_text()
    with h5py.File(tmp_path / "t.distance") as file:
        assert file.attrs["done"] is np.True_


def test_columns_are_found_by_name_and_ids_may_be_numbers(tmp_path):
    task = AbxpyTask(write_task(tmp_path / "t.abx", files=[7, 7, 12]))
    assert task.items.values.tolist() == [["7", 0, 1], ["7", 1, 2], ["12", 2, 3]]
    assert task.pairs.tolist() == [[1, 0], [2, 0], [0, 1], [2, 1]]


def test_ties_score_zero_and_count_half(tmp_path):
    task, distances = AbxpyTask(write_task(tmp_path / "t.abx")), [np.inf, np.inf, 2, 1]
    task.write_scores(distances, tmp_path / "t.score")
    assert datasets(tmp_path / "t.score")["scores"].tolist() == [[0], [-1]]
    assert task.results(distances).values.tolist() == [["a", "b", "all", 0.25, 2]]


@pytest.mark.parametrize("label", ["=1+1", "@A(1)", "+A1", "'@"])
def test_a_formula_is_written_as_text_and_reads_back(label, tmp_path):
    task = AbxpyTask(write_task(tmp_path / "t.abx", label=label))
    task.write_results([1, 2] * 2, tmp_path / "r.csv")
    assert (tmp_path / "r.csv").read_text().splitlines()[1] == f"a\t'{label}\tall\t1.0\t2"
    assert read_table(tmp_path / "r.csv")["p_2"].tolist() == [label]


def test_a_pickle_in_the_task_is_never_run(tmp_path):
    pickled = f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode()
    with pytest.raises(shoal.InputError, match="as an ABXpy task"):
        AbxpyTask(write_task(tmp_path / "t.abx", kind=pickled))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("unique_pairs/data", 3, "name items that it lacks"),
        ("unique_pairs/data", -1, "name items that it lacks"),
        ("triplets/by_index", 9, "do not fit the file"),
        ("triplets/data", 2, "needs a pair that it lacks"),
        ("regressors/all/indexed_data", 9, "Cannot read"),
    ],
)
def test_a_damaged_task_is_refused(name, value, message, tmp_path):
    with h5py.File(write_task(tmp_path / "t.abx"), "a") as file:
        file[name][0] = value
    with pytest.raises(shoal.InputError, match=message):
        AbxpyTask(tmp_path / "t.abx").results(np.ones(4))


def test_a_failed_write_leaves_the_older_file(tmp_path):
    task, out = AbxpyTask(write_task(tmp_path / "t.abx")), tmp_path / "out"
    out.write_text("older")
    for distances, message in (([1.0], "has 4 pairs"), ([1, 2, np.nan, 1], "pair 2 is NaN")):
        with pytest.raises(shoal.InputError, match=message):
            task.write_distances(distances, out)
    os.utime(tmp_path / "t.abx", (1, 1))
    with pytest.raises(shoal.InputError, match="has changed"):
        task.write_scores(np.ones(4), out)
    assert out.read_text() == "older" and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("method", ["write_distances", "write_scores", "write_results"])
def test_the_task_file_is_never_overwritten(method, tmp_path):
    task = AbxpyTask(write_task(tmp_path / "t.abx"))
    with pytest.raises(shoal.InputError, match="is the task file"):
        getattr(task, method)(np.ones(4), tmp_path / "t.abx")
    assert AbxpyTask(tmp_path / "t.abx").n_triplets == 2
