import pytest

import shoal


@pytest.fixture
def serial():
    with shoal.connect("sync"):
        yield
