import faulthandler
import gc
import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from tests.browser import browser, tab  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")
# Hypothesis also draws on the constants of whichever modules are loaded, which the seed cannot fix.
providers._get_local_constants = lambda: providers._local_constants

# Imports and Numba's compiler make millions of objects, and collections would keep walking them.
gc.set_threshold(20_000)


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make test`, and run by `make test-all`")
    config.addinivalue_line("markers", "long: left out of CI, and run by `make test-queues`")
    # A shell's background job ignores Ctrl-C, and so would the scripts that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Keep the stacks of a test process that crashes, which would be lost among the dots.
    if not hasattr(config, "workerinput"):
        config.crash_folder = tempfile.TemporaryDirectory()
        config.add_cleanup(config.crash_folder.cleanup)
        os.environ["SHOAL_TEST_CRASHES"] = config.crash_folder.name
    else:
        path = Path(os.environ["SHOAL_TEST_CRASHES"], config.workerinput["workerid"])
        faulthandler.enable(os.open(path, os.O_WRONLY | os.O_CREAT))


def pytest_collection_finish():
    gc.freeze()


def pytest_terminal_summary(terminalreporter, config):
    for path in Path(os.environ["SHOAL_TEST_CRASHES"]).iterdir():
        if stacks := path.read_text():
            terminalreporter.section(f"the crash of {path.name}")
            cause, *threads = stacks.split("\n\n")
            current = [thread for thread in threads if thread.startswith("Current")] or threads
            terminalreporter.write_line("\n".join([cause, *current[0].splitlines()[:25]]))


@pytest.fixture(scope="session", autouse=True)
def private_settings(tmp_path_factory):
    """Keep the tests, and the processes that they start, out of the user's own state folder."""
    import dask.config

    folder = str(tmp_path_factory.mktemp("state"))
    # Which test is the first to need a kernel must not change what it prints.
    chosen = {"shoal.state-folder": folder, "shoal.compile-notice": False}
    with pytest.MonkeyPatch.context() as patch, dask.config.set(chosen):
        patch.setenv("DASK_SHOAL__STATE_FOLDER", folder)
        patch.setenv("DASK_SHOAL__COMPILE_NOTICE", "False")
        yield


@pytest.fixture(scope="session", autouse=True)
def lasting_children():
    """Keep child processes when a connection closes: new ones would import everything again."""
    import shoal.pipeline.worker.task  # noqa: F401
    from shoal.cluster.connect import on_processes_closed

    on_close = on_processes_closed.copy()
    on_processes_closed.clear()
    return on_close


@pytest.fixture
def new_children(lasting_children):
    """Start with no child process, and end them when a connection closes, as a user's does."""
    from shoal.cluster.connect import on_processes_closed
    from shoal.pipeline.isolation.pool import children

    children.end_idle()
    on_processes_closed.extend(lasting_children)
    yield
    on_processes_closed.clear()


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


@pytest.fixture(scope="session")
def cluster():
    """A client of a plain Dask cluster with two worker processes. It is not the default client."""
    from tests.support import dask_cluster

    with dask_cluster(workers=2) as client:
        yield client


@pytest.fixture(params=["sync", "threads", "processes", "cluster"])
def scheduler(request):
    """Each kind of scheduler, as the current one."""
    yield from _connected(request)


@pytest.fixture(params=["processes", "cluster"])
def isolating(request):
    """Each kind of scheduler that runs users' code in child processes, as the current one."""
    yield from _connected(request)


def _connected(request):
    import shoal

    target = request.getfixturevalue("cluster") if request.param == "cluster" else request.param
    with shoal.connect(target, workers=None if request.param == "cluster" else 2, quiet=True):
        yield request.param


@pytest.fixture
def calls(tmp_path):
    from tests.support import Calls

    return Calls(tmp_path / "calls.log")
