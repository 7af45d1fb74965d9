"""A model and a fit's checkpoint, as the first release wrote them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from shoal.tasks.factors import ALS
from shoal.tasks.factors.fit import snapshots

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


def test_the_fit_resumes_with_nothing_left_to_do(tmp_path, monkeypatch):
    for path in STORED.glob("als-*.npz"):
        shutil.copy(path, tmp_path)
    monkeypatch.setattr(snapshots.Snapshots, "save", lambda *_: pytest.fail("It started over."))
    plays = pd.DataFrame(
        {"user": ["007", "007", "Zoë", "ann", "ann"], "item": [10, 20, 20, 10, 30]}
    )
    moods = pd.DataFrame({"calm": [1, 0, 0.5]}, index=[10, 20, 30])
    options = {"item_features": moods, "checkpoint": tmp_path, "scheduler": "sync"}
    check(ALS(2, **SETTINGS).fit(plays.assign(n=[1, 2, 3, 4, -1]), **options))
