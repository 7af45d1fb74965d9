import functools
import importlib
import json
import os
from pathlib import Path

import pytest

import shoal
from shoal.data import ScratchCopy
from shoal.tasks import commands
from tests.support import run_script

SCRIPT = """
import shoal, helpers
from helpers import imported
LIMIT = 10
WORDS = {"a", "b", "c"}

class Model:
    def predict(self, x):
        return x + 1

def clean(x):
    return min(x, LIMIT) + len(WORDS)

def make(step):
    def score(x, model, extra):
        import late
        print("ran")
        return model.predict(clean(x)) + step + helpers.bonus() + imported() + late.VALUE + extra
    return score

job = shoal.map(make(2), [1], shared={"model": Model()}, setup=lambda: {"extra": 0})
try:
    job.compute(checkpoint="saved", scheduler="sync")
except shoal.CheckpointError as error:
    print(error)
"""
FILES = {
    "script.py": SCRIPT,
    "helpers.py": "def bonus(): return 7\ndef imported(): return 8\ndef unused(): return 9\n",
    "late.py": "VALUE = 4\n",
}


def run_edited(folder, old="", new="", **options):
    for name, text in FILES.items():
        (folder / name).write_text(text.replace(old, new))
    return run_script(folder, SCRIPT.replace(old, new), **options)[0]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("staleness")
    assert run_edited(folder, PYTHONHASHSEED="1") == "ran\n"
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("+ step", "- step", "the function `make.<locals>.score`"),
        ("min(x", "max(x", "the function `clean`"),
        ("LIMIT = 10", "LIMIT = 11", "`LIMIT`, used by the function `clean`"),
        ("make(2)", "make(3)", "`step`"),
        ("return 7", "return 6", "the function `bonus`"),
        ("return 8", "return 6", "the function `imported`"),
        ("VALUE = 4", "VALUE = 5", "import late"),
        ("x + 1", "x + 2", "`Model.predict` (through the shared input `model`)"),
        ('"extra": 0', '"extra": 1', "through setup"),
    ],
)
def test_a_change_is_refused_by_name(saved, old, new, named):
    message = run_edited(saved, old, new)
    assert named in message and "ran" not in message.split()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def clean(x):\n", '# Why.\n\n\ndef clean(x):\n    """Clean it."""\n    # Twice.\n\n'),
        ("+ step + helpers", "+ step \\\n + helpers"),
        ("return 9", "return 0"),
        ("VALUE = 4", "# Note.\nVALUE = 4"),
    ],
)
def test_comments_layout_unused_code_and_the_hash_seed_are_no_change(saved, old, new):
    assert run_edited(saved, old, new, name="renamed.py", PYTHONHASHSEED="2") == ""


def test_keep_and_redo(tmp_path):
    def job(base, items):
        return shoal.map(lambda x, base: x + base, items, shared={"base": base})

    job(10, [1]).compute(checkpoint=tmp_path)
    with pytest.raises(shoal.CheckpointError, match=r"shared input `base`.*Nothing was changed"):
        job(20, [1]).compute(checkpoint=tmp_path)
    assert "stale" in str(job(20, [1]).plan(checkpoint=tmp_path))
    assert job(20, [1, 2]).compute(checkpoint=tmp_path, stale="keep") == [11, 22]
    assert job(20, [1, 2]).compute(checkpoint=tmp_path, stale="redo") == [11, 22]  # Not stale now.
    assert job(30, [1, 2]).compute(checkpoint=tmp_path, stale="redo") == [31, 32]


def test_a_stale_later_stage_is_refused_before_the_first_runs(tmp_path, calls):
    shoal.map(abs, shoal.map(calls.note, [1])).compute(checkpoint=tmp_path / "saved")
    with pytest.raises(shoal.CheckpointError):
        shoal.map(str, shoal.map(calls.note, [1, 2]), name="abs").compute(
            checkpoint=tmp_path / "saved"
        )
    assert calls.all() == ["1"]


PLUGINS = {
    "plugins/__init__.py": "",
    "plugins/first.py": "from . import deep\ndef f(x):\n    'Why.'\n    return deep.VALUE",
    "plugins/deep.py": "VALUE = 1",
}


@pytest.mark.parametrize(
    ("head", "body"),
    [
        ("from plugins import first", "return getattr(first, 'f')(x)"),
        ("from plugins import first", "return getattr(first, 'fg'[x])(x)"),
        ("import plugins.first", "return vars(plugins.first)['f'](x)"),
        ("from plugins import first; MODULES = [first]", "return MODULES[x].f(x)"),
        ("", "from plugins.first import f; return f(x)"),
        ("import importlib", "return importlib.import_module('plugins.first').f(x)"),
        (
            "from importlib import import_module; N = 'plugins.first'",
            "return import_module(N).f(x)",
        ),
        ("import importlib; N = 'first'", "return importlib.import_module(f'plugins.{N}').f(x)"),
        ("from importlib import import_module", "return import_module(name).f(x)"),
        ("def load(y): return __import__(y, fromlist='f')", "return load('plugins.first').f(x)"),
        ("import sys, plugins.first", "return sys.modules['plugins.first'].f(x)"),
    ],
)
def test_code_that_is_reached_by_name_counts(project, head, body):
    name = "plugins.first" if "name" in body else ""
    job = f"shoal.map(g, [0], shared=dict(name={name!r}))"
    work = f"import shoal\n{head}\ndef g(x, name):\n    {body}\njob = {job}"
    project.write({**PLUGINS, "work.py": work})
    assert project.run() == ([1], 0)
    project.write({"plugins/first.py": PLUGINS["plugins/first.py"].replace("Why", "How")})
    assert project.run() == ([1], 1)
    project.write({"plugins/deep.py": "VALUE = 2"})
    with pytest.raises(shoal.CheckpointError, match="deep"):
        project.run()


def test_a_variable_that_the_script_sets_in_a_module_that_the_function_imports(project):
    work = """import shoal, plugins.deep
