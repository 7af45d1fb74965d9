"""The public data sets, each with the settings that a user might write for it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from shoal.pipeline.io.tables import read_table
from shoal.tasks.linkage import Exact, Key, Nearest, String, evaluate, link


def each(method, *columns, **options):
    return [String(column, method, **options) for column in columns]


def febrl(folder, *names):
    tables = [read_table(folder / f"febrl/dataset{name}.csv").set_index("rec_id") for name in names]
    return tables, [table.index.to_series().str.split("-").str[1] for table in tables]


def labelled(folder, path, truth, *leaks):
    table = read_table(folder / path)
    return [table.drop(columns=[truth, *leaks])], table[truth]


def mapped(folder, *paths):
    *tables, truth = (read_table(folder / path) for path in paths)
    return [t.set_index("id") for t in tables], truth.set_axis(["left", "right"], axis="columns")


def discs(folder):
    table, truth = (read_table(folder / "cddb" / name) for name in ("cddb.csv", "gt.csv"))
    return [table.set_index("id")], truth.set_axis(["left", "right"], axis="columns")


def patents(folder):
    names = ["patstat_input.csv", "patstat_reference.csv"]
    table, truth = (read_table(folder / "patstat" / name).set_index("person_id") for name in names)
    return [table], truth["leuven_id"]


SETS = {
    "FEBRL 3": (febrl, "3"),
    "historical_50k": (
        labelled,
        "historical_50k/historical_figures_with_errors_50k.parquet",
        "cluster",
        "unique_id",
    ),
    "Chicago": (labelled, "chicago/csv_example_input_with_true_ids.csv", "True Id", "Id"),
    "restaurants": (labelled, "restaurants/restaurant-nophone-training.csv", "unique_id"),
    "DBLP-ACM": (
        mapped,
        "dblp_acm/DBLP2.csv",
        "dblp_acm/ACM.csv",
        "dblp_acm/DBLP-ACM_perfectMapping.csv",
    ),
    "Abt-Buy": (
        mapped,
        "abt_buy/abt.csv",
        "abt_buy/buy.csv",
        "abt_buy/abt_buy_perfect_mapping.csv",
    ),
    "Walmart-Amazon": (
        mapped,
        *(f"walmart_amazon/{name}.csv" for name in ("walmart", "amazon", "gt")),
    ),
    "IMDb-TMDB": (mapped, *(f"imdb_tmdb/{name}.csv" for name in ("imdb", "tmdb", "gt"))),
    "OAEI restaurants": (
        mapped,
        *(f"oaei_restaurants/{name}.csv" for name in ("rest1", "rest2", "gt")),
    ),
    "CDDB": (discs,),
    "patents": (patents,),
    "FEBRL 1": (febrl, "1"),
    "FEBRL 2": (febrl, "2"),
    "FEBRL 4": (febrl, "4a", "4b"),
}

SETTINGS = {
    "FEBRL 3": (
        each("jaro_winkler", "given_name", "surname", "address_1", "suburb")
        + each("levenshtein", "date_of_birth", "soc_sec_id", "postcode", edits=[1]),
        ["given_name", "surname", "date_of_birth", "postcode", "soc_sec_id"],
    ),
    "historical_50k": (
        each("jaro_winkler", "first_name", "surname", "birth_place")
        + each("levenshtein", "dob", "postcode_fake", edits=[1, 2])
        + [Exact("occupation")],
        ["surname", "dob", "postcode_fake", ("first_name", "birth_place")],
    ),
    "Chicago": (
        [
            *each("levenshtein", "Site name", "Address", clean="text"),
            Exact("Zip"),
            String("Phone", edits=[1]),
        ],
        [Key("Site name", first=5, clean="text"), Key("Address", word=0, clean="text"), "Phone"],
    ),
    "restaurants": (
        each("levenshtein", "name", "address", clean="text")
        + each("jaro_winkler", "city", "cuisine", clean="text"),
        [Key("name", first=3, clean="text"), Key("address", word=0, clean="text")],
    ),
    "DBLP-ACM": ([*each("tfidf", "title", "authors"), Exact("year")], Nearest("title")),
    "Abt-Buy": (each("tfidf", "name"), Nearest("name")),
}


class Task(NamedTuple):
    """Tables whose rows are numbered from 0, and each record's entity."""

    tables: list[pd.DataFrame]
    entities: list[np.ndarray]

    def linked(self, **options):
        return link(*self.tables, **options).compute(scheduler="sync", progress=False)

    def is_true(self, pairs):
        left, right = (pairs[side].to_numpy(int) for side in ("left", "right"))
        return self.entities[0][left] == self.entities[-1][right]

    def f1(self, found):
        """Of all pairs that share a cluster, or for a frame of just its pairs."""
        if isinstance(found, pd.DataFrame):
            return 2 * self.is_true(found).sum() / (len(found) + self._true_pairs())
        return evaluate(found, [*map(pd.Series, self.entities)]).loc["clusters", "f1"]

    def surest(self, found):
        """The share of true pairs among those at 0.99 or more."""
        return self.is_true(found.pairs[found.pairs["probability"] >= 0.99]).mean()

    def _true_pairs(self):
        ours, theirs = (pd.Series(each).value_counts() for each in (self.entities * 2)[:2])
        return (ours * theirs).sum() if len(self.tables) == 2 else (ours * (ours - 1)).sum() / 2


def load(data, name):
    """Return a data set as a `Task`. Where its truth is pairs, they are joined into entities."""
    read, *arguments = SETS[name]
    tables, truth = read(data / "linkage", *arguments)
    if isinstance(truth, pd.DataFrame):
        left = tables[0].index.get_indexer(truth["left"])
        right = tables[-1].index.get_indexer(truth["right"]) + sum(map(len, tables[:-1]))
        records = sum(map(len, tables))
        links = coo_array((np.ones(len(left)), (left, right)), (records, records))
        entities = connected_components(links, directed=False)[1]
    else:
        sides = zip(tables, truth if isinstance(truth, list) else [truth], strict=True)
        entities = pd.concat([own.loc[table.index] for table, own in sides]).factorize()[0]
    tables = [table.reset_index(drop=True) for table in tables]
    return Task(tables, np.split(entities, [len(table) for table in tables[:-1]]))


def configured(task, name):
    """Link with the settings that a user might write, and two tables one to one."""
    comparisons, blocking = SETTINGS[name]
    return task.linked(comparisons=comparisons, blocking=blocking, one_to_one=len(task.tables) == 2)
