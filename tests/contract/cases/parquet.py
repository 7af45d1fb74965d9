import os
from pathlib import Path

import numpy as np
import pandas as pd

import shoal
from tests.contract.case import Case
from tests.contract.cases.stores import folder


def inputs():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"user": rng.integers(12, size=60), "stars": rng.integers(1, 6, size=60)})
    return {"table": table, "url": f"{folder()}/table", "partition_on": None}


def scored(rows):
    """Its types differ from batch to batch."""
    first = rows.user.iloc[0]
    kind = pd.Categorical([f"kind {first % 3}"] * len(rows))
    return rows.assign(score=rows.stars / 2 if first % 2 else rows.stars, kind=kind)


def stored(url):
    """Return the table and its files. The folder stays, for the next run to replace or resume."""
    paths = sorted(Path(url).rglob("*.parquet"))
    return pd.read_parquet(url), {os.path.relpath(x, url): x.read_bytes() for x in paths}


def of_batches(table, url, partition_on):
    job = shoal.map_batches(scored, table, batch_size=6)
    return job.to_parquet(url, partition_on=partition_on).then(stored)


def of_groups(table, url, partition_on):
    job = shoal.map_groups(scored, table, "user")
    return job.to_parquet(url, partition_on=partition_on).then(stored)


def check_batches(result, table, url, partition_on):
    expected = pd.concat([scored(table[n : n + 6]) for n in range(0, 60, 6)])
    pd.testing.assert_frame_equal(result[0], expected.astype({"kind": "category"}))


def check_groups(result, table, url, partition_on):
    expected = pd.concat([scored(group) for _, group in table.groupby("user")], ignore_index=True)
    found = result[0].sort_values("user", kind="stable", ignore_index=True)
    pd.testing.assert_frame_equal(found, expected.astype({"kind": "category"}))


def partitioned():
    return inputs() | {"partition_on": "kind"}


def bad_inputs():
    return [({"url": 3}, "URL"), ({"url": __file__}, "a file"), ({"partition_on": 1}, "name")]


CASES = [
    Case("to_parquet of batches", inputs, of_batches, check_batches, bad_inputs),
    Case("to_parquet of groups", partitioned, of_groups, check_groups, bad_inputs, unsaved=60),
]