plugins.deep.VALUE = {}
def g(x):
    from plugins.deep import VALUE
    return VALUE
job = shoal.map(g, [0])"""
    project.write({**PLUGINS, "work.py": work.format(5)})
    assert [project.run(), project.run()] == [([5], 0), ([5], 1)]
    project.write({"work.py": work.format(6)})
    with pytest.raises(shoal.CheckpointError, match=r"plugins\.deep\.VALUE"):
        project.run()


LIBRARY = "def f(x): return {0}\nclass Model:\n    def predict(self): return {0}"


@pytest.mark.parametrize(
    "job",
    [
        "shoal.map(lambda x: fitlib.f(x), [0])",
        "shoal.map(fitlib.f, [0])",
        "shoal.map(late, [0])",
        "shoal.map(lambda x, m: m.predict(), [0], shared={'m': fitlib.Model()})",
        "shoal.map(lambda x, m: m.predict(), [0], setup=lambda: {'m': fitlib.Model()})",
        "shoal.map(lambda m: m.predict(), [fitlib.Model()])",
        "shoal.map(lambda f: f(0), [late])",
        "dask.delayed(lambda x: [fitlib.f(x)])(0)",
    ],
)
def test_an_upgrade_is_refused_by_name_if_the_work_names_the_library(project, job):
    late = "def late(x):\n    from fitlib import f\n    return f(x)"
    project.write({"work.py": f"import dask, shoal, fitlib, otherlib\n{late}\njob = {job}"})
    project.install("fit_kit", "fitlib", "1.6.0", LIBRARY.format(1))
    project.install("otherlib", "otherlib", "1", "")
    assert project.run() == ([1], 0)
    project.install("otherlib", "otherlib", "2", "")
    assert project.run() == ([1], 1)
    project.install("fit_kit", "fitlib", "1.7.0", LIBRARY.format(2))
    with pytest.raises(shoal.CheckpointError, match=r"version of fit_kit \(1.6.0, now 1.7.0\)"):
        project.run()
    assert project.run(stale="redo") == ([2], 0)
    project.install("fit_kit", "fitlib", "1.8.0", LIBRARY.format(3))
    assert [project.run(stale="keep"), project.run()] == [([2], 1)] * 2


@pytest.mark.parametrize(
    ("function", "records"),
    [
        ("mine.f", {}),
        ("lambda x: mine.f(x)", {"direct_url.json": json.dumps({"url": "file:///src/mine"})}),
    ],
)
def test_the_code_of_ones_own_installed_package_counts(project, function, records):
    project.write({"work.py": f"import shoal, mine\njob = shoal.map({function}, [0])"})
    for text, resumed in [("def f(x): return 1", 0), ("def f(x):\n 'Why.'\n return 1", 1)]:
        project.install("mine", "mine", "0.1", text, **records)
        assert project.run() == ([1], resumed)
    project.install("mine", "mine", "0.1", "def f(x): return 2", **records)
    with pytest.raises(shoal.CheckpointError, match=r"the code of `mine`|the function `f`"):
        project.run()


CACHES = """
import functools, shoal
MEMO, MODEL = {}, None

