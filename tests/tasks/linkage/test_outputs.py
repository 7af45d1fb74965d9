import os

import pandas as pd
import pytest

from shoal import InputError, ItemError
from shoal.tasks import linkage
from tests.tasks.linkage.test_link import run


def test_pairs_stream_to_parquet(people, tmp_path, scheduler):
    arguments = {
        "pairs": ["town", "born"],
        "left": people[0],
        "comparisons": linkage.String("family"),
    }
    written = linkage.compare(**arguments, out=tmp_path / "scores").compute()
    expected = linkage.compare(**arguments).compute(scheduler="sync").reset_index()
    pd.testing.assert_frame_equal(pd.read_parquet(written.path), expected)
    assert written.rows == len(expected) and os.listdir(tmp_path) == ["scores"]


@pytest.mark.slow
def test_a_folder_of_parquet_is_whole_or_the_old_one(people, tmp_path):
    table, out, found = people[0], tmp_path / "out", run(people[0])
    job = linkage.score(table, model=found.model, out=out)
    for _ in range(2):  # The second run resumes a finished one.
        job.compute(scheduler="sync", checkpoint=tmp_path / "checkpoint")
    failing = linkage.Custom("born", lambda a, b: 1 / (a != table["born"].dropna().iloc[-1]))
    with pytest.raises(ItemError):
        linkage.compare("town", table, comparisons=failing, out=out).compute(scheduler="sync")
    read = pd.read_parquet(out).sort_values(["left", "right"], ignore_index=True)
    pd.testing.assert_frame_equal(read, found.pairs)
    linkage.compare("born", table[:1], comparisons=failing, out=out).compute(scheduler="sync")
    assert pd.read_parquet(out).shape == (0, 3)
    with pytest.raises(InputError, match="holds something else"):
        linkage.score(table, model=found.model, out=tmp_path)


def test_an_entitys_row_is_its_fullest_record_with_the_gaps_filled():
    table = pd.DataFrame(
        [
            ["Ann Lee", " ", "1980-02-03", None, "x"],
            ["Bob Stone", "Hull", "1955-11-27", 2.0, None],
            ["Anne Lee", "York", "1980-02-03", 1.0, None],
        ]
    )
    found = run(table, ignore=[3, 4])
    assert found.deduplicate(table).fillna("").values.tolist() == [
        ["Anne Lee", "York", "1980-02-03", 1.0, "x"],
        ["Bob Stone", "Hull", "1955-11-27", 2.0, ""],
    ]
    with pytest.raises(InputError, match="tables that were linked"):
        found.deduplicate(table[:2])
