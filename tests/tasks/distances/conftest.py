import json

import pytest

import shoal


@pytest.fixture(autouse=True)
def in_this_process():
    with shoal.connect("sync"):
        yield


@pytest.fixture(scope="session")
def expected(data):
    return json.loads((data / "abx" / "expected.json").read_text())
