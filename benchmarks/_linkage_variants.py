"""Other shapes of task, made from the public data sets."""

import numpy as np
import pandas as pd

from benchmarks._linkage_sets import Task


def _rows(task, rows):
    sides = list(zip(task.tables, task.entities, rows, strict=True))
    tables = [table.iloc[own].reset_index(drop=True) for table, _, own in sides]
    return Task(tables, [entities[own] for _, entities, own in sides])


def fewer_partners(task, share, rng):
    """Only a share of the entities stay in both tables."""
    draws = rng.random(max(map(max, task.entities)) + 1)
    left, right = (draws[entities] for entities in task.entities)
    return _rows(task, [left > (1 - share) / 2, right < (1 + share) / 2])


def with_duplicates(task, copies, rng):
    """Each right record has this many copies on average, in which some values lose a word."""
    rows = np.arange(len(task.tables[1]))
    again = np.repeat(rows, rng.geometric(1 / (1 + copies), len(rows)) - 1)
    grown = _rows(task, [slice(None), np.concatenate([rows, again])])

    def shortened(value):
        words = value.split() if isinstance(value, str) else []
        if len(words) < 4 or rng.random() < 0.6:
            return value
        return " ".join(np.delete(words, rng.integers(len(words))))

    table = grown.tables[1]
    grown.tables[1] = pd.concat([table[: len(rows)], table[len(rows) :].map(shortened)])
    return grown


def moved_values(task, share, rng):
    """A share of the values leave their column for the end of the first one."""
    tables = [table.copy() for table in task.tables]
    for table in tables:
        first, *others = table.columns
        for name in others:
            moves = (rng.random(len(table)) < share) & table[name].notna()
            table.loc[moves, first] = table[first].fillna("") + " " + table[name]
            table.loc[moves, name] = None
    return Task(tables, task.entities)


def as_two_tables(task, share, rng):
    """One table is dealt into two, which both have duplicates."""
    is_left = rng.random(len(task.tables[0])) < share
    return _rows(Task(task.tables * 2, task.entities * 2), [is_left, ~is_left])


def as_one_table(task, share, rng):
    """Two tables are stacked, with a share of the entities in both."""
    tables, entities = fewer_partners(task, share, rng)
    return Task([pd.concat(tables, ignore_index=True)], [np.concatenate(entities)])


VARIANTS = {
    "Abt-Buy, 20% with a partner": ("Abt-Buy", fewer_partners, 0.2),
    "DBLP-ACM, 20% with a partner": ("DBLP-ACM", fewer_partners, 0.2),
    "Abt-Buy, duplicates added on the right": ("Abt-Buy", with_duplicates, 0.3),
    "DBLP-ACM, duplicates added on the right": ("DBLP-ACM", with_duplicates, 1.5),
    "Walmart-Amazon, half of the values moved": ("Walmart-Amazon", moved_values, 0.5),
    "DBLP-ACM, half of the values moved": ("DBLP-ACM", moved_values, 0.5),
    "Chicago as two tables": ("Chicago", as_two_tables, 0.5),
    "FEBRL 3 as two tables": ("FEBRL 3", as_two_tables, 0.5),
    "Abt-Buy as one table": ("Abt-Buy", as_one_table, 0.8),
}


def variant(load, name):
    """Return a `Task`, given what loads a data set by its name."""
    source, change, amount = VARIANTS[name]
    return change(load(source), amount, np.random.default_rng(7))
