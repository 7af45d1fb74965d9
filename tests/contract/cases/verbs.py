import math
import operator
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

import shoal
from tests.contract.case import Case


def events(day, rng):
    return [(f"user {user}", float(rng.random())) for user in rng.integers(23, size=day * 9)]


def is_large(event):
    return event[1] > 0.3


def scaled(event, rng):
    return event[0], event[1] * 10.0 ** rng.integers(9)


def total(group):
    return group[0], sum(amount for _, amount in group[1])


def stream(*position):
    return np.random.default_rng(np.random.SeedSequence(3, spawn_key=position))


def records(days):
    return shoal.map(int, days).flat_map(events, seed=3).filter(is_large)


def looped(days):
    each = (enumerate(events(day, stream(n))) for n, day in enumerate(days))
    return [((n, k), x) for n, own in enumerate(each) for k, x in own if is_large(x)]


def check_records(result, days):
    assert result == [event for _, event in looped(days)]


def check_sum(result, days):
    assert result == pytest.approx(math.fsum(event[1] for _, event in looped(days)), rel=1e-12)


def totals(days, key=operator.itemgetter(0), partitions=None):
    return records(days).group_by(key, partitions=partitions).map(total)


def check_totals(result, days):
    amounts = defaultdict(list)
    for _, (user, amount) in looped(days):
        amounts[user].append(amount)
    assert sorted(result) == sorted((user, sum(own)) for user, own in amounts.items())


def scaled_or_none(event, rng):
    return None if event[0] == "user 7" else [scaled(event, rng)]


def check_scaled(result, days):
    assert result == [scaled(x, stream(*at)) for at, x in looped(days) if x[0] != "user 7"]


def ratings():
    rng = np.random.default_rng(0)
    users = pd.Categorical(rng.choice(["ann", "bo", "cy", None], 600))
    return pd.DataFrame({"user": users, "year": rng.integers(4, size=600), "x": rng.random(600)})


def running_total(group):
    return group.assign(total=group["x"].cumsum())


def check_running_totals(result, table, by):
    expected = table.assign(total=table.groupby(by, dropna=False, observed=True)["x"].cumsum())
    in_order = [frame.sort_values("x", ignore_index=True) for frame in (result, expected)]
    pd.testing.assert_frame_equal(*in_order)


def days():
    return {"days": list(range(12))}


CASES = [
    Case("flat_map and filter", days, records, check_records, list),
    Case(
        "reduce of records",
        days,
        lambda days: records(days).map(operator.itemgetter(1)).reduce(operator.add),
        check_sum,
        list,
    ),
    Case(
        "flat_map of records",
        days,
        lambda days: records(days).flat_map(scaled_or_none, seed=3),
        check_scaled,
        list,
    ),
    Case(
        "group_by",
        days,
        totals,
        check_totals,
        lambda: [({"key": 1.5}, "group by"), ({"partitions": 0}, "partitions")],
    ),
    Case(
        "map_groups",
        lambda: {"table": ratings(), "by": ["user", "year"]},
        lambda table, by: shoal.map_groups(running_total, table, by),
        check_running_totals,
        lambda: [({"by": "name"}, "no column 'name'"), ({"table": [1]}, "needs a DataFrame")],
        unsaved=38,
    ),
]
