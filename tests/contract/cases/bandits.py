import numpy as np

from shoal.tasks.bandits import Bandit
from tests.contract.case import Case
from tests.tasks.bandits import oracle


def inputs():
    *log, queries = oracle.random_log(queries=2000)
    bandit = Bandit(arms=oracle.ARMS, epsilon=0.3, n_neighbors=10).fit(*log, scheduler="sync")
    return {"bandit": bandit, "log": log, "queries": queries}


def build(*, bandit, log, queries):
    return bandit.decide(queries, call=0)


def check(result, *, bandit, log, queries):
    expected = oracle.linucb(*log, queries[::10], n_neighbors=10)
    np.testing.assert_allclose(result.scores[::10], expected)
    assert 0.17 < (result.arms != result.scores.idxmax(axis=1)).mean() < 0.23


def bad_inputs():
    return [({"queries": np.ones((5, 3))}, "3 features"), ({"queries": [[np.inf] * 4]}, "is inf")]


CASES = [Case("bandits.Bandit.decide", inputs, build, check, bad_inputs)]
