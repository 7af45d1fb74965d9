import gzip
import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from shoal import InputError
from shoal.pipeline.data.atomic import atomic_write, check_writable
from shoal.pipeline.data.tables import find_column, read_table, to_numbers, write_table

CLEAN = "id,name,score\n007,José,1.5\nNA,,2\n"


def cells(frame):
    return [list(frame.columns), *frame.astype(object).where(frame.notna(), None).values.tolist()]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("latin-1"),
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace(",", ";").encode(),
        CLEAN.replace(",", "\t").encode(),
        CLEAN.replace(",", ", ").replace("José", '"José"').encode(),
        CLEAN.replace("\n", ",\n").encode(),
        CLEAN.replace("\n", "\n\n,,\n").encode(),
        f"Scores of 2020\n\n{CLEAN}".encode(),
        f"Scores of 2020,,\n{CLEAN}".encode(),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "table").write_bytes(content)
    expected = [["id", "name", "score"], ["007", "José", "1.5"], ["NA", None, "2"]]
    assert cells(read_table(tmp_path / "table")) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"a,b\n1,2\n3,4\n5,6,7\n", "line 4: 3 fields"),
        (b'a,b\n1,2\n3,"4\n5,6\n', "line 3: a quotation mark"),
        (b"a,a\n1,2\n", "two columns named 'a'"),
        (b"\x00\x01\x02\x03" * 9, "not a text file"),
        (gzip.compress(b"a,b\n" * 99, mtime=0)[:-9], "damaged"),
    ],
)
def test_a_broken_table_is_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "table").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "table")


def test_columns_are_found_despite_case_and_spacing():
    frame = pd.DataFrame(columns=["User ID", "x"])
    assert find_column(frame, "user_id", "file") == "User ID"
    with pytest.raises(InputError, match=r"no column 'item'\. Its columns are 'User ID', 'x'"):
        find_column(frame, "item", "file")


def test_numbers():
    def numbers(*texts):
        return to_numbers(pd.Series(texts, name="n"), "file")

    np.testing.assert_array_equal(numbers("1,5", "−2e1", "NA", None), [1.5, -20, np.nan, np.nan])
    np.testing.assert_array_equal(numbers("1,234.5", "1,000"), [1234.5, 1000])
    with pytest.raises(InputError, match="row 1: '1,234' may have a decimal or a thousands"):
        numbers("1,234", "5")
    with pytest.raises(InputError, match="row 2: 'two' is not a number"):
        numbers("1", "two")


@given(st.lists(st.text("=+-@'\",;a1\n ", min_size=1).map(str.strip).filter(bool), min_size=1))
@example([";"])
def test_written_text_cannot_run_as_a_formula_and_reads_back(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write_table(pd.DataFrame({"text": texts, "n": 1}), path)
    assert read_table(path).text.tolist() == texts
    for cell in pd.read_csv(path, dtype=str).text:
        assert cell[0] not in "=+-@" or set(cell[1:]) == {"1"}


def test_an_output_is_whole_or_the_old_one(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    path.chmod(0o600)
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["out"]
    with atomic_write(path) as file:
        file.write(b"new")
    assert path.read_text() == "new" and path.stat().st_mode & 0o777 == 0o600


def test_an_output_that_cannot_be_written_is_found_first(tmp_path):
    for path, message in [(tmp_path, "is a folder"), (tmp_path / "no" / "out", "does not exist")]:
        with pytest.raises(InputError, match=message):
            check_writable(path)
