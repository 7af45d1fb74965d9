"""`link` with `out` must give just what it gives in memory, which other tests hold to oracles."""

import json

import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.tasks import linkage
from shoal.tasks.linkage._link.parts import grade, write
from shoal.tasks.linkage.demo import generate_people, pair_f1
from shoal.tasks.linkage.encoding import tables
from tests.tasks.linkage.catalogue import shops

PEOPLE, TRUTH = generate_people(1500, seed=5)


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(tables, "_SAMPLED_ROWS", 1500)
    monkeypatch.setattr(write, "_FILE_ROWS", 1000)
    monkeypatch.setattr(grade, "_VALUES_AT_ONCE", 2500)


def in_parts(table, folder, suffix="parquet", **options):
    folder.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(table)), 3)):
        save = getattr(table.iloc[rows], f"to_{suffix}")
        save(folder / f"{number}.{suffix}", **{"index": False} | options)
    return folder


def linked_both_ways(tmp_path, *sources, **options):
    whole = linkage.link(*sources, **options).compute(scheduler="sync")
    found = linkage.link(*sources, **options, out=tmp_path / "out").compute(scheduler="sync")
    for name in write.TABLES:
        written = pd.read_parquet(getattr(found, name))
        pd.testing.assert_frame_equal(written, getattr(whole, name), check_exact=True)
    pd.testing.assert_frame_equal(found.model.weights, whole.model.weights, check_exact=True)
    assert (str(found.settings), found.notes) == (str(whole.settings), whole.notes)
    assert repr(found) == f"Written{whole!r}"
    assert found.largest_cluster == max(whole.clusters["cluster"].value_counts(), default=0)
    return whole


def test_the_automatic_choice_asks_all_rows_what_a_sample_cannot_tell(tmp_path):
    rng = np.random.default_rng(0)
    unsampled = np.setdiff1d(range(len(PEOPLE)), tables.Size((len(PEOPLE),)).sampled_rows()[0])
    codes = [f"x{n:09}" for n in rng.choice(10**9, len(PEOPLE), replace=False)]
    amounts = [f"{x:.2f}".replace(".", ",") for x in rng.uniform(1, 900, 1500)[TRUTH]]
    table = PEOPLE.fillna("NA").assign(lone=codes, twice=codes[::-1], price=amounts, text=amounts)
    table["text"] = table["text"].str[::-1]
    table.loc[unsampled[:2], "twice"], table.loc[unsampled[0], "text"] = "x000000001", "free"
    whole = linked_both_ways(
        tmp_path, in_parts(table, tmp_path / "in", "csv", sep=";"), id="record"
    )
    kinds = {each.column: each for each in whole.settings.comparisons}
    assert whole.settings.left_out == {"lone": "a code that no two records share"}
    assert (kinds["price"].lenient, kinds["text"].lenient) == (False, True)
    assert pair_f1(*whole.pairs[["left", "right"]].astype(int).T.to_numpy(), TRUTH) > 0.98


def test_every_kind_of_comparison_and_rule_between_parquet_and_text(tmp_path):
    rng = np.random.default_rng(0)
    north, east = rng.uniform(0, 50, (2, 1500)).round(4)[:, TRUTH]
    days = pd.Timestamp("1990-01-01") + pd.to_timedelta(TRUTH * 7, "D")
    table = PEOPLE.assign(north=north, east=east, joined=days, record=range(len(PEOPLE)))
    left = table[~pd.Index(TRUTH).duplicated()]
    right = table.drop(left.index).rename(columns={"family": "Surname"}).iloc[:500]
    comparisons = [
        linkage.String("street", "tfidf"),
        linkage.Set("street", label="words"),
        linkage.String("family", "jaro_winkler", right="Surname"),
        linkage.Custom("forename", lambda a, b: float(a[:3] == b[:3])),
        linkage.Geo("north", "east"),
        linkage.Date("joined"),
        linkage.Exact("town"),
    ]
    blocking = [
        linkage.Nearest("street", k=3),
        linkage.SortedNeighbourhood("born"),
        linkage.Block("town", linkage.Key("forename", first=1), max_size=20),
    ]
    labels = pd.DataFrame(
        {"left": left["record"][:2].tolist(), "right": right["record"][:2].tolist()}
    ).assign(match=["yes", "no"])
    indexed = in_parts(left.set_index("record"), tmp_path / "left", index=True)
    whole = linked_both_ways(
        tmp_path,
        indexed,
        in_parts(right, tmp_path / "right", "csv"),
        id="record",
        comparisons=comparisons,
        blocking=blocking,
        labels=labels,
        one_to_one=True,
    )
    assert len(whole.pairs) > 350


