import bz2
import datetime
import gzip
import io
import lzma
import os
import random
import re
import zipfile
from contextlib import suppress

import dask.config
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from shoal import InputError
from shoal._atomic import atomic_write, check_writable
from shoal.pipeline.io.options import ReadingWarning
from shoal.pipeline.io.tables import (
    find_column,
    parse_table,
    read_table,
    to_numbers,
    to_times,
    write_table,
)
from shoal.pipeline.io.tables.dates import to_iso
from tests.support import capped

CLEAN = "id,name,score\n007,José,1.5\nNA,,2\n"
CELLS = [["id", "name", "score"], ["007", "José", "1.5"], ["NA", None, "2"]]


def cells(frame):
    return [list(frame.columns), *frame.astype(object).where(frame.notna(), None).values.tolist()]


def parsed(content, header=True, **settings):
    content = content.encode() if isinstance(content, str) else content
    with dask.config.set({f"shoal.tables.{k.replace('_', '-')}": v for k, v in settings.items()}):
        return parse_table(content, "file", header=header)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def members_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def workbook(adjust=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if adjust:
        adjust(sheet)
    book.save(file := io.BytesIO())
    return file.getvalue()


TYPED = [CELLS[0], ["007", "José", 1.5], ["NA", None, 2.0]]
SAVED = {
    "plain": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32", "latin-1")},
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped({"scores.csv": CLEAN, "__MACOSX/._scores.csv": "x"}),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaced": CLEAN.replace(",", ", ").replace("José", '"José"'),
    "all quoted": '"id","name","score"\n"007","José  ","1.5"\n"NA","","2"\n',
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "but not in the header": CLEAN.replace("\n", ",\n").replace("score,", "score"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "title": f"Scores of 2020\n\n{CLEAN}",
    "padded title": f"Scores of 2020,,\n{CLEAN}",
    "title with a comma": f"Scores, 2020\n{CLEAN}",
    "details": f"Report,,\nExported:,2020-01-31,\nBy:,Ann,\n,,\n{CLEAN}",
    "groups": f"Who,,Result\n{CLEAN}",
    "comments": f"# by ann; bo, cy, di, ed\n{CLEAN}# the end\n",
    "declared": f"sep=,\n{CLEAN}",
    "fenced": f"```csv\n{CLEAN}```\n",
    "workbook": workbook(data=TYPED),
    "workbook with a title": workbook(data=[[], [None, "Scores"], *([None, *r] for r in TYPED)]),
    "workbook with notes": workbook(notes=[["Read me"], ["By Ann"]], data=TYPED, empty=[]),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    content = SAVED[form]
    (tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
    assert cells(read_table(tmp_path / "table")) == CELLS


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (CLEAN.replace("score\n", "score\n,,points\n"), "'points' is taken for units"),
        (CLEAN.replace("score\n", "score\n-,-,(kg)\n"), "is taken for units"),
        (f"{CLEAN}Total,,3.5\n", "'Total, 3.5' holds totals"),
        (f"{CLEAN},,\nSource: a survey,,\n", "is taken for a note"),
    ],
)
def test_units_totals_and_notes_are_left_out_with_a_word(content, note):
    with pytest.warns(ReadingWarning, match=note):
        assert cells(parsed(content)) == CELLS


def test_data_that_only_resembles_a_margin_is_kept():
    with pytest.warns(ReadingWarning, match="kept as data"):
        assert parsed(f"{CLEAN}Total,,9\n").id.tolist() == ["007", "NA", "Total"]
    assert cells(parsed(",a,b\nx,y,z\nu,1,2\n"))[:2] == [["1", "a", "b"], ["x", "y", "z"]]
    assert parsed("a,b,c\nann,,\nbo,x,1\ncy,y,2\n").a.tolist() == ["ann", "bo", "cy"]
    assert len(parsed("a,b,,\nu,v,,\nw,x,see,me\ny,z,,\n")) == 3
    assert list(parsed("Who,,Where,\na,b,c,d\nw,x,y,z\n")) == list("abcd")
    assert len(parsed("1,,\n2,x,1\n3,y,2\n", header=None)) == 3
    assert parsed("price\n1,5\n2,25\n").price.tolist() == ["1,5", "2,25"]
    assert cells(parsed("1::20::5\n1::30::4\n", header=None))[1] == ["1", "20", "5"]


def test_the_settings_settle_a_file_in_doubt():
    assert cells(parsed(CLEAN.replace(",", "~"), delimiter="~")) == CELLS
    assert cells(parsed(f"a,b,c\n{CLEAN}", skip_rows=1)) == CELLS
    assert cells(parsed(workbook(data=[["a", "b", "c"], *TYPED]), skip_rows=1)) == CELLS
    with pytest.raises(InputError, match="--skip-rows"):
        find_column(parsed(f"a,b,c\n{CLEAN}"), "score", "file")
    with pytest.raises(InputError, match="--delimiter"):
        find_column(parsed(CLEAN.replace(",", "~")), "score", "file")
    russian = "a,b\nМосква,1\n"
    with pytest.raises(InputError, match="--encoding"):
        parsed(russian.encode("cp1251"))
    for content in (russian, russian.encode("cp1251")):
        assert parsed(content, encoding="cp1251").a[0] == "Москва"
    for wrong in ({"delimiter": "ab"}, {"skip_rows": -1}, {"encoding": "hex"}):
        with pytest.raises(InputError, match="must be"):
            parsed(CLEAN.encode("latin-1"), **wrong)


def test_a_workbook_with_several_tables_needs_its_sheet_named():
    content = workbook(old=[["a", "b"], [1, 2]], New=TYPED)
    with pytest.raises(InputError, match="among 'old', 'New' with --sheet"):
        parsed(content)
    with pytest.raises(InputError, match="no sheet 'newer'"):
        parsed(content, sheet="newer")
    assert cells(parsed(content, sheet="new")) == cells(parsed(content, sheet=2)) == CELLS


def test_a_workbooks_cells_read_as_they_are_shown():
    def pad(sheet):
        sheet["A2"].number_format = "000"

    day = datetime.datetime(2024, 1, 31)
    content = workbook(pad, data=[list("abcde"), [7, 1e15, 1.234, day, day.replace(hour=9)]])
    expected = ["007", "1000000000000000", "1.234", "2024-01-31", "2024-01-31 09:00:00"]
    assert cells(parsed(content))[1] == expected
    with dask.config.set({"shoal.tables.decimal": ","}):
        assert to_numbers(parsed(content).c, "file")[0] == 1.234


def test_a_sheet_is_read_whole_whatever_range_it_claims():
    members, name = members_of(workbook(data=TYPED)), "xl/worksheets/sheet1.xml"
    for claim in (b"A1:A1", b"A1:XFD1048576"):
        assert b"A1:C3" in members[name]
        assert (
            cells(parsed(zipped(members | {name: members[name].replace(b"A1:C3", claim)}))) == CELLS
        )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"a,b\n1,2\n3,4\n5,6,7\n", "line 4: 3 fields"),
        (b'a,b\n1,2\n3,"4\n5,6\n', "line 3: a quotation mark"),
        (b"a,a\n1,2\n", "two columns named 'a'"),
        (b"\x00\x01\x02\x03" * 9, "not a text file"),
        (gzip.compress(b"a,b\n" * 99, mtime=0)[:-9], "damaged"),
        (lzma.compress(b"a,b\n" * 99)[:-9], "xz data is damaged"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), "old .xls"),
        (zipped({"a.csv": CLEAN, "b.csv": CLEAN}), "a zip of 2 files"),
        (zipped({"xl/workbook.xml": "<"}), "workbook is damaged"),
        (b"PAR1" + bytes(99), "as Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_table_is_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "table").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "table")


def test_parquet_keeps_its_types(tmp_path):
    text = ["007", None]
    frame = pd.DataFrame({"a": text, "b": pd.Categorical(text), "c": [b"x", b""], "d": [1, 2]})
    write_table(frame.assign(e=[["x"], []]), tmp_path / "table.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "table.parquet").iloc[:, :4], frame)


def test_parquet_keeps_long_integers_beside_a_missing_one():
    pq.write_table(pa.table({"id": [2**60 + 1, None]}), file := io.BytesIO())
    assert cells(parsed(file.getvalue())) == [["id"], [2**60 + 1], [None]]


def test_a_formula_with_no_saved_result_is_not_a_blank_cell():
    content, name = workbook(data=[["a", "b"], [1, "=A2*2"]]), "xl/worksheets/sheet1.xml"
    with pytest.raises(InputError, match="formula in B2 was never calculated"):
        parsed(content)
    members = members_of(content)
    members[name] = re.sub(rb"<v ?/>|<v></v>", b"<v>2</v>", members[name])
    assert cells(parsed(zipped(members))) == [["a", "b"], ["1", "2"]]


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
    np.testing.assert_array_equal(
        numbers("1.234,5", "12.000", "1\xa0234,5"), [1234.5, 12e3, 1234.5]
    )
    with pytest.raises(InputError, match="--decimal"):
        numbers("1,5", "2.5", "1,234")
    for mark, expected in [(",", [1.234, 5]), (".", [1234, 5])]:
        with dask.config.set({"shoal.tables.decimal": mark}):
            np.testing.assert_array_equal(numbers("1,234", "5"), expected)


def test_one_columns_decimal_commas_settle_anothers():
    table = parsed("a;b;c\n0,5;1,234;1.200\n2;7;950\n")
    assert [to_numbers(table[name], "file")[0] for name in "bc"] == [1.234, 1200]
    with pytest.raises(InputError, match="--decimal"):
        to_numbers(parsed("a;c\nx;1.200\ny;950\n").c, "file")
    assert to_numbers(parsed("a,c\nx,1.200\ny,950\n").c, "file")[0] == 1.2


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("31/01/2024", "2024-01-31"),
        ("1/31/2024 3:05 PM", "2024-01-31 15:05"),
        ("1/31/24 12:00 AM", "2024-01-31"),
        ("31.01.2024 9:30:15", "2024-01-31 09:30:15"),
        ("31.01.80", "1980-01-31"),
        ("2024/1/31", "2024-01-31"),
        ("31-Jan-24", "2024-01-31"),
        ("January 31st, 2024", "2024-01-31"),
        ("Wed, 31 Jan 2024 12:00:00 +0100", "2024-01-31 11:00"),
        ("2024-01-31T12:00:00Z", "2024-01-31 12:00"),
    ],
)
def test_dates(written, meant):
    first, missing = to_times(pd.Series([written, "NA"]), "file")
    assert first == pd.Timestamp(meant, tz="UTC") and missing is pd.NaT


