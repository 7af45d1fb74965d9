"""Linkage's pairs on their way to Parquet. 0.1 ran this job, and was stopped before its commit."""

import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from shoal.pipeline.checkpoint.migrate import Format1Digester
from shoal.tasks import linkage
from tests.promises.checkpoints import unpack_to_read


@pytest.mark.parametrize("parts_are_lost", [False, True])
def test_the_parts_are_published_and_only_lost_ones_are_written_again(tmp_path, parts_are_lost):
    unpack_to_read("saved pairs", tmp_path)
    staging = tmp_path / ".pairs.partial"
    with closing(sqlite3.connect(tmp_path / "run/checkpoint.sqlite")) as database, database:
        # The fingerprint has the folder in which it ran.
        (digest,) = Format1Digester().parts(str(staging)).values()
        change = "json_set(fingerprint, '$.\"the shared input `folder`\"', ?)"
        database.execute(f"UPDATE stages SET fingerprint = {change}", [digest])
    if parts_are_lost:
        shutil.rmtree(staging)
    people = pd.DataFrame({"town": list("aabba"), "height": [170, 181, 171, 160, 171]})
    options = {"comparisons": [linkage.Numeric("height", scale=2)], "out": tmp_path / "pairs"}
    job = linkage.compare("town", people, **options)
    run = job.submit(checkpoint=tmp_path / "run", scheduler="sync")
    found = pd.read_parquet(run.result().path).values.tolist()
    assert found == [[1, 0, 0], [4, 0, 0.75], [4, 1, 0], [3, 2, 0]]
    assert (run.progress.resumed, run.progress.done) == (1, 1 + parts_are_lost)