def test_look_alikes_are_learned_with_labels(tmp_path):
    both, (ours, theirs) = shops()
    same = ours.reset_index().merge(theirs.reset_index(), on=0)[:5] + 1
    labels = pd.DataFrame({"left": same["index_x"], "right": same["index_y"], "match": "yes"})
    sources = (in_parts(x, tmp_path / name, "csv") for x, name in zip(both, "ab", strict=True))
    assert linked_both_ways(tmp_path, *sources, labels=labels).model.adjustments


def test_a_model_is_applied_to_a_dataframe_and_a_file_without_ids(tmp_path):
    model = linkage.link(PEOPLE, id="record").compute(scheduler="sync").model
    right = in_parts(PEOPLE[600:1200], tmp_path / "in")
    assert len(linked_both_ways(tmp_path, PEOPLE[:600], right, model=model).pairs) > 100


def test_a_table_without_rows_gives_tables_without_rows(tmp_path):
    PEOPLE[:0].to_parquet(tmp_path / "none.parquet")
    given = {"comparisons": linkage.String("town"), "blocking": "born", "id": "record"}
    assert linked_both_ways(tmp_path, tmp_path / "none.parquet", **given).clusters.empty


def test_bad_input_is_refused_by_its_row_and_the_older_output_stays(tmp_path):
    def run(table, **options):
        table.to_parquet(tmp_path / "in.parquet")
        given = {"id": "record", "comparisons": linkage.Exact("phone"), "blocking": "town"}
        job = linkage.link(tmp_path / "in.parquet", out=tmp_path / "out", **given | options)
        return job.compute(scheduler="sync")

    older = pd.read_parquet(run(PEOPLE).clusters)
    commonest = PEOPLE["town"].mode()[0]
    prices = pd.Series("1", PEOPLE.index).mask(PEOPLE.index == 2000, "free")
    for table, options, message in [
        (PEOPLE.replace({"002001": "000007"}), {}, "'000007' in rows 8 and 2002"),
        (PEOPLE.assign(n=prices), {"comparisons": linkage.Numeric("n")}, "row 2,?001.*free"),
        (PEOPLE, {"max_pairs": 100}, f"over the limit.*town = '{commonest}' .about"),
        (PEOPLE, {"blocking": "zip"}, "no column 'zip'"),
    ]:
        with pytest.raises(shoal.InputError, match=message):
            run(table, **options)
    assert pd.read_parquet(tmp_path / "out/clusters").equals(older)
    with pytest.raises(shoal.InputError, match="both read and written"):
        linkage.link(tmp_path / "out/clusters", out=tmp_path / "out")


def test_the_command_estimates_the_pairs_and_then_writes_the_tables(tmp_path, cli):
    command = ["link", in_parts(PEOPLE, tmp_path / "in"), "--id", "record", "--json"]
    command += ["--out-folder", tmp_path / "out", "--cluster", "sync"]
    plan = json.loads(cli(*command, "--plan").stdout)
    assert not (tmp_path / "out").exists()
    exact = linkage.link(PEOPLE, id="record").plan().facts["pairs"]
    assert plan["records"] == len(PEOPLE) and 0.7 < plan["pairs"] / exact < 1.5
    report = json.loads(cli(*command, "--save-model", tmp_path / "model.json").stdout)
    assert report["matches"] == len(pd.read_parquet(tmp_path / "out/pairs")) > 1000
    assert linkage.Model.load(tmp_path / "model.json").records == len(PEOPLE)


@pytest.mark.slow
def test_a_cluster_gives_the_same_and_a_resumed_run_scores_nothing_again(tmp_path, cluster, calls):
    def same_start(a, b):
        if a[:3] == b[:3]:
            calls.note("scored")
        return float(a[:3] == b[:3])

    source = in_parts(PEOPLE[:400], tmp_path / "in", "csv")
    comparisons = [linkage.Custom("street", same_start), *map(linkage.Exact, ["family", "phone"])]
    options = {"id": "record", "comparisons": comparisons, "blocking": ["born", "town"]}
    whole = linkage.link(source, **options).compute(scheduler="sync")
    assert calls.take() and len(whole.pairs) > 10
    for is_fresh in (True, False):
        job = linkage.link(source, **options, out=tmp_path / "out")
        found = job.compute(scheduler=cluster, checkpoint=tmp_path / "run")
        assert all(
            pd.read_parquet(getattr(found, x)).equals(getattr(whole, x)) for x in write.TABLES
        )
        assert bool(calls.take()) == is_fresh
