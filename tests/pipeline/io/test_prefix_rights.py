"""S3 with rights to one prefix: whatever is asked of the bucket as a whole is denied."""

import uuid

import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.data import ScratchCopy
from shoal.pipeline.sinks.table import write_rows
from shoal.tasks import objects
from tests.s3 import s3_server  # noqa: F401

SYNC = {"scheduler": "sync", "progress": False}
TABLE = pd.DataFrame({"k": ["a", "b", "a"], "v": [1, 2, 3]})


class Bucket:
    def __init__(self):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends

        self.name = f"shared-{uuid.uuid4().hex}"
        self._owner = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self._bucket = self._owner.create_bucket(self.name, "us-east-1")
        self.url = f"s3://{self.name}"

    def put(self, key, content):
        self._owner.put_object(self.name, key, content)

    def contents(self):
        assert not self._bucket.multiparts
        return {key: self._bucket.keys[key].value for key in self._bucket.keys}


@pytest.fixture
def bucket(s3_server):  # noqa: F811
    return Bucket()


@pytest.mark.parametrize("key", ["ann/t.csv", "ann/a/b/t.csv", "inbox/t.csv"])
@pytest.mark.parametrize("size", [1, 6 << 20])
def test_a_file_is_written(bucket, key, size):
    write_rows([[1, "x" * size]], f"{bucket.url}/{key}")
    assert bucket.contents() == {key: b"1,%b\n" % (b"x" * size)}


WRITERS = {
    "file": lambda job, url: write_rows(job, f"{url}.csv"),
    "parquet": lambda job, url: job.to_parquet(url).compute(**SYNC),
    "zarr": lambda job, url: job.to_zarr(url).compute(**SYNC),
    "store": lambda job, url: job.compute(store=url, **SYNC),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("is_missing", [False, True])
def test_a_place_that_is_closed_or_missing_is_refused_first(bucket, calls, writer, is_missing):
    job = shoal.map_batches(lambda x: calls.note(0) and x, np.ones((2, 2)))
    url, reason = ("s3://absent", "no bucket 'absent'") if is_missing else (bucket.url, "Denied")
    with pytest.raises(shoal.InputError, match=reason):
        WRITERS[writer](job, f"{url}/bob/out")
    assert not calls.all() and not bucket.contents()


@pytest.mark.parametrize("by", [None, "k"])
def test_a_table_is_written_replaced_and_read(bucket, by):
    for table in (TABLE.iloc[:1], TABLE):
        job = shoal.map_batches(lambda x: x, table)
        url = job.to_parquet(f"{bucket.url}/ann/t", partition_on=by).compute(**SYNC)
        assert sorted(shoal.read_table(url).compute(**SYNC).v) == list(table.v)


@pytest.mark.parametrize("place", ["ann/z", "ann"])
def test_an_array_is_written(bucket, place):
    job = shoal.map_batches(np.negative, np.arange(6.0), batch_size=2)
    stored = job.to_zarr(f"{bucket.url}/{place}").compute(**SYNC)
    assert np.asarray(stored).tolist() == [0, -1, -2, -3, -4, -5]


def test_an_array_is_replaced(bucket):
    for size in (4, 3):
        job = shoal.map_batches(np.negative, np.ones(size))
        stored = job.to_zarr(f"{bucket.url}/ann/z", overwrite=True).compute(**SYNC)
        assert np.asarray(stored).tolist() == [-1] * size


@pytest.mark.parametrize("place", ["ann/scratch", "ann"])
def test_a_store_keeps_results(bucket, tmp_path, place):
    for resumed in (0, 1):
        job = shoal.map(bytes, [2 << 20])
        run = job.submit(checkpoint=tmp_path / "run", store=f"{bucket.url}/{place}", **SYNC)
        assert run.result() == [bytes(2 << 20)] and run.progress.resumed == resumed
    assert [key.rpartition(".")[2] for key in bucket.contents()] == ["segment"]


@pytest.mark.parametrize("pattern", ["a.csv", "*.csv", "a*", "**/*.csv", "**", "[ab].csv"])
def test_files_are_found(bucket, pattern):
    bucket.put("ann/a.csv", b"v\n1\n")
    bucket.put("bob/b.csv", b"v\n2\n")
    assert list(shoal.files(f"{bucket.url}/ann/{pattern}")) == [f"{bucket.url}/ann/a.csv"]


@pytest.mark.parametrize("place", ["ann/a.csv", "ann/*.csv", "ann/", "ann"])
def test_a_table_is_read(bucket, place):
    bucket.put("ann/a.csv", b"v\n1\n")
    assert shoal.read_table(f"{bucket.url}/{place}").compute(**SYNC).v.tolist() == [1]


@pytest.mark.parametrize("pattern", ["*.csv", "**/*.csv"])
def test_an_empty_prefix_has_no_files(bucket, pattern):
    with pytest.raises(shoal.InputError, match="No file"):
        shoal.files(f"{bucket.url}/ann/{pattern}")


def test_objects_are_listed_copied_and_watched(bucket, tmp_path):
    bucket.put("ann/a", b"one")
    listed = objects.map(lambda _, key: len(key), bucket.url, only="ann/*")
    assert listed.compute(**SYNC) == [("ann/a", 5)]
    assert ScratchCopy(f"{bucket.url}/ann/a", tmp_path).wait().startswith(str(tmp_path))
    job = shoal.map(abs, [1], inputs=[f"{bucket.url}/ann"])
    job.compute(checkpoint=tmp_path / "run", **SYNC)
    bucket.put("ann/a", b"two")
    with pytest.raises(shoal.CheckpointError, match="changed"):
        job.compute(checkpoint=tmp_path / "run", **SYNC)


def test_the_prefix_itself_is_refused_where_files_must_wait_beside_it(bucket, calls):
    url = f"{bucket.url}/ann"
    with pytest.raises(shoal.InputError, match="Name a folder inside it"):
        shoal.map_batches(calls.note, TABLE).to_parquet(url).compute(**SYNC)
    shoal.map_batches(np.negative, np.ones(2)).to_zarr(url).compute(**SYNC)
    with pytest.raises(shoal.InputError, match="Name a folder inside it"):
        shoal.map_batches(calls.note, np.ones(2)).to_zarr(url, overwrite=True).compute(**SYNC)
    assert not calls.all()
