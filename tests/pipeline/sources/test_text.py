"""`shoal.read_table` on delimited text, workbooks and JSON Lines."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import warnings

import dask
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import shoal
from shoal import InputError
from shoal.pipeline.io import tables
from shoal.pipeline.io.options import ReadingWarning
from shoal.pipeline.io.tables import head, row_ends
from tests.pipeline.io.test_tables import CELLS, CLEAN, SAVED, cells, workbook, zipped


def read(source, **options):
    return shoal.read_table(source, **options).compute(scheduler="sync")


def batches(source, **options):
    job = shoal.read_table(source, **options)
    return job.map(lambda batch: [batch]).compute(scheduler="sync")


def types_of(frame):
    return {name: "text" if own.kind == "O" else str(own) for name, own in frame.dtypes.items()}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def short_sight(monkeypatch):
    """Make small files need all that large ones do to find a row's start."""
    monkeypatch.setattr(row_ends, "_NEAR", 8)
    monkeypatch.setattr(row_ends, "LONGEST_CELL", 40)
    monkeypatch.setattr(head, "_FIRST_BYTES", 16)


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(saved, form):
    found = read(saved(SAVED[form]), batch_bytes=9)
    assert cells(found) == [CELLS[0], ["007", "José", 1.5], ["NA", None, 2.0]]
    assert found.index.tolist() == [0, 1]


@pytest.mark.parametrize("seed", range(12))
def test_quoted_line_breaks_cross_any_edge(saved, short_sight, seed):
    rng = random.Random(seed)
    words = ["a", "\n", '"', ",", ";", '""', '",\n"', "x\ny", "1,b\n", "é"]
    rows = [
        [str(n), *(f"<{''.join(rng.choices(words, k=rng.randrange(4)))}>" for _ in "ab")]
        for n in range(25)
    ]
    for row in rng.sample(rows, 4):  # Such a cell's quotes look the same from inside and outside.
        row[1] = ',\n,"\n,'
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    style = {"delimiter": rng.choice(",;\t"), "lineterminator": rng.choice(["\n", "\r\n"])}
    csv.writer(text := io.StringIO(), quoting=quoting, **style).writerows([list("nab"), *rows])
    content = text.getvalue().encode(rng.choice(["utf-8", "utf-16", "cp1252"]))
    path = saved(rng.choice([bytes, bytes, gzip.compress])(content))
    parts = batches(path, dtype=str, encoding="cp1252", batch_bytes=rng.randrange(5, 60))
    assert len(parts) > 5 and pd.concat(parts).to_numpy().tolist() == rows


def test_an_inch_sign_opens_no_quote(saved, short_sight):
    rows = [[f'{n}" disk', f"two\nlines {n}"] for n in range(21)]
    path = saved("item,note\n" + "".join(f'{a},"{b}"\n' for a, b in rows))
    assert read(path, batch_bytes=13).to_numpy().tolist() == rows


def outcome(call):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", ReadingWarning)
        try:
            return cells(call()), [str(x.message) for x in said]
        except InputError:
            return None


def damaged_tables(seed, count):
    rng = random.Random(seed)
    pieces = [*(bytes([x]) for x in b',;\t ""\n\r#\'-1\xe9'), b"Total", b"\n,,\n", b"Note: x", b""]
    samples = [own for own in SAVED.values() if isinstance(own, str)]
    endings = ["", "", "Total,,3.5\n", "Total,,9\n", 'x,"a\nb",1\n' * 3, "Source: me,,\n"]
    for _ in range(count):
        content = bytearray((rng.choice(samples) + rng.choice(endings)).encode())
        for _ in range(rng.randrange(3)):
            place = rng.randrange(len(content) + 1)
            content[place : place + rng.choice([0, 1])] = rng.choice(pieces)
        yield bytes(content), rng.randrange(4, 40)


def test_any_file_gives_what_the_commands_read(saved, short_sight):
    read_well = 0
    for content, size in damaged_tables(0, 40):
        path = saved(content)
        whole = outcome(lambda: tables.read_table(path))  # noqa: B023
        assert outcome(lambda: read(path, dtype=str, batch_bytes=size)) == whole, content  # noqa: B023
        read_well += whole is not None
    assert read_well > 15


