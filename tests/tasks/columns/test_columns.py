import json
import uuid

import dask.config
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import shoal
from shoal.tasks import columns
from shoal.tasks.columns import counting
from shoal.tasks.columns.files import typed

ROWS = 60


def cycled(values, dtype=None):
    return pd.Series([values[n % len(values)] for n in range(ROWS)], dtype=dtype)


def names(count):
    return [f"n{min(n, count - 1)}" for n in range(ROWS)]


#: For each column, its values, its kind and its number of distinct values.
CASES = {
    "gaps": (cycled([None, np.nan, pd.NaT, pd.NA], object), "constant", 0),
    "zeros": (cycled([0.0, -0.0], "float64[pyarrow]"), "constant", 1),
    "unused": (cycled(["a"], pd.CategoricalDtype(["a", "b", "c"])), "constant", 1),
    "seen": (cycled(["yes", None, np.nan], object), "presence", 1),
    "sex": (cycled(["F", "M", None]), "binary", 2),
    "halves": (pd.Series(np.arange(ROWS) < 30), "binary", 2),
    "large": (cycled([2**60, 2**60 + 1, None], "Int64"), "binary", 2),
    "lists": (cycled([[1, [2]], {"a": np.ones(2)}, [1, [2]]], object), "binary", 2),
    "arrow lists": (cycled([[1], [2], None], pd.ArrowDtype(pa.list_(pa.int8()))), "binary", 2),
    "thirds": (pd.Series(np.arange(ROWS) // 20), "", 3),
    "name": (pd.Series(names(54)), "identifier", 54),
    "repeating": (pd.Series(names(53)), "", 53),
    "category": (pd.Series(np.arange(ROWS) * 7, dtype="category"), "identifier", ROWS),
    "uuid": (pd.Series([uuid.UUID(int=n) for n in range(ROWS)]), "identifier", ROWS),
    "row": (pd.Series(np.arange(ROWS, 0, -1)), "identifier", ROWS),
    "count": (pd.Series(np.arange(ROWS) ** 2), "", ROWS),
    "weight": (pd.Series(np.arange(ROWS) + 0.5, dtype=object), "", ROWS),
    "when": (pd.Series(pd.date_range("2020", periods=ROWS, tz="UTC")), "", ROWS),
}
TABLE = pd.DataFrame({name: values for name, (values, _, _) in CASES.items()})


def partitioned(table, parts):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(table, npartitions=parts)


def kinds(report):
    return {name: "".join(x for x in counting.KINDS if row[x]) for name, row in report.iterrows()}


def test_each_kind_of_column():
    report = columns.screen(TABLE).compute()
    assert kinds(report) == {name: kind for name, (_, kind, _) in CASES.items()}
    assert report["distinct"].tolist() == [distinct for _, _, distinct in CASES.values()]
    assert report["missing"].to_dict() == TABLE.isna().sum().to_dict()
    assert report["reason"]["sex"] == "'F' or 'M'"


def test_slack_and_short_tables():
    assert kinds(columns.screen(TABLE[["name"]], slack=5).compute()) == {"name": ""}
    assert not columns.screen(TABLE[:20]).compute()["identifier"].any()
    assert columns.screen(TABLE[:0]).compute()["reason"].eq("no rows").all()
    assert columns.screen(TABLE[[]]).compute().empty


def test_partitions_give_the_same_report(cluster):
    expected = columns.screen(TABLE).compute()
    for parts, scheduler in [(1, "sync"), (7, cluster)]:
        report = columns.screen(partitioned(TABLE, parts)).compute(scheduler=scheduler)
        pd.testing.assert_frame_equal(report, expected)
    frame = partitioned(TABLE[["row", "sex", "halves"]], 6)
    pd.testing.assert_frame_equal(
        columns.screen(frame[frame["row"] < 35]).compute(),
        columns.screen(TABLE.loc[TABLE["row"] < 35, list(frame.columns)]).compute(),
    )


@pytest.mark.parametrize("parts", [1, 4, 13])
def test_a_dask_frames_values_are_kept_only_while_they_matter(monkeypatch, parts):
    monkeypatch.setattr(counting, "MOST_VALUES", 8)
    table = TABLE[["name", "row", "when", "thirds"]].assign(town=names(20))
    report = columns.screen(partitioned(table, parts)).compute(scheduler="sync")
    assert report["distinct"].fillna(-1).tolist() == [54, ROWS, -1, 3, -1]
    assert kinds(report) == kinds(columns.screen(table).compute())


def test_the_penguins(data, cli):
    expected = json.loads((data / "penguins" / "expected.json").read_text())
    path = data / "penguins" / "penguins_raw.csv"
    report = columns.screen(pd.read_csv(path)).compute()
    printed = json.loads(cli("columns", path, "--json").stdout)
    assert report[["distinct", "missing"]].to_dict("index") == expected["columns"]
    for name, counts in expected["columns"].items():
        assert counts.items() <= printed["columns"][name].items()
    for kind in counting.KINDS:
        assert printed[kind] == report.index[report[kind]].tolist() == expected.get(kind, [])


def test_the_transformer_drops_the_same_columns_from_other_tables():
    table = TABLE[["unused", "count", "name", "seen", "sex"]]
    screen = columns.ColumnScreen().fit(partitioned(table, 3), scheduler="sync")
    assert screen.dropped_ == ["unused", "name"]
    kept = screen.get_feature_names_out().tolist()
    assert kept == ["count", "seen", "sex"]
    pd.testing.assert_frame_equal(screen.transform(table.iloc[:1, ::-1]), table[kept][:1])
    lazy = screen.transform(partitioned(table, 2))
    assert lazy.npartitions == 2 and list(lazy.columns) == kept
    assert list(columns.ColumnScreen("presence").fit(table).dropped_) == ["seen"]
    for other, message in [(table[["count"]], "lacks.*'seen'"), (TABLE, "not fitted.*'gaps'")]:
        with pytest.raises(shoal.InputError, match=message):
            screen.transform(other)
    for drop, other, message in [("id", table, "drop takes"), ("binary", table[:0], "no rows")]:
        with pytest.raises(shoal.InputError, match=message):
            columns.ColumnScreen(drop).fit(other)


def test_the_transformer_takes_arrays_in_a_pipeline():
    X = np.c_[np.ones(30), np.linspace(0, 1, 30)]
    model = make_pipeline(columns.ColumnScreen(), LinearRegression()).set_output(transform="pandas")
    assert model.fit(X, 3 * X[:, 1])[-1].coef_ == pytest.approx([3])
    assert model[-1].feature_names_in_.tolist() == ["x1"]


@pytest.mark.filterwarnings("ignore")
def test_the_transformer_passes_scikit_learns_checks():
    screen = columns.ColumnScreen()
    with shoal.connect("sync"):
        estimator_checks.check_estimator(screen)
        estimator_checks.check_transformer_get_feature_names_out("ColumnScreen", screen)
        estimator_checks.check_transformer_get_feature_names_out_pandas("ColumnScreen", screen)
        estimator_checks.check_set_output_transform_pandas("ColumnScreen", screen)


def test_the_transformer_misreads_neither_names_nor_lists_of_rows():
    table = pd.DataFrame({True: [1, 2], False: [3, 4]})
    pd.testing.assert_frame_equal(columns.ColumnScreen().fit_transform(table), table)
    rows = [[n + 0.5, "ab"[n % 2], f"T{n}"] for n in range(40)]
    assert columns.ColumnScreen().fit_transform(rows).tolist() == [row[:2] for row in rows]


def test_a_folder_is_screened_as_one_table(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"site,part\nA,{name}\nA,{name}\n")
    report = columns.screen(tmp_path).compute(scheduler="sync")
    assert report["distinct"].to_dict() == {"site": 1, "part": 2}


@pytest.mark.parametrize(
    ("cell", "wanted"),
    [
        *[("1e3", 1000), ("0.5", 0.5), ("00.5", 0.5), ("-007", -7), (" 2", 2), ("inf", np.inf)],
        *[(code, code) for code in ("007", "-1234567890123456", "0x10", "nan(1)", "5 kg")],
    ],
)
def test_one_late_cell_decides_whether_a_column_is_numbers(cell, wanted):
    column = typed(pd.DataFrame({"a": ["1"] * 600 + [cell]}))["a"]
    assert column.tolist()[-2:] == ["1" if isinstance(wanted, str) else 1, wanted]


def test_a_long_table_is_read_back_from_its_text():
    rng, rows = np.random.default_rng(0), 60_000
    table = pd.DataFrame({"n": np.arange(rows), "x": rng.random(rows), "word": "a"})
    pd.testing.assert_frame_equal(typed(table.astype(str)), table, check_dtype=False, rtol=0)
