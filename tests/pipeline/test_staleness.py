import dataclasses
import functools
import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import shoal
from shoal.pipeline.graph.identity import Digester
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
        shoal.map(str, shoal.map(calls.note, [1, 2])).compute(checkpoint=tmp_path / "saved")
    assert calls.all() == ["1"]


@dataclasses.dataclass
class Point:
    x: object


def distinct_values():
    loop = []
    loop.append(loop)
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    return [
        *[
            None,
            0,
            1,
            1.0,
            True,
            "1",
            b"1",
            [1],
            (1,),
            {1},
            {1: 1},
            10**5000,
            loop,
            [[1], 2],
            [[1, 2]],
        ],
        *[{"a": 1, "b": 2}, {"b": 2, "a": 1}, frozenset("abcdef"), range(3), len, np.add, np.mean],
        *[np.array(x, object) for x in (["a-b", "c"], ["a", "b-c"])],
        *[
            np.zeros(4),
            np.zeros((2, 2)),
            np.zeros(4, "i8"),
            np.arange(4.0)[::-1],
            np.zeros(4, "M8[s]"),
        ],
        *[np.ma.array([1, 2], mask=mask) for mask in ([0, 1], [1, 0])],
        *[frame, frame[::-1], frame.rename(columns={"a": "c"}), frame.astype({"b": "category"})],
        *[scipy.sparse.csr_array(np.eye(2) * n) for n in (1, 2)],
        *[xr.DataArray([1], dims=dim, name=name) for dim, name in ("xa", "ya", "xb")],
        *[
            Point(1),
            Point(2),
            Point(Point(1)),
            functools.partial(pow, 2),
            functools.partial(pow, 3),
        ],
        *[lambda x: x + 1, lambda x: x + 2, lambda x, y=1: x, lambda x, y=2: x],
        *[np.random.default_rng(0), np.random.default_rng(1)],
    ]


def test_different_values_have_different_digests_that_hold_in_another_process():
    digests = [Digester().digest(value).hex() for value in distinct_values()]
    assert len(set(digests)) == len(digests)
    source = """
        from tests.pipeline.test_staleness import Digester, distinct_values
        print(*(Digester().digest(value).hex() for value in distinct_values()))
    """
    elsewhere = subprocess.check_output([sys.executable, "-c", textwrap.dedent(source)], text=True)
    assert elsewhere.split() == digests


def test_equal_values_have_equal_digests_however_they_were_made():
    by_column = pd.DataFrame({"a": [1.0]})
    by_column["b"] = [2.0]
    inspected = scipy.sparse.csr_array(np.eye(2))
    assert inspected.has_canonical_format
    for one, other in [
        (by_column, pd.DataFrame([[1.0, 2.0]], columns=["a", "b"])),
        (inspected, scipy.sparse.csr_array(np.eye(2))),
        (np.ones((2, 3), order="F"), np.ones((2, 3))),
    ]:
        assert Digester().digest(one) == Digester().digest(other)