COLUMNS = {
    "whole": (["1", "-2", "+3"], [1, -2, 3], "int64"),
    "late float": (["1", "2", "2.5"], [1, 2, 2.5], "float64"),
    "late text": (["1", "2", "x"], ["1", "2", "x"], "text"),
    "late blank": (["1", "2", ""], [1, 2, None], "Int64"),
    "late word": (["1.5", "NA", "-inf"], [1.5, None, -np.inf], "float64"),
    "late code": (["1", "0", "007"], ["1", "0", "007"], "text"),
    "hexadecimal": (["1", "2", "0x1F"], ["1", "2", "0x1F"], "text"),
    "telephone": (["+4930123456", "1", "2"], ["+4930123456", "1", "2"], "text"),
    "long": ([str(2**62 + 1), "", "1"], [2**62 + 1, None, 1], "Int64"),
    "too long": ([str(2**62), str(2**63), "1"], [str(2**62), str(2**63), "1"], "text"),
    "long and float": ([str(2**53 + 1), "1", "0.5"], [str(2**53 + 1), "1", "0.5"], "text"),
    "late comma": (["1.200", "950", "0,5"], [1200, 950, 0.5], "float64"),
    "thousands": (["1,234", "5", "1,234,567"], [1234, 5, 1234567], "int64"),
    "truth": (["true", "FALSE", ""], [True, False, None], "boolean"),
    "empty": (["", "", ""], [None] * 3, "text"),
    "date": (["2024-01-31"] * 3, ["2024-01-31"] * 3, "text"),
}


@pytest.mark.parametrize("batch_bytes", [8, 10**6])
def test_a_column_has_one_type_in_all_parts(saved, batch_bytes):
    for name, (written, meant, own) in COLUMNS.items():
        path = saved("n,x\n" + "".join(f'{n},"{cell}"\n' for n, cell in enumerate(written)))
        parts = batches(path, batch_bytes=batch_bytes)
        assert {types_of(part)["x"] for part in parts} == {own}, name
        assert [row[1] for row in cells(pd.concat(parts))[1:]] == meant, name


def test_an_integer_too_long_is_found_among_others_of_its_length(saved):
    ids = [str(10**18)] * 30 + [str(2**63)] + [str(10**18)]
    assert read(saved("id\n" + "\n".join(ids)))["id"].tolist() == ids


def test_doubts_are_refused_until_they_are_settled(saved):
    path = saved('n,x,day\n1,5,01/02/2024\n2,"1,234",03/04/2024\n')
    with pytest.raises(InputError, match=r"column 'x', row 2: '1,234' may have a decimal"):
        read(path, batch_bytes=9)
    assert read(path, decimal=",").x.tolist() == [5, 1.234]
    assert read(path, dtype={"x": str}).x.tolist() == ["5", "1,234"]
    with pytest.raises(InputError, match=r"row 1: '01/02/2024' leaves the order"):
        read(path, columns=["day"], dtype="datetime")
    days = read(path, columns=["day"], dtype="datetime", date_order="mdy").day
    assert days.dt.month.tolist() == [1, 3]
    with pytest.raises(InputError, match=r"column 'day', row 1: '01/02/2024' is not a number"):
        read(path, columns=["day"], dtype=float)


def test_a_late_date_settles_the_order_of_earlier_ones(saved):
    path = saved("n,day\n1,01/02/2024\n2,NA\n3,03/04/2024\n4,05/13/2024\n")
    found = read(path, dtype={"day": "datetime", "n": "float32"}, batch_bytes=12)
    expected = pd.to_datetime(["2024-01-02", None, "2024-03-04", "2024-05-13"], utc=True)
    assert found.day.tolist() == expected.tolist() and found.n.dtype == np.float32


@pytest.mark.parametrize("form", ["text", "gzip", "workbook"])
def test_titles_units_and_totals_are_left_out_with_a_word(saved, form):
    rows = [["who", "hours"], ["", "(h)"], *([f"u{n}", f"{n},5"] for n in range(30))]
    rows += [["Total", "450"], *[["", ""]] * 20, ["Source: me", ""]]
    text = "Listening;\n\n" + "".join(";".join(row) + "\n" for row in rows)
    forms = {"text": text, "gzip": gzip.compress(text.encode()), "workbook": workbook(data=rows)}
    with pytest.warns(ReadingWarning) as said:
        found = read(saved(forms[form]), batch_bytes=30)
    assert found.hours.tolist() == [n + 0.5 for n in range(30)]
    assert [len(said), "holds totals" in str(said[-1].message)] == [3, True]


def test_a_row_that_only_resembles_totals_has_its_say_in_the_type(saved):
    with pytest.warns(ReadingWarning, match="kept as data"):
        found = read(saved("a,b\n1,1\n2,2\n3,3\nTotal,7.5\n"), batch_bytes=6)
    assert cells(found)[1:] == [["1", 1], ["2", 2], ["3", 3], ["Total", 7.5]]


def test_one_late_letter_decides_the_encoding(saved):
    text = "n,name\n" + "1,plain\n" * 50 + "2,José\n"
    assert read(saved(text.encode("cp1252")), batch_bytes=50).name.iloc[-1] == "José"
    with pytest.raises(InputError, match="--encoding"):
        read(saved(text.encode() + text.encode("cp1252")[7:]), batch_bytes=50)
    with pytest.raises(InputError, match="--encoding"):
        read(saved(text.encode("cp1252")), encoding="utf-8")
    russian = saved(text.replace("José", "Москва").encode("cp1251"))
    with pytest.raises(InputError, match="--encoding"):
        read(russian, batch_bytes=50)
    assert read(russian, encoding="cp1251", batch_bytes=50).name.iloc[-1] == "Москва"
    # The first of these words happens to be UTF-8 too.
    both = saved(text.replace("plain", "Рё").replace("José", "Москва").encode("cp1251"))
    assert set(read(both, encoding="cp1251", batch_bytes=50).name) == {"Рё", "Москва"}


