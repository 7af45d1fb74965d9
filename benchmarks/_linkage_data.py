"""The tables and settings that the linkage benchmarks share. Peers' environments import this."""

from pathlib import Path
from typing import Any

from benchmarks.harness import public_data

NAMES = ["first_name", "surname", "birth_place"]
CODES = ["dob", "postcode_fake"]
COLUMNS = [*NAMES, *CODES, "occupation"]


def historical() -> tuple[Any, Any, str]:
    """Return historical_50k without the columns that give its truth away, the truth and a name."""
    import pandas as pd

    if folder := public_data():
        path = folder / "linkage/historical_50k/historical_figures_with_errors_50k.parquet"
        table = pd.read_parquet(path)
        return table.drop(columns=["unique_id", "cluster"]), table["cluster"], "historical_50k"
    from shoal.tasks.linkage.demo import generate_people

    table, truth = generate_people(31_000)
    table = table[["forename", "family", "town", "born", "phone", "street"]]
    return table.set_axis(COLUMNS, axis="columns"), truth, "generated people (no SHOAL_DATA)"


def mostly_distinct(rows: int) -> Any:
    """Draw rows from `historical`, with two substitutions a value, 20% duplicates and 3% nulls."""
    import numpy as np
    import pandas as pd

    rng, source = np.random.default_rng(0), historical()[0]
    entities = np.arange(rows)
    entities[rows * 4 // 5 :] = rng.integers(rows * 4 // 5, size=rows - rows * 4 // 5)
    columns = {}
    for name in COLUMNS:
        values = rng.choice(source[name].dropna().to_numpy(str), rows)
        letters = values.view(np.uint32).reshape(rows, -1)
        for _ in range(2 * (name != "occupation")):
            at = rng.integers(np.maximum(np.char.str_len(values), 1))
            letters[np.arange(rows), at] = rng.integers(ord("a"), ord("z") + 1, rows)
        columns[name] = pd.Series(values[entities]).mask(rng.random(rows) < 0.03)
    keys = {key: rng.integers(rows * 33 // 400, size=rows)[entities] for key in ("key1", "key2")}
    return pd.DataFrame(columns | keys).iloc[rng.permutation(rows)]


def save(folder: Path, table: Any, truth: Any = None) -> None:
    """Write a table, with its rows numbered in `unique_id`, and each row's entity."""
    import numpy as np
    import pandas as pd

    table.assign(unique_id=range(len(table))).to_parquet(folder / "table.parquet", index=False)
    if truth is not None:
        np.save(folder / "truth.npy", pd.factorize(pd.Series(truth))[0])


def load(folder: Path) -> Any:
    import pandas as pd

    return pd.read_parquet(folder / "table.parquet")


def our_comparisons() -> list[Any]:
    from shoal.tasks import linkage

    names = [linkage.String(name, "jaro_winkler", cuts=[0.92, 0.8]) for name in NAMES]
    codes = [linkage.String(name, edits=[1, 2]) for name in CODES]
    return [*names, *codes, linkage.Exact("occupation")]


def cluster_f1(clusters: Any, folder: Path) -> float:
    """Score each row's cluster against the saved truth."""
    import numpy as np
    import pandas as pd

    from shoal.tasks import linkage

    found = pd.DataFrame({"id": range(len(clusters)), "cluster": clusters})
    return float(linkage.evaluate(found, pd.Series(np.load(folder / "truth.npy")))["f1"].iloc[0])
