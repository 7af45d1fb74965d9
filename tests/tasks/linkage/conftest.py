import pytest

from shoal.tasks.linkage.demo import generate_people


@pytest.fixture(scope="session")
def people():
    table, truth = generate_people(1500, seed=1)
    return table.drop(columns="record"), truth
