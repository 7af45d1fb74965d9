"""Every later shoal opens these files as this one does. They are never written again."""

import operator
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from shoal import InputError
from shoal.tasks import linkage
from shoal.tasks.linkage import Block, Key, Model, Settings
from shoal.tasks.linkage.model.fellegi_sunter import Relatives

STORED = Path(__file__).parent / "stored/linkage"
FUNCTIONS = {"eq": operator.eq}
SETTINGS = Settings(
    (
        linkage.String("name", "jaro_winkler", clean="text", cuts=[0.9]),
        linkage.String("name", edits=[2], label="spelling"),
        linkage.Date("born", days=30, format="%Y-%m-%d"),
        linkage.Exact("town", placeholders=["néant", "00000"]),
        linkage.Numeric("income", "gauss", scale=0.25, relative=True, cuts=[0.5]),
        linkage.Geo("lat", "lon", offset=0.1, placeholders=[0], cuts=[0.5]),
        linkage.Set("tags", "dice", separator=";", cuts=[0.5]),
        linkage.Custom("code", operator.eq),
    ),
    (
        Block("town", Key("name", word=-1, first=3), max_size=1000),
        linkage.SortedNeighbourhood("born", window=5),
        linkage.Nearest(Key("name", clean="case", last=4), k=2),
    ),
)
MODEL = Model(
    SETTINGS,
    m=[np.array([0.25, 0.75] if n == 3 else [0.125, 0.25, 0.625]) for n in range(8)],
    u=[np.array([0.75, 0.25] if n == 3 else [0.75, 0.1875, 0.0625]) for n in range(8)],
    lifts=[n / 8 for n in range(8)],
    prior=0.001,
    records=3,
    converged=True,
    iterations=7,
    relatives=Relatives((0, 2), 1.5),
)


def test_settings():
    assert Settings.load(STORED / "settings.yaml", functions=FUNCTIONS) == SETTINGS


def test_a_model_and_what_it_says_of_pairs():
    model = Model.load(STORED / "model.json", functions=FUNCTIONS)
    for field in fields(Model):
        np.testing.assert_equal(getattr(model, field.name), getattr(MODEL, field.name))
    table = pd.read_csv(STORED / "people.csv", dtype=str)
    pairs = linkage.score(table, model=model, threshold=0).compute(scheduler="sync")
    np.testing.assert_allclose(
        pairs["probability"], [0.5488957, 1.2872933e-7, 1.2872933e-7], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("kind", "name", "mark"),
    [(Settings, "settings.yaml", "version: "), (Model, "model.json", '"version": ')],
)
def test_a_later_version_is_refused(tmp_path, kind, name, mark):
    text = (STORED / name).read_text("utf-8")
    (tmp_path / name).write_text(text.replace(f"{mark}1", f"{mark}9"), "utf-8")
    with pytest.raises(InputError, match=r"has version 9.*Upgrade shoal"):
        kind.load(tmp_path / name, functions=FUNCTIONS)