PACKINGS = [bytes, gzip.compress, bz2.compress, lzma.compress, lambda x: zipped({"a": x})]


@pytest.mark.parametrize("pack", PACKINGS)
@pytest.mark.parametrize(
    ("first", "good", "bad", "message"),
    [
        ("Title\r\na,b\r\n", '1,"x\r\ny"\r\n', "1,2,3\r\n", "line 40003: 3 fields"),
        ("a,b\n", "1,padding\n", '1,"2\n', "line 20002: a quotation mark is never closed"),
        ("\n", '{"a": 1}\n', '{"a": \n', "line 20002: it is not one JSON object"),
    ],
)
def test_a_bad_row_is_named_by_its_file_and_line(saved, pack, first, good, bad, message):
    path = saved(pack((first + good * 20_000 + bad + good.replace('"x', "x") * 3).encode()), "bad")
    with pytest.raises(InputError, match=f"bad, {message}"):
        read(path, batch_bytes=70_000)


def test_a_damaged_archive_is_refused(saved):
    with pytest.raises(InputError, match="gzip data is damaged"):
        read(saved(gzip.compress(CLEAN.encode() * 99)[:-9]))


def test_a_table_with_no_rows_keeps_its_columns(saved):
    assert cells(read(saved("a,b\n"))) == [["a", "b"]]


def test_without_a_header_columns_are_numbered(saved):
    found = read(saved("1::20::5\n1::30::4\n"), header=False, columns=[3, 2], batch_bytes=5)
    assert cells(found) == [["3", "2"], [5, 20], [4, 30]]


@pytest.mark.parametrize("batch_bytes", [1, 150, 10**6])
def test_json_lines_have_one_schema(saved, batch_bytes):
    rows = [
        {"n": 1, "x": 1, "mixed": 1, "day": "2024-01-31", "id": 2**60 + 1, "tags": [], "huge": 1},
        {"n": 2, "x": 2.5, "mixed": 2.0, "day": "soon", "tags": ["a"], "who": {"id": 2**60 + 1}},
        {"x": None, "n": 3, "mixed": "a\nb", "who": {"id": None, "age": 0.5}, "huge": 10**30},
        {"n": 4, "mixed": [1, {"é": True}], "late": True},
    ]
    path = saved("\n\n".join(map(json.dumps, rows)))
    parts = batches(path, batch_bytes=batch_bytes)
    assert all(part.dtypes.equals(parts[0].dtypes) for part in parts)
    found = pd.concat(parts)
    assert {row[0]: row[1:] for row in zip(*cells(found.drop(columns="tags")), strict=True)} == {
        "n": (1, 2, 3, 4),
        "x": (1, 2.5, None, None),
        "mixed": ("1", "2.0", "a\nb", '[1, {"é": true}]'),
        "day": ("2024-01-31", "soon", None, None),
        "id": (2**60 + 1, None, None, None),
        "huge": ("1", None, str(10**30), None),
        "who": (None, {"id": 2**60 + 1, "age": None}, {"id": None, "age": 0.5}, None),
        "late": (None, None, None, True),
    }
    assert found.tags[1].tolist() == ["a"]
    assert_frame_equal(found, tables.read_table(path))
    assert read(path, columns=["late", "n"], batch_bytes=batch_bytes).equals(found[["late", "n"]])


@pytest.mark.parametrize("batch_bytes", [1, 10**6])
def test_json_lines_have_numbers_that_json_lacks(saved, batch_bytes):
    rows = ['{"x": 0.5, "id": 1}', '{"x": NaN, "id": NaN}', f'{{"x": -Infinity, "id": {2**63}}}']
    found = read(saved("\r\n".join([*rows, '{"x": 1e999}'])), batch_bytes=batch_bytes)
    assert cells(found)[1:] == [[0.5, "1"], [None, None], [-np.inf, str(2**63)], [np.inf, None]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"a": 1}]', "one JSON array"),
        ('{\n  "a": 1\n}\n{"a": [}', "line 1: it is not one JSON object"),
        ('{"a": 1}\nnull\n', "line 2: .* holds null"),
        (b'{"a": 1}\n{"a": "\xff"}\n', "line 2: it is not one JSON object in UTF-8"),
    ],
)
def test_other_json_is_refused(saved, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(content))


def test_a_refusal_is_not_resumed_once_its_limit_is_raised(saved):
    path = saved(SAVED["workbook"])
    options = {"scheduler": "sync", "checkpoint": path.parent / "run"}
    with dask.config.set({"shoal.max-unpacked": "1kB"}):
        job = shoal.read_table(path)
    with pytest.raises(InputError, match="raise the limit"):
        job.compute(**options)
    assert len(shoal.read_table(path).compute(**options)) == 2
