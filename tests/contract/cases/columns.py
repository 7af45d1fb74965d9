import numpy as np
import pandas as pd

from shoal.tasks import columns
from tests.contract.case import Case


def inputs():
    rng = np.random.default_rng(0)
    table = {f"level{n}": rng.integers(n, size=200) for n in range(1, 7)}
    table["name"] = [f"n{n}" for n in range(200)]
    table["weight"] = rng.random(200)
    table["seen"] = rng.choice([1.0, np.nan], 200)
    return {"table": pd.DataFrame(table)}


def check(result, table):
    assert result["distinct"].to_dict() == table.nunique().to_dict()
    assert result["missing"].to_dict() == table.isna().sum().to_dict()
    kinds = {"constant": "level1", "binary": "level2", "presence": "seen", "identifier": "name"}
    for kind, name in kinds.items():
        assert result.index[result[kind]].tolist() == [name]


CASES = [
    Case(
        name="columns.screen",
        inputs=inputs,
        build=columns.screen,
        check=check,
        bad_inputs=lambda: [
            ({"table": [1, 2]}, "must be a pandas or Dask DataFrame"),
            ({"table": pd.Series([1])}, "not a Series"),
            ({"table": pd.DataFrame([[1, 2]], columns=["a", "a"])}, "two columns named 'a'"),
            ({"slack": -1}, "slack"),
        ],
    )
]
