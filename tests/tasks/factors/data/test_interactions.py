import numpy as np
import pandas as pd
import pytest

from shoal.pipeline import InputError
from shoal.tasks.factors import interactions


def cells(table):
    matrix = table.values.tocoo()
    return {
        (table.users[row], table.items[column]): value
        for row, column, value in zip(matrix.row, matrix.col, matrix.data, strict=True)
    }


@pytest.fixture
def read(tmp_path):
    def read(text, **columns):
        (tmp_path / "ratings").write_text(text)
        return interactions(tmp_path / "ratings", **columns)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "user,item,rating,time\n10,a,2,99\n9,b,0.5,99\n10,a,3,99\n",
        "10\ta\t2\n9\tb\t0.5\n10\ta\t3\n",
        "10 a 2\n 9 b 0.5\n10 a 3\n",
        "u,i,r\n10.0,a,2\n9.0,b,0.5\n10,a,3\n",
        "u;i;r\n10;a;2\n9;b;0,5\n10;a;3\n",
        ",u,i,r\n0,10,a,2\n1,9,b,0.5\n2,10,a,3\n",
    ],
)
def test_a_pairs_values_are_summed(read, text):
    table = read(text)
    assert cells(table) == {(10, "a"): 5, (9, "b"): 0.5}
    assert table.users.tolist() == [9, 10]


@pytest.mark.parametrize("header", ["", "who,what\n"])
def test_two_columns_count_their_rows(read, header):
    assert cells(read(header + "ann,x\nbo,x\nann,x\n")) == {("ann", "x"): 2, ("bo", "x"): 1}


def test_ids_that_only_look_like_numbers_or_gaps_are_kept(read):
    table = read("u,i\n007,NA\n7,null\n99999999999999999999,NA\n")
    assert table.users.tolist() == ["007", "7", "99999999999999999999"]
    assert table.items.tolist() == ["NA", "null"]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"user": "U", "item": "i", "value": "r"}, {(3, 2): 4}),
        ({"user": "u", "item": "i"}, {(3, 2): 1}),
        ({"user": "u"}, {(3, 4): 2}),
        ({"value": "r"}, {(2, 3): 4}),
    ],
)
def test_named_columns(read, columns, expected):
    assert cells(read("r,i,u\n4,2,3\n", **columns)) == expected


@pytest.mark.parametrize(
    "times",
    [("90", "86400", "60"), ("1970-01-01 00:01:30", "1970-01-02", "1970-01-01T01:01+01:00")],
)
def test_a_pairs_time_is_its_first(read, times):
    table = read("t,u,i\n{},2,5\n{},1,5\n{},2,5\n".format(*times), time="t")
    assert cells(table) == {(1, 5): 1, (2, 5): 2}
    assert table.times.tolist() == [86400, 60]


def test_columns_of_a_file_without_a_header_are_named_by_number(read):
    assert cells(read("4,2,3\n", user="3", item="2", value="1")) == {(3, 2): 4}


def test_frames_and_parquet_keep_their_types(tmp_path):
    users = pd.Categorical(["2", "1"], categories=["unused", "2", "1"])
    frame = pd.DataFrame({0: users, 1: [5.0, 6.0], 2: [True, False]}, index=[8, 8])
    frame.rename(columns=str).to_parquet(tmp_path / "ratings.parquet")
    for table in (frame, tmp_path / "ratings.parquet"):
        assert cells(interactions(table)) == {("2", 5): 1, ("1", 6): 0}


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("u,i,r\n", {}, "no rows"),
        ("u\n1\n", {}, "needs a column of users and one of items"),
        ("u,i,r\n1,2,3\n", {"user": "who"}, "no column 'who'"),
        ("u,i,r\n1,2,3\n", {"user": "u", "item": "u"}, "different columns"),
        ("u,i,r\n1,2,3\n1,,3\n", {}, "column 'i', row 2: the id is missing"),
        ("u,i,r\n1,2,3\n1,3,\n", {}, "column 'r', row 2: the value is missing"),
        ("1,2,\n1,3,4\n", {}, "row 1: the value is missing"),
        ("u,i,r\n1,2,1e999\n", {}, "row 1: the value is inf"),
        ("u,i,t\n1,2,01/02/2024\n", {"time": "t"}, "row 1: '01/02/2024' leaves .* --date-order"),
        ("u,i,t\n1,2,5\n1,3,\n", {"time": "t"}, "row 2: the time is missing"),
        ("u,i,r\n1,2,good\n", {}, "'good' is not a number"),
    ],
)
def test_a_bad_file_is_refused(read, text, columns, message):
    with pytest.raises(InputError, match=message):
        read(text, **columns)


@pytest.mark.parametrize("ids", [[1, "1"], [0.5, 1], [[1], [2]], np.array([0, 1], "datetime64[D]")])
def test_ids_are_integers_or_text(ids):
    with pytest.raises(InputError, match="column 'u': ids must be all integers or all text"):
        interactions(pd.DataFrame({"u": ids, "i": [1, 2]}))


def test_columns_with_usual_names_are_found_in_any_order(read):
    assert cells(read("time,Rating,movieId,User ID\n99,4.5,7,1\n")) == {(1, 7): 4.5}
    assert cells(read("rating,who,what\n4.5,1,7\n")) == {(1, 7): 4.5}


@pytest.mark.parametrize("header", ["user,item,5%", "user,item,$5", "who,what,5%"])
def test_a_columns_name_may_be_an_amount(read, header):
    assert cells(read(f"{header}\na,x,1\nb,y,2\n")) == {("a", "x"): 1, ("b", "y"): 2}


def test_a_first_row_of_amounts_is_no_header(read):
    assert cells(read("a,x,5%\nb,y,50%\n")) == {("a", "x"): 0.05, ("b", "y"): 0.5}
