"""Large labels stay apart in the workloads, and no mask is dropped."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.tasks import columns, detection, distances, factors, hawkes, spikes
from shoal.tasks.bandits import Bandit
from shoal.tasks.factors.io.id_lists import typed_like

BIG = 2**60 + 1
SIGNED, UNSIGNED = np.array([BIG, BIG + 1]), np.array([2**63 + 1, 2**63 + 2], "uint64")
ALL = [*SIGNED.tolist(), *UNSIGNED.tolist()]


@pytest.fixture(autouse=True)
def here():
    with shoal.connect("sync", quiet=True):
        yield


def test_arms():
    bandit = Bandit("greedy").fit(None, SIGNED, [0, 0]).partial_fit(None, UNSIGNED, [0, 1])
    assert bandit.arms_.tolist() == ALL and bandit.predict(1).tolist() == ALL[-1:]


def test_processes():
    events = [hawkes.Events([1, 2], names, 3) for names in (SIGNED, UNSIGNED)]
    network = hawkes.Network([1] * 4, 0.1, hawkes.LogisticNormal(1))
    assert hawkes.log_likelihood(events, network).compute().receiver.values.tolist() == ALL


def test_units_and_sequences():
    names = [BIG, BIG + 1, 0.5]
    trains = {name: [10 * n] for n, name in enumerate(names)}
    assert spikes.match(trains, trains, delta=1).compute().partner.values.tolist() == names
    assert distances.dtw(trains, metric="edit").compute().a.values.tolist() == names


def test_videos():
    truth = pd.DataFrame({"video": SIGNED, "start": [0, 5], "end": [1, 6], "label": "a"})
    vague = truth.assign(video=UNSIGNED)
    job = detection.evaluate(truth, truth.assign(score=1), 0.5, protocol="thumos", ambiguous=vague)
    assert job.compute().matched.values.ravel().tolist() == [0, 1]


def test_distinct_values_across_partitions():
    parts = [pd.DataFrame({"id": ids}) for ids in (SIGNED, UNSIGNED)]
    lazy = dd.from_map(lambda n: parts[n], [0, 1], enforce_metadata=False)
    assert columns.screen(lazy).compute()["distinct"].item() == 4
    rows = [[n + BIG, 0.5] for n in range(3)]
    assert columns.ColumnScreen("constant").fit_transform(rows).tolist() == [x[:1] for x in rows]


def test_users_and_their_times():
    plays = pd.DataFrame({"user": ALL, "item": 1, "at": BIG - np.arange(4)})
    table = factors.interactions(plays, user="user", item="item", time="at")
    assert table.times.tolist() == plays["at"].tolist()
    model = factors.ALS(factors=1, iterations=1).fit(table)
    wanted = typed_like([str(BIG + 1)], model.user_factors_.indexes["user"])
    assert model.recommend(wanted).items.user.values.tolist() == [BIG + 1]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: factors.ALS().fit(x),
        lambda x: Bandit().fit(x, ["a", "b"], [0, 1]),
        lambda x: Bandit("greedy").fit(None, x[0], [0, 1]),
        lambda x: hawkes.sample(x, hawkes.Basis([[1]]), seed=0),
        lambda x: spikes.ChannelPCA(1).fit([x]),
        lambda x: spikes.match({1: x[0]}, {}, delta=1),
        lambda x: columns.ColumnScreen().fit(x),
    ],
)
def test_masked_values_are_refused(call):
    with pytest.raises(shoal.InputError, match="masked values"):
        call(np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]]))
