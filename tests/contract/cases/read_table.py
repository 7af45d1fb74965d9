import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import shoal
from tests.contract.case import Case


def _table():
    rng = np.random.default_rng(0)
    notes = rng.choice(["plain", 'two\n"lines"', "a,b"], 90)
    return pd.DataFrame({"n": range(90), "x": np.r_[1:80, rng.random(11)], "note": notes})


@functools.cache
def _folder():
    """One for the whole run, since a checkpoint knows files by their paths and times."""
    folder, table = tempfile.TemporaryDirectory(), _table()
    table[:30].to_csv(Path(folder.name, "0.csv"), index=False)
    table[30:50].to_csv(Path(folder.name, "1.csv.gz"), index=False, columns=["note", "n", "x"])
    table[50:70].to_json(Path(folder.name, "2.jsonl"), orient="records", lines=True)
    table[70:].to_parquet(Path(folder.name, "3.parquet"), index=False, row_group_size=8)
    return folder


def inputs():
    return {"source": _folder().name, "batch_bytes": 200}


def build(source, **options):
    return shoal.read_table(source, **options).saved()


def check(result, source, batch_bytes):
    pd.testing.assert_frame_equal(result.reset_index(drop=True), _table(), check_exact=True)
    assert result.index.tolist() == [*range(30), *range(20), *range(20), *range(20)]


def bad_inputs():
    text = f"{_folder().name}/*.csv*"
    return [
        ({"source": "no/such/*.csv"}, "No file matches"),
        ({"source": 5}, "a string or a list"),
        ({"source": text, "columns": ["n", "y"]}, "no column 'y'"),
        ({"source": text, "dtype": {"y": str}}, "no column 'y'"),
        ({"columns": "n"}, "a list of names"),
        ({"columns": ["n", "n"]}, "each once"),
        ({"dtype": list}, "A dtype must be"),
        ({"batch_bytes": 0}, "batch_bytes"),
        ({"decimal": ";"}, "decimal"),
    ]


CASES = [Case("read_table", inputs, build, check, bad_inputs)]
