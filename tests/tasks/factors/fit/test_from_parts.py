"""A fit from parts is the fit from the same rows in memory, bit for bit."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.pipeline.driver.stores import RunStores
from shoal.tasks.factors import ALS, interactions
from shoal.tasks.factors.data import parts
from shoal.tasks.factors.halfstep import RowBlock

SETTINGS = {"factors": 3, "iterations": 2, "confidence": "log"}


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch, tmp_path):
    monkeypatch.setattr(parts, "LARGE_BYTES", 0)
    monkeypatch.chdir(tmp_path)


def plays(rows=60_000, users=700):
    """Several blocks on each side, with repeated pairs whose sum depends on its order."""
    rng = np.random.default_rng(0)
    who, what = rng.integers(users, size=rows) * 3 - 50, rng.zipf(1.3, rows) % 400 * 10**12
    return pd.DataFrame({"user": who, "item": what, "plays": rng.normal(3, 2, rows)})


def cut(table, count=3):
    return [table.iloc[rows] for rows in np.array_split(np.arange(len(table)), count)]


def assert_same(found, expected):
    assert found.user_factors_.identical(expected.user_factors_)
    assert found.item_factors_.identical(expected.item_factors_)
    assert found.losses_.tolist() == expected.losses_.tolist()
    for own, other in zip(found._model.seen, expected._model.seen, strict=True):
        np.testing.assert_array_equal(own, other, strict=True)


@pytest.mark.parametrize("repeats", [True, False])
def test_parquet_on_a_cluster_whose_driver_opens_each_block_once(cluster, monkeypatch, repeats):
    table = plays() if repeats else plays().drop_duplicates(["user", "item"]).round()
    shoal.map(pd.DataFrame, cut(table.assign(note="x"))).to_parquet("plays").compute()
    real, opened = RunStores.load, []
    monkeypatch.setattr(RunStores, "load", lambda *a: opened.extend(x := real(*a)) or x)
    settings = SETTINGS | {"dtype": "float64" if repeats else "float32"}
    found = ALS(**settings).fit("plays", scheduler=cluster)
    blocks = sorted(value.number for value in opened if isinstance(value, RowBlock))
    assert len(blocks) > 1 and blocks == list(range(len(blocks)))
    assert_same(found, ALS(**settings).fit(table))
    sums = table.groupby(["user", "item"]).plays.sum().to_numpy()
    expected = np.sign(sums + 1e-30) * (1 + np.log1p(abs(sums)))
    np.testing.assert_allclose(found._model.seen.values, expected, rtol=1e-6)
    found.save("model")
    assert_same(ALS.load("model"), found)


@pytest.mark.parametrize(
    "text",
    [
        "Title\n\nuser;song;hours\n007;blue;1,5\nNA;blue;2,25\n007;red;1.200,5\n7;red;3\n",
        ",who,what\n0,7,1\n1,7.0,2\n2,8,2\n3,10,1\n",
        "1::5::2\n2::5::1\n1::6::4\n",
        'ann,blue\nbo,red\nbo,"gr\neen"\n' + "cy,gold\n" * 9 + "ann,red\n",
        '{"when": 1, "item": "a", "user": 5, "rating": 2}\n{"item": "b", "user": 6, "rating": 1}\n',
    ],
)
def test_text_is_understood_as_when_it_is_read_whole(tmp_path, monkeypatch, text):
    monkeypatch.setattr(
        parts, "_SAMPLE_BYTES", 60 if text.startswith("{") else 24 + 40 * (";" in text)
    )
    (tmp_path / "plays").write_text(text)
    assert_same(ALS(**SETTINGS).fit("plays"), ALS(**SETTINGS).fit(interactions("plays")))


def test_jobs_and_dask_frames_with_features_and_a_warm_start():
    table = plays(300, 20).astype({"item": str})
    features = pd.DataFrame({"length": map(len, table.item.unique())}, index=table.item.unique())
    given = {"item_features": features, "warm_start": ALS(**SETTINGS).fit(table[:100])}
    expected = ALS(**SETTINGS).fit(table, **given)
    for X in (shoal.map(pd.DataFrame, [table[:0], *cut(table)]), dd.from_pandas(table, 2)):
        assert_same(ALS(**SETTINGS).fit(X, **given), expected)


def test_a_checkpoint_serves_the_same_rows_however_they_come():
    table = plays(300, 20)
    ALS(2, iterations=1).fit(table, checkpoint="saved")
    resumed = ALS(2, iterations=2).fit(shoal.map(pd.DataFrame, cut(table)), checkpoint="saved")
    assert_same(resumed, ALS(2, iterations=2).fit(table))
    with pytest.raises(shoal.CheckpointError, match="the interactions"):
        ALS(2).fit(shoal.map(pd.DataFrame, cut(table[1:])), checkpoint="saved")


def frame(**columns):
    return pd.DataFrame({"user": [1, 2], "item": [3, 4], "n": [1.0, 2.0]} | columns)


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([], "has no rows"),
        ([frame()[:0]], "has no rows"),
        ([frame(), frame(n=[1, None])], "Part 2, column 'n', row 2: the value is missing"),
        ([frame(), frame(user=["a", "b"])], "all integers or all text"),
        ([frame(), frame().rename(columns={"user": "customer"})], "the same columns"),
        ([frame(n=[1e300, 1])], "too large for float32"),
        ([[1, 2]], "must be a DataFrame, not a list"),
    ],
)
def test_bad_parts_are_refused(frames, message):
    with pytest.raises(shoal.InputError, match=message):
        ALS(2).fit(shoal.map(lambda x: x, frames))


def test_files_that_the_workers_cannot_see_are_read_here(monkeypatch):
    def unseen(file):
        raise FileNotFoundError(2, "No such file or directory", file.path)

    frame().to_parquet("plays.parquet")
    monkeypatch.setattr(parts.TableFile, "check_unchanged", unseen)
    with pytest.warns(UserWarning, match="cannot see plays.parquet"):
        assert_same(ALS(2).fit("plays.parquet"), ALS(2).fit(frame()))


def test_the_command_names_columns_and_the_file_and_row_of_a_fault(cli):
    table = frame(other=[-5, 6], user=[1, None])
    table.to_parquet("plays.parquet", row_group_size=1)
    fit = ["factors", "fit", "plays.parquet", "--out", "model", "--cluster", "sync", "--json"]
    assert "plays.parquet, column 'user', row 2: the id is missing" in cli(*fit).stderr
    done = cli(*fit, "--user", "item", "--item", "n", "--value", "other")
    assert "items from 'n'" in done.stderr and "dislikes: 1 of them" in done.stderr
    assert json.loads(done.stdout)["interactions"] == 2
    assert_same(
        ALS.load("model"), ALS().fit(table[["item", "n", "other"]].set_axis(list("abc"), axis=1))
    )
