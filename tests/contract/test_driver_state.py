"""Workers compute what the driver would."""

import decimal
import importlib
import os
import sys
import textwrap
import warnings

import dask
import numpy as np
import pandas as pd
import pytest
import sklearn
import xarray as xr
from sklearn.exceptions import ConvergenceWarning

import shoal
from tests.support import run_script


def in_every_way(function, item=0):
    """Return a function's results from a child or a thread, a kernel's thread, and two graphs."""
    return [
        *shoal.map(function, [item]).compute(),
        *shoal.map(function, [item], releases_gil=True).submit().result(),
        *dask.compute(shoal.map(function, [item]))[0],
        shoal.submit(dask.delayed(function)(item)).result(),
    ]


def settings(_):
    try:
        warnings.warn("slow", ConvergenceWarning, stacklevel=1)
        raised = False
    except ConvergenceWarning:
        raised = True
    return (
        raised,
        np.geterr()["divide"],
        str(np.array([1 / 3])),
        pd.get_option("display.precision"),
        sklearn.get_config()["transform_output"],
        xr.get_options()["arithmetic_join"],
        str(decimal.Decimal(1) / 3),
        sys.getrecursionlimit(),
        os.environ.get("SHOAL_TEST_RATE"),
    )


@pytest.mark.filterwarnings("ignore:slow")
def test_settings_follow_the_driver_there_and_back(scheduler, monkeypatch):
    usual, limit = settings(0), sys.getrecursionlimit()
    with (
        monkeypatch.context() as patch,
        warnings.catch_warnings(),
        np.errstate(divide="raise"),
        np.printoptions(precision=2),
        pd.option_context("display.precision", 3),
        sklearn.config_context(transform_output="pandas"),
        xr.set_options(arithmetic_join="exact"),
        decimal.localcontext(prec=4),
    ):
        warnings.simplefilter("error", ConvergenceWarning)
        patch.setenv("SHOAL_TEST_RATE", "3")
        sys.setrecursionlimit(4321)
        try:
            chosen = (True, "raise", "[0.33]", 3, "pandas", "exact", "0.3333", 4321, "3")
            assert in_every_way(settings) == [chosen] * 4
            assert shoal.map(abs, [0]).then(settings).submit().result() == chosen
        finally:
            sys.setrecursionlimit(limit)
    assert in_every_way(settings) == [usual] * 4


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Write and import a module under a name that no other test has."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def write(source):
        names.append(name := f"mine_{os.urandom(4).hex()}")
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield write
    for name in names:
        del sys.modules[name]


def test_variables_are_as_the_driver_has_set_them(scheduler, write_module):
    config = write_module("RATE = 1\nBY_NAME = 1\nLAZY = 1")
    mine = write_module(f"""
        import functools, threading
        import {config.__name__} as config

        K, MISSING, OPTIONS = 1, object(), {{"k": 1}}
        GUARDED = {{"lock": threading.Lock(), "k": 1}}

        class Model:
            rate = 1
            def run(self):
                return self.rate * K

        def helper():
            return 1

        def f(name, missing=MISSING, options=OPTIONS):
            from {config.__name__} import LAZY
            assert missing is MISSING
            by_name = getattr(config, name.upper())
            return K, config.RATE, by_name, LAZY, options["k"], GUARDED["k"], Model.rate, helper()
    """)
    for k in (5, 1):
        mine.K = config.RATE = config.BY_NAME = config.LAZY = mine.Model.rate = k
        mine.OPTIONS["k"] = mine.GUARDED["k"] = k
        mine.helper = lambda k=k: k
        assert in_every_way(mine.f, "by_name") == [(k,) * 8] * 4
        assert shoal.map(lambda model: model.run(), [mine.Model()]).compute() == [k * k]


def test_variables_that_refer_to_each_other_stay_linked(isolating, write_module):
    mine = write_module("""
        import time

        class Tag:
            def __init__(self):
                self.made = time.time()

        A, B = Tag(), Tag()
        WEIGHTS = {A: 1, B: 2}
        def f(_):
            return WEIGHTS.get(A), WEIGHTS.get(B)
    """)
    mine.WEIGHTS[mine.B] = 3
    assert shoal.map(mine.f, [0]).compute() == [(1, 3)]