class Table:
    def __init__(self):
        self.rows = {}

    @functools.cached_property
    def size(self):
        return 1

    def row(self, x):
        return self.rows.setdefault(x, x) * self.size

TABLE = Table()

def g(x, seen={}):
    global MODEL
    if MODEL is None:
        MODEL = [1]
    if x not in MEMO:
        MEMO[x] = seen[x] = x
    return MEMO[x] * MODEL[0] * TABLE.row(x) * seen[x]
"""


@pytest.mark.parametrize(
    "change", ["MEMO[1] = 5", "MEMO[9] = 5", "MODEL[0] = 5", "TABLE.rows[1] = 5", "TABLE.size = 5"]
)
def test_a_cache_that_the_run_filled_is_no_change_until_someone_else_writes_to_it(project, change):
    project.write({"work.py": CACHES})
    work = importlib.import_module("work")
    options = {"checkpoint": project.folder / "saved", "scheduler": "sync"}
    for count in (1, 2, 3):
        run = shoal.map(work.g, range(count)).submit(**options)
        assert (run.result(), run.progress.resumed) == ([0, 1, 8][:count], count - 1)
    exec(change, vars(work))
    with pytest.raises(shoal.CheckpointError, match=change[:4]):
        shoal.map(work.g, range(3)).compute(**options)


def test_a_scratch_copy_is_known_by_its_source(tmp_path):
    def run(scratch):
        copy = ScratchCopy(tmp_path / "data", tmp_path / scratch)
        copy.wait()
        job = shoal.map(lambda x, data: x, [1], shared={"data": copy})
        run = job.submit(checkpoint=tmp_path / "saved", scheduler="sync")
        return run.result(), run.progress.resumed

    (tmp_path / "data").write_text("abc")
    assert [run("one"), run("other")] == [([1], 0), ([1], 1)]
    (tmp_path / "data").write_text("abcd")
    with pytest.raises(shoal.CheckpointError, match="data"):
        run("one")


@pytest.mark.parametrize("changed", ["two.txt", "cached.txt", "SHOAL_TEST_FACTOR"])
def test_a_store_follows_what_its_transform_read(tmp_path, monkeypatch, calls, changed):
    def put(name, number):
        monkeypatch.setenv(name, str(number))
        Path(name).write_text(str(number))

    def store():
        cached = functools.cache(lambda: int(Path("cached.txt").read_text()))

        @shoal.transform({"n": shoal.Tensor((), "int64", chunks=1)})
        def row(name):
            calls.note(name)
            own = int(Path(f"{name}.txt").read_text())
            return {"n": own * cached() * int(os.environ["SHOAL_TEST_FACTOR"])}

        job = row(["one", "two", "late"]).store("out.zarr")
        return job.compute(scheduler="sync")["n"].values.tolist()

    monkeypatch.chdir(tmp_path)
    for name in ("one.txt", "two.txt", "cached.txt", "SHOAL_TEST_FACTOR"):
        put(name, 1)
    with pytest.raises(shoal.ItemError):
        store()
    calls.take(), put("late.txt", 1), put(changed, 10)
    expected = [1, 10, 1] if changed == "two.txt" else [10, 10, 10]
    assert store() == store() == expected
    assert len(calls.take()) == (2 if changed == "two.txt" else 3)
    put(changed, 100)
    with pytest.raises(shoal.InputError, match="files that have changed"):
        store()


@pytest.mark.parametrize("changed", ["bin/join", "tail.txt", "data/a.txt"])
def test_a_command_runs_again_when_its_program_or_a_file_in_its_words_changes(
    project, tmp_path, monkeypatch, changed
):
    def run():
        job = commands.run("join data/{}.txt --tail=tail.txt", ["a"], logs="logs")
        run = job.submit(checkpoint="saved", scheduler="sync")
        return run.result()["ok"].all(), run.progress.resumed

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    files = {"bin/join": '#!/bin/sh\ncat "$1" "${2#*=}"\n', "tail.txt": "", "data/a.txt": ""}
    project.write(files)
    os.chmod("bin/join", 0o755)
    assert [run(), run()] == [(True, 0), (True, 1)]
    Path(changed).write_text(files[changed] + "echo more")
    assert run() == (True, 0)
