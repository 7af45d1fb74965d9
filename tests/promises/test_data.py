"""Stores and a token file that the first release wrote. Never write the stored files again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import shoal
from shoal import InputError, Tensor
from shoal.data import Tokens, open_store

STORED = Path(__file__).parent / "stored" / "data"
SCHEMA = {
    "image": Tensor(2, "uint8", chunks=2, dims="x"),
    "meta": {
        "name": Tensor((), str, chunks=2),
        "at": Tensor((), "M8[s]", chunks=2, compress=False),
    },
}


def row_of(n):
    return {"image": [n, 2 * n], "meta": {"name": f"é{n}", "at": np.datetime64(n, "D")}}


def assert_whole(dataset):
    assert list(dataset.variables) == ["image", "meta/name", "meta/at"]
    assert (dataset["image"].dims, dataset["image"].dtype) == (("sample", "x"), "uint8")
    assert dataset["image"].values.tolist() == [[0, 0], [1, 2], [2, 4]]
    assert dataset["meta/name"].values.tolist() == ["é0", "é1", "é2"]
    assert (dataset["meta/at"].values == np.arange(3).astype("M8[D]")).all()


def test_a_finished_store_opens():
    assert_whole(open_store(STORED / "finished.zarr"))


@pytest.mark.parametrize(("name", "missing"), [("finished.zarr", []), ("unfinished.zarr", [2])])
def test_a_store_resumes_with_nothing_done_twice(name, missing, tmp_path):
    url, called = shutil.copytree(STORED / name, tmp_path / name), []
    rows = shoal.transform(SCHEMA)(lambda n: called.append(n) or row_of(n))(range(3))
    # Another function wrote them. `saved_work` and `saved_jobs` resume stores by their own.
    assert_whole(rows.store(url, stale="keep").compute(scheduler="sync"))
    assert called == missing


def test_an_unfinished_store_of_a_later_version_is_refused(tmp_path):
    url = shutil.copytree(STORED / "unfinished.zarr", tmp_path / "s")
    record = url / ".shoal" / "work.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": 2}))
    with pytest.raises(InputError, match="Upgrade shoal"):
        shoal.transform(SCHEMA)(row_of)(range(3)).store(url, stale="redo").compute(scheduler="sync")


def test_a_token_file_opens():
    assert list(Tokens(STORED / "tokens.bin")) == [0, 1, 256, 65535]
