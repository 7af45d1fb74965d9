import functools

import pytest

import shoal


@pytest.fixture(scope="session")
def slurm_daemons():
    from tests.system.slurm import running

    with running() as slurm:
        yield slurm


@pytest.fixture
def slurm(slurm_daemons, tmp_path, monkeypatch):
    """Slurm with an empty queue. Jobs start in the test's own folder."""
    monkeypatch.chdir(tmp_path)
    yield slurm_daemons
    slurm_daemons.cancel_all()


@pytest.fixture
def on_slurm(slurm):
    return functools.partial(shoal.connect, "slurm", host="127.0.0.1")


@pytest.fixture
def network():
    from tests.system.network import namespaces

    with namespaces() as made:
        yield made
