"""The work of `verbs`: each with its input, its two contenders, and what they must agree on."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

import shoal

FILE_ROWS = 1_000_000


class Work(NamedTuple):
    title: str
    size: int
    #: Writes the input of a size to a folder.
    prepare: Callable[[str, int], None]
    #: Given that folder, the size and a path for the output. Theirs also takes a setting.
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    peer: str
    settings: list[Any]
    #: Turns what a contender returned, and its output, into numbers that must be equal.
    summary: Callable[[Any, str], list[Any]]


# Python records.

RECORDS_A_FILE, RECORDS_A_USER = 50_000, 20


def events(file, users):
    start = file * RECORDS_A_FILE
    return [(f"user{n * 7919 % users}", n % 997) for n in range(start, start + RECORDS_A_FILE)]


def is_valid(event):
    return event[1] % 10


def median(group):
    user, own = group
    return user, sorted(amount for _, amount in own)[len(own) // 2]


def records_on_shoal(_, size, out):
    files = shoal.map(
        events, range(size // RECORDS_A_FILE), shared={"users": size // RECORDS_A_USER}
    )
    return files.flat_map(iter).filter(is_valid).group_by(itemgetter(0)).map(median).compute()


def records_on_bag(_, size, out, setting):
    import dask.bag

    shuffle, partitions = setting
    files = dask.bag.from_sequence(range(size // RECORDS_A_FILE), npartitions=partitions)
    valid = files.map(events, users=size // RECORDS_A_USER).flatten().filter(is_valid)
    return valid.groupby(itemgetter(0), shuffle=shuffle).map(median).compute()


def sum_of_medians(medians, _):
    return [len(medians), sum(int(user[4:]) * amount for user, amount in medians)]


# Tables.

ROWS_A_GROUP, FEATURES = 400, list("abcdef")
WEIGHTS = np.linspace(-1, 1, len(FEATURES))


def write_parts(folder, size, columns):
    import pandas as pd

    for start in range(0, size, FILE_ROWS):
        part = {"id": np.arange(start, start + FILE_ROWS), **columns(np.random.default_rng(start))}
        pd.DataFrame(part).to_parquet(f"{folder}/{start:012}.parquet")


def write_ratings(folder, size):
    def columns(rng):
        users = rng.integers(size // ROWS_A_GROUP, size=FILE_ROWS)
        return {"user": users, "day": rng.random(FILE_ROWS), "stars": rng.random(FILE_ROWS)}

    write_parts(folder, size, columns)


def trend(ratings):
    import pandas as pd

    day, stars = ratings["day"].to_numpy(), ratings["stars"].to_numpy()
    slope = np.cov(day, stars)[0, 1] / day.var()
    return pd.DataFrame({"id": [ratings["id"].min()], "value": [slope]})


def groups_on_shoal(folder, _, out):
    shoal.map_groups(trend, shoal.read_table(folder), "user").to_parquet(out).compute()


def groups_on_dask(folder, _, out, shuffle):
    import dask.dataframe

    groups = dask.dataframe.read_parquet(folder).groupby("user")[["id", "day", "stars"]]
    trends = groups.apply(trend, meta={"id": "i8", "value": "f8"}, shuffle_method=shuffle)
    trends.to_parquet(out, write_index=False)


def write_features(folder, size):
    write_parts(folder, size, lambda rng: {name: rng.random(FILE_ROWS) for name in FEATURES})


def predict(rows):
    return rows[["id"]].assign(value=1 / (1 + np.exp(-rows[FEATURES].to_numpy() @ WEIGHTS)))


def predictions_on_shoal(folder, _, out, **options):
    shoal.map_batches(predict, shoal.read_table(folder)).to_parquet(out).compute(**options)


def saved_predictions_on_shoal(folder, size, out):
    predictions_on_shoal(folder, size, out, checkpoint=f"{out}.run")


def predictions_on_dask(folder, _, out, split):
    import dask.dataframe

    rows = dask.dataframe.read_parquet(folder, split_row_groups=split)
    rows.map_partitions(predict, meta={"id": "i8", "value": "f8"}).to_parquet(
        out, write_index=False
    )


def sums_of_table(_, out):
    import pyarrow.dataset

    batches = pyarrow.dataset.dataset(out).to_batches(batch_readahead=0, fragment_readahead=0)
    sums = [(len(x), np.dot(x["id"].to_numpy() % 101, x["value"].to_numpy())) for x in batches]
    return np.sum(sums, axis=0).tolist()


# Tiles.

DAYS, TILE = 400, 100


def write_cube(folder, size):
    import dask.array
    import xarray as xr

    lats, lons = 5 * TILE, size // (DAYS * 4 * 5 * TILE)
    heat = dask.array.random.default_rng(0).random(
        (DAYS, lats, lons), dtype="float32", chunks=(DAYS, TILE, TILE)
    )
    coordinates = {"day": np.arange(DAYS), "lat": np.arange(lats) / 9, "lon": np.arange(lons) / 9}
    cube = xr.Dataset({"heat": (list(coordinates), heat)}, coordinates)
    cube.to_zarr(f"{folder}/cube.zarr", consolidated=False)


def open_cube(path):
    import xarray as xr

    return xr.open_zarr(path, consolidated=False)


def anomaly(tile):
    return tile - tile.mean("day")


def tiles_on_shoal(folder, _, out):
    cube = open_cube(f"{folder}/cube.zarr")
    shoal.map_batches(anomaly, cube, dim=["lat", "lon"]).to_zarr(out).compute()


def tiles_on_xarray(folder, _, out, setting):
    cube = open_cube(f"{folder}/cube.zarr")
    cube.map_blocks(anomaly, template=cube).to_zarr(out, consolidated=False)


def sums_of_cube(_, out):
    cube = open_cube(out)
    weighted = cube["heat"].isel(day=7).compute(scheduler="sync") * cube["lat"] * cube["lon"]
    return [cube["heat"].size, float(abs(weighted).sum())]


WORK = {
    "records": Work(
        "`flat_map`, `filter`, `group_by` and `map` over 10 million Python records",
        10**7,
        lambda folder, size: None,
        records_on_shoal,
        records_on_bag,
        "`dask.bag`",
        [("disk", 8), ("tasks", 2), ("tasks", 8)],
        sum_of_medians,
    ),
    "groups": Work(
        "A function on each of 50,000 groups of 20 million rows, Parquet to Parquet",
        2 * 10**7,
        write_ratings,
        groups_on_shoal,
        groups_on_dask,
        "`groupby.apply`",
        ["p2p", "tasks"],
        sums_of_table,
    ),
    "predictions": Work(
        "Predictions over 30 million rows, Parquet to Parquet",
        3 * 10**7,
        write_features,
        predictions_on_shoal,
        predictions_on_dask,
        "`map_partitions`",
        [False],
        sums_of_table,
    ),
    "tiles": Work(
        "A function on each tile of a 4 GB Dataset, Zarr to Zarr",
        4 * 10**9,
        write_cube,
        tiles_on_shoal,
        tiles_on_xarray,
        "`xarray.map_blocks`",
        [None],
        sums_of_cube,
    ),
}
WORK["saved"] = WORK["predictions"]._replace(
    title="The same with a checkpoint", ours=saved_predictions_on_shoal
)
