"""A model and a fit's checkpoint, as the first release wrote them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.pipeline.checkpoint.migrate import Format1Digester
from shoal.pipeline.digest.frozen import FrozenDigester
from shoal.tasks.factors import ALS, halfstep, interactions
from shoal.tasks.factors.settings import Settings

STORED = Path(__file__).parent / "stored" / "factors"
SETTINGS = {"iterations": 2, "regularization": 0.5, "solver": "exact", "dtype": "float64"}
USERS = [[1.08743626, 0.46569878], [0.59872395, 0.25918521], [0.99950991, 0.42512672]]
ITEMS = [[0.77637459, 0.32601345], [0.74397477, 0.33520072], [0.03248394, 0.01427983]]


def check(model):
    assert model.get_params() == ALS(2, **SETTINGS).get_params()
    assert model.user_factors_.user.values.tolist() == ["007", "Zoë", "ann"]
    assert model.item_factors_["item"].values.tolist() == [10, 20, 30]
    np.testing.assert_allclose(model.user_factors_, USERS, atol=1e-8)
    np.testing.assert_allclose(model.item_factors_, ITEMS, atol=1e-8)
    np.testing.assert_allclose(model.losses_, [13.42158367, 3.71956855])
    assert model._model.seen_matrix().toarray().tolist() == [[2, 3, 0], [0, 4, 0], [5, 0, -2]]
    model.fold_in_items(features=pd.DataFrame({"calm": [0, 1]}, index=[40, 50]))
    predicted = [[0.50172884, 0.22966823], [0.53349337, 0.2206611]]
    np.testing.assert_allclose(model.item_factors_.sel(item=[40, 50]), predicted, atol=1e-7)


def test_the_model_opens():
    check(ALS.load(STORED / "model.npz"))


def fit(folder, *, in_parts=False, stale="raise", **settings):
    plays = pd.DataFrame(
        {"user": ["007", "007", "Zoë", "ann", "ann"], "item": [10, 20, 20, 10, 30]}
    ).assign(n=[1, 2, 3, 4, -1])
    moods = pd.DataFrame({"calm": [1, 0, 0.5]}, index=[10, 20, 30])
    X = shoal.map(pd.DataFrame, [plays[:2], plays[2:]]) if in_parts else plays
    options = {"item_features": moods, "checkpoint": folder, "scheduler": "sync", "stale": stale}
    return ALS(2, **SETTINGS | settings).fit(X, **options)


@pytest.fixture
def snapshots(tmp_path):
    for path in STORED.glob("als-*.npz"):
        shutil.copy(path, tmp_path)
    return tmp_path


@pytest.mark.parametrize("in_parts", [False, True])
def test_the_fit_resumes_with_nothing_left_to_do(snapshots, monkeypatch, in_parts):
    monkeypatch.setattr(halfstep, "_solve", lambda *_, **__: pytest.fail("It started over."))
    check(fit(snapshots, in_parts=in_parts))


def test_the_fit_goes_on_in_the_checkpoint_and_the_snapshots_go(snapshots, monkeypatch):
    real, solved = halfstep._solve, []
    expected = fit(None, iterations=4)
    monkeypatch.setattr(halfstep, "_solve", lambda *a, **k: solved.append(1) or real(*a, **k))
    fit(snapshots, iterations=3)
    assert not list(snapshots.glob("als*"))
    np.testing.assert_allclose(fit(snapshots, iterations=4).item_factors_, expected.item_factors_)
    assert len(solved) == 4


def test_other_or_damaged_snapshots_are_not_resumed(snapshots):
    with pytest.raises(shoal.CheckpointError, match="saved: alpha"):
        fit(snapshots, alpha=2)
    (snapshots / "als-items.npz").write_bytes(b"PK")
    with pytest.warns(UserWarning, match="damaged"):
        check(fit(snapshots))


def test_a_shared_model_is_known_to_a_checkpoint_as_it_was_before_like_threshold():
    model, older = (ALS.load(STORED / "model.npz") for _ in range(2))
    model.recommend("a stranger")
    del older.like_threshold
    settings = tuple.__new__(Settings, older._model.settings[:-1])
    older._model = older._model._replace(settings=settings)
    assert Format1Digester().digest(model) == FrozenDigester().digest(older)


def test_shared_interactions_are_known_to_a_checkpoint_as_they_were_before_highest():
    table, older = (interactions(pd.DataFrame({"user": [1, 1], "item": 2})) for _ in range(2))
    del vars(older)["highest"]
    assert Format1Digester().digest(table) == FrozenDigester().digest(older)