def test_a_variable_that_then_sets_reaches_the_next_stage(scheduler, write_module, monkeypatch):
    mine = write_module("import os\nK = 1\ndef f(_): return K, os.getenv('SHOAL_TEST_RATE')")
    monkeypatch.setenv("SHOAL_TEST_RATE", "1")

    def raise_them(results):
        mine.K, os.environ["SHOAL_TEST_RATE"] = 2, "2"
        return results

    assert shoal.map(mine.f, shoal.map(mine.f, [0]).then(raise_them)).compute() == [(2, "2")]


def test_runs_that_take_turns_keep_their_own_state(write_module, monkeypatch):
    mine = write_module("""
        import os, time
        K = 0
        def f(_):
            time.sleep(0.03)
            return K, os.environ["SHOAL_TEST_RATE"]
    """)
    runs = []
    with shoal.connect("processes", workers=1):
        for mine.K, rate in [(1, "a"), (2, "b"), (2, "c")]:
            monkeypatch.setenv("SHOAL_TEST_RATE", rate)
            runs.append(shoal.map(mine.f, range(8)).submit())
        assert [set(run.result()) for run in runs] == [{(1, "a")}, {(2, "b")}, {(2, "c")}]


def test_a_cache_lasts_until_the_driver_changes_something(write_module):
    mine = write_module("""
        import functools, os
        K, _model = 1, None

        @functools.cache
        def loaded():
            return K, os.urandom(8)

        def f(_):
            global _model
            _model = _model or loaded()
            return _model
    """)
    with shoal.connect("processes", workers=1):
        first, again = (shoal.map(mine.f, [0]).compute()[0] for _ in range(2))
        mine.K = 2
        assert first == again and shoal.map(mine.f, [0]).compute()[0][0] == 2


@pytest.mark.slow
@pytest.mark.parametrize("target", ["processes", "local"])
def test_modules_run_as_they_were_imported_and_share_a_hash_seed(tmp_path, target):
    source = """
        import os, pathlib, sys, time, shoal

        def write(name, value):
            pathlib.Path(f"{name}.py").write_text(f"def f(_): return {value}")

        write("early", 1), write("during", 1), write("lazy", 1)
        import early, during
        write("early", 22)

        def edit_and_crash_once(item):
            if not os.path.exists("crashed"):
                write("during", "syntax error")
                pathlib.Path("crashed").touch()
                os._exit(1)
            return during.f(item)

        def lazily(item):
            import lazy
            return lazy.f(item)

        def inside(item):
            from early import f
            return f(item)

        def hashed(_):
            time.sleep(0.05)
            return hash("text")

        os.environ["GONE"] = "1"
        with shoal.connect(sys.argv[1], workers=2):
            del os.environ["GONE"]
            print(shoal.map(os.getenv, ["GONE"]).compute())
            print(shoal.map(early.f, [0]).compute() + shoal.map(inside, [0]).compute())
            print(set(shoal.map(edit_and_crash_once, range(4)).compute(retries=1)))
            print(set(shoal.map(lazily, range(4)).compute()))
            write("lazy", 333)
            print(set(shoal.map(lazily, range(4)).compute()))
            hashes = shoal.map(hashed, range(6)).compute()
            hashes += shoal.map(hashed, [0], releases_gil=sys.argv[1] == "local").compute()
            print(len(set(hashes)))
    """
    expected = "[None] [1, 1] {1} {1} {333} 1"
    assert run_script(tmp_path, source, target)[0].split() == expected.split()


def test_workers_have_the_drivers_hash_seed_if_it_chose_one(tmp_path):
    source = "import shoal; print(shoal.map(hash, ['text']).compute() == [hash('text')])"
    assert run_script(tmp_path, source, PYTHONHASHSEED="7")[0] == "True\n"


@pytest.mark.slow
def test_a_library_gets_its_settings_only_once_it_is_imported(tmp_path):
    source = """
        import sys, pandas, shoal

        def look(_):
            was_loaded = "pandas" in sys.modules
            import pandas
            return was_loaded, pandas.options.display.precision

        pandas.options.display.precision = 2
        print(shoal.map(look, [0]).compute())
    """
    assert run_script(tmp_path, source)[0] == "[(False, 2)]\n"
