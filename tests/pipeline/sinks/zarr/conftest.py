import dask.config
import pytest


@pytest.fixture(autouse=True)
def serial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set(scheduler="sync"):
        yield
