import pytest

import shoal
from shoal.tasks.factors import ALS
from tests.tasks.factors.oracle import CONFIDENCE, PLAYS


@pytest.fixture(autouse=True, scope="module")
def in_this_process():
    with shoal.connect("sync"):
        yield


@pytest.fixture
def model():
    return ALS(4, iterations=3).fit(CONFIDENCE)


@pytest.fixture
def labelled():
    return ALS(2, iterations=3).fit(PLAYS)
