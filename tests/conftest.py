import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets."""
    folder = os.environ.get("SHOAL_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set SHOAL_DATA to the folder of public data sets")
    return Path(folder).resolve()


@pytest.fixture
def cli():
    """Run `shoal ARGUMENTS...` in this process; the result has exit_code, stdout and stderr."""
    from click.testing import CliRunner

    from shoal.cli import main

    def invoke(*arguments):
        return CliRunner().invoke(main, [str(word) for word in arguments], catch_exceptions=False)

    return invoke