@pytest.mark.parametrize(
    ("written", "order", "meant"),
    [
        ("01/02/2024", "dmy", "2024-02-01"),
        ("01/02/2024", "mdy", "2024-01-02"),
        ("24/01/31", "ymd", "2024-01-31"),
    ],
)
def test_dates_in_doubt_need_their_order_given(written, order, meant):
    with pytest.raises(InputError, match=f"row 2: '{written}' .* --date-order"):
        to_times(pd.Series([None, written]), "file")
    with dask.config.set({"shoal.tables.date-order": order}):
        assert to_times(pd.Series([written]), "file")[0] == pd.Timestamp(meant, tz="UTC")


def test_a_slip_is_respelled_but_is_no_date():
    assert to_iso(pa.array(["31/02/1980"], pa.large_string()))[0].to_pylist() == ["1980-02-31"]
    with pytest.raises(InputError, match="is not a date"):
        to_times(pd.Series(["31/02/1980"]), "file")


@pytest.mark.slow
def test_what_would_explode_is_refused(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content)

    def write_sheet(name, rows, members=None):
        space = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
        xml = f'<worksheet xmlns="{space}"><sheetData>{rows}</sheetData></worksheet>'
        write(name, zipped((members or book) | {"xl/worksheets/sheet1.xml": xml}))

    block, book = b"1,2\n" * 2**18, members_of(workbook(data=[["x"]]))
    write("a.gz", gzip.compress(block) * 1000)
    write("a.bz2", bz2.compress(b"1" * 2**20) * 1000)
    write("a.xz", lzma.compress(block, preset=0) * 1000)
    write("wide.csv", b"a," * 300_000 + b"\n" + b"1," * 300_000)
    write("bzip2.zip", zipped({"a.csv": block[:99]}, zipfile.ZIP_BZIP2))
    write_sheet("dense.xlsx", "<row>" + "<c/>" * 2_000_000 + "</row>")
    write_sheet("deep.xlsx", '<row r="4000000000"><c><v>1</v></c></row>')
    far = (f'<row r="{n}"><c r="XFD{n}"><v>1</v></c></row>' for n in range(1, 5000))
    write_sheet("sparse.xlsx", "".join(far))
    entities = b'<!DOCTYPE a [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]><a>&b;</a>'
    write("entities.xlsx", zipped(book | {"xl/workbook.xml": entities}))
    lying = bytearray(zipped({"xl/workbook.xml": block * 8}))
    place = lying.rindex(b"PK\x01\x02") + 24
    lying[place : place + 4] = (100).to_bytes(4, "little")
    write("lying.xlsx", lying)
    pd.DataFrame({"a": np.zeros(2_000_000, bool)}).to_parquet(tmp_path / "runs.parquet")
    repeated = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), ["x" * 2**20])
    pq.write_table(
        pa.table({"a": repeated}),
        tmp_path / "text.parquet",
        store_schema=False,
        write_statistics=False,
    )
    causes = {
        "text.parquet": "unpack to more than",
        **dict.fromkeys(["a.gz", "a.bz2", "a.xz", "dense.xlsx"], "DASK_SHOAL__MAX_UNPACKED"),
        "wide.csv": "300,001 columns",
        "bzip2.zip": "Unpack it first",
        "deep.xlsx": "a row past 1,048,576",
        "sparse.xlsx": "more than 20,000,000 cells",
        "entities.xlsx": "damaged",
        "lying.xlsx": "zip is damaged",
    }
    setup = "import openpyxl; from shoal.pipeline.io.tables import read_table"
    messages = capped(tmp_path, setup, *(f"read_table({name!r})" for name in causes))
    for cause, message in zip(causes.values(), messages, strict=True):
        assert cause in message
    with dask.config.set({"shoal.max-unpacked": "1MB"}), pytest.raises(InputError, match="unpack"):
        read_table(tmp_path / "runs.parquet")


@pytest.mark.filterwarnings("ignore::shoal.pipeline.io.options.ReadingWarning")
def test_any_damage_gives_a_table_or_a_refusal():
    rng, read = random.Random(0), 0
    pieces = [*(bytes([byte]) for byte in b",;|\t \"\n\r#'.-1\0\xe9"), b"Total", b"1/2/24", b""]
    samples = [SAVED[name] for name in SAVED if name != "workbook with notes"]
    for _ in range(300):
        sample = rng.choice(samples)
        content = bytearray(sample.encode() if isinstance(sample, str) else sample)
        for _ in range(rng.randint(1, 6)):
            place = rng.randrange(len(content) + 1)
            content[place : place + rng.choice([0, 1, 1, 9])] = rng.choice(pieces)
        with suppress(InputError):
            table = parsed(bytes(content), rng.choice([True, False, None]))
            read += 1
            for _, column in table.items():
                for convert in (to_numbers, to_times):
                    with suppress(InputError):
                        assert len(convert(column, "file")) == len(table)
    assert read > 30


@given(
    st.lists(st.text("=+-@'\",;|:#a1é\n\r\t \xa0", min_size=1, max_size=6), min_size=1, max_size=4),
    st.sampled_from(["csv", "tsv", "csv.gz"]),
    st.sampled_from([{}, {"n": 1}]),
)
@example([";"], "csv", {"n": 1})
@example([" a ", "b\r\nc", "\t=1"], "csv", {})
def test_written_text_cannot_run_as_a_formula_and_reads_back(tmp_path_factory, texts, suffix, more):
    path = tmp_path_factory.getbasetemp() / f"written.{suffix}"
    write_table(pd.DataFrame({"text": texts, **more}), path)
    assert read_table(path).text.tolist() == texts
    for cell in pd.read_csv(path, sep="\t" if suffix == "tsv" else ",", dtype=str).text.dropna():
        assert cell[0] not in "=+-@\t\r" or set(cell[1:]) == {"1"}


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


@pytest.mark.parametrize("label", [None, "x"])
def test_many_numbers_are_written_as_python_spells_each(tmp_path, label):
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(size=500) * 10.0 ** rng.integers(-8, 18, 500), [3, -0.0, np.nan])
    columns = [values, values.astype(np.float32), rng.integers(-(2**63), 2**63, len(values))]
    columns += [np.full(len(values), label)] * bool(label)
    write_table(pd.DataFrame(dict(zip("abcd", columns, strict=False))), tmp_path / "out.csv")
    expected = [",".join(map(str, row)).replace("nan", "") for row in zip(*columns, strict=True)]
    assert (tmp_path / "out.csv").read_text().splitlines()[1:] == expected
