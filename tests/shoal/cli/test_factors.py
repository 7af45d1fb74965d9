import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.tasks.factors import ALS, demo, interactions, split
from tests.support import run_script

RATINGS = "stars,film,viewer\n5,up,ann\n3,heat,ann\n4,up,007\n1,up,007\n2,jaws,bo\n"
COLUMNS = ["--user", "viewer", "--item", "film", "--value", "stars"]


@pytest.fixture
def ratings(tmp_path):
    path = tmp_path / "ratings.csv"
    path.write_text(RATINGS)
    return path


def test_fit_writes_the_model_that_python_would(cli, ratings, tmp_path):
    settings = ["--factors", 2, "--regularization", 0.5, "--iterations", 4, "--seed", 3]
    out = tmp_path / "model"
    result = cli("factors", "fit", ratings, "--out", out, *COLUMNS, *settings, "--json")
    assert result.exit_code == 0, result.stderr
    assert "Users are from column 'viewer'" in result.stderr
    expected = ALS(2, regularization=0.5, iterations=4, random_state=3)
    expected.fit([[0, 0, 6], [4, 0, 6], [0, 3, 0]])
    summary = {"users": 3, "items": 3, "interactions": 4, "iterations": 4}
    summary |= {"loss": expected.loss_, "model": str(out)}
    assert json.loads(result.stdout) == summary
    model = ALS.load(out)
    np.testing.assert_array_equal(model.user_factors_, expected.user_factors_)
    assert model.recommend("007", n=1).items.values.tolist() == ["heat"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.csv"], "absent.csv"),
        (["ratings.csv", "--user", "person"], "no column 'person'"),
        (["ratings.csv"], "'ann' is not a number"),
        (["ratings.csv", *COLUMNS, "--factors", 0], "factors must be"),
        (["ratings.csv", *COLUMNS, "--regularization", 0], "singular"),
        (["ratings.csv", *COLUMNS, "--holdout", 0.01], "too few"),
        (["ratings.csv", *COLUMNS, "--time", "when"], "no column 'when'"),
        (["ratings.csv", *COLUMNS, "--split", "last"], "needs --time"),
        (["ratings.csv", *COLUMNS, "--like-threshold", 6], "No value reaches"),
        (["ratings.csv", *COLUMNS, "--warm-start", "absent.npz"], "absent.npz"),
        (["ratings.csv", *COLUMNS, "--warm-start", "model"], "not a model"),
        (["ratings.csv", *COLUMNS, "--out", "absent/model"], "absent"),
        (["ratings.csv", *COLUMNS, "--out", "ratings.csv"], "would overwrite"),
    ],
)
def test_bad_input_is_one_line_and_spares_older_files(cli, ratings, monkeypatch, arguments, cause):
    monkeypatch.chdir(ratings.parent)
    older = ratings.with_name("model")
    older.write_text("older")
    result = cli("factors", "fit", "--out", "model", "--quiet", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert cause in line
    assert (older.read_text(), ratings.read_text()) == ("older", RATINGS)


@pytest.fixture
def plays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    users, items = demo.generate(users=200, items=80, plays=4000, genres=4).confidence.nonzero()
    when = np.random.default_rng(0).permutation(len(users))
    table = pd.DataFrame({"user": users + 100, "item": [f"i{n}" for n in items], "n": 3, "t": when})
    table.to_csv("plays.csv", index=False)
    return table


@pytest.fixture
def fit(cli, plays):
    def fit(*arguments, status=0, ratings="plays.csv"):
        result = cli("factors", "fit", ratings, "--out", "model", "--json", *arguments)
        assert result.exit_code == status, result.stderr
        return json.loads(result.stdout), result.stderr

    return fit


@pytest.mark.parametrize(
    ("flags", "by"),
    [([], "random"), (["--time", "t"], "last"), (["--time", "t", "--split", "time"], "time")],
)
def test_a_holdout_is_measured_and_the_model_sees_every_pair(fit, plays, flags, by):
    summary, _ = fit("--factors", 4, "--confidence", "log", "--alpha", 2, "--holdout", 0.3, *flags)
    train, test = split(interactions(plays, time="t"), 0.3, by=by)
    model = ALS(4, confidence="log", alpha=2)
    expected = model.fit(train).evaluate(test)
    assert summary["ndcg"] == expected["ndcg"] > 1.5 * summary["popularity_ndcg"] > 0
    assert ALS.load("model").item_factors_.identical(model.fit(plays).item_factors_)


def test_a_nightly_refit(fit, plays):
    nightly = ["--warm-start", "model", "--checkpoint", "saved", "--min-ndcg", 0.2]
    assert "starts from scratch" in fit(*nightly, "--factors", 4, "--regularization", 5)[1]
    first = ALS.load("model")

    plays[50:].to_parquet("tonight.parquet")
    fit(*nightly, "--iterations", 4, ratings="tonight.parquet")
    expected = ALS(4, regularization=5, iterations=4).fit(plays[50:], warm_start=first)
    assert ALS.load("model").user_factors_.identical(expected.user_factors_)

    plays.assign(item=np.random.default_rng(0).permutation(plays.item)).to_csv("muddled.csv")
    summary, said = fit(*nightly, ratings="muddled.csv", status=1)
    assert summary["ndcg"] < 0.2 and summary["model"] is None and "left as it was" in said
    assert ALS.load("model").user_factors_.identical(expected.user_factors_)
    fit(*nightly)


@pytest.mark.parametrize("flags", [[], ["--split", "time"]])
def test_a_trial_resumes_only_from_its_own_split(fit, plays, flags):
    nightly = ["--factors", 4, "--time", "t", "--checkpoint", "saved", *flags]
    expected, _ = fit(*nightly)
    train, _ = split(interactions(plays, time="t"), by="time")
    ALS(4, alpha=20).fit(train, checkpoint="saved/holdout")  # Its alpha shows if it is resumed.
    assert (fit(*nightly, "--stale", "keep")[0] == expected) == (not flags)
    assert fit(*nightly, "--split", "time")  # What was left there has gone.


@pytest.mark.parametrize("command", ["export", "similar"])
def test_a_folders_name_does_not_become_a_file(cli, fit, command):
    fit("--factors", 2)
    result = cli("factors", command, "model", "--out", "vectors/")
    assert result.exit_code == 2 and "folder" in result.stderr and not Path("vectors").exists()


@pytest.mark.parametrize("out", ["top.csv", "top.parquet", "top/"])
def test_recommend_writes_what_python_would(cli, plays, out):
    model = ALS(4, iterations=3).fit(plays)
    model.save("model")
    result = cli("factors", "recommend", "model", "--out", out, "-n", 3, "--json")
    count = plays.user.nunique()
    assert json.loads(result.stdout) == {"users": count, "recommendations": 3 * count, "table": out}
    table = pd.read_csv(out) if out.endswith("csv") else pd.read_parquet(out)
    items, scores = model.recommend(n=3)
    assert table.set_index(["user", "rank"]).item.to_dict() == items.to_series().to_dict()
    np.testing.assert_allclose(table.score, scores.values.ravel(), rtol=1e-6)


def test_recommend_for_some_users_with_a_block_list(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ALS(2).fit(pd.DataFrame({"u": [1, 2, 3, 3], "i": ["=a", "b, c", "d", "e"]})).save("model")
    (tmp_path / "users").write_bytes(b"\xef\xbb\xbf2\r\n\r\n3.0\r\n")
    (tmp_path / "blocked").write_text('"b, c"\nunheard of\ne\n')
    lists = ["--user", 3, "--users", "users", "--exclude", "blocked"]
    result = cli("factors", "recommend", "model", "--out", "top.csv", "-n", 10**12, *lists)
    assert "has 2 of the 3 items to exclude" in result.stderr
    table = pd.read_csv("top.csv")
    assert sorted(zip(table.user, table.item, strict=True)) == [(2, "'=a"), (2, "d"), (3, "'=a")]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--user", 7, "--unknown", "error"], "no user 7"),
        (["--user", 7, "--user", 8], "none of the 2"),
        (["--user", "ann"], "'ann' is not an id"),
        (["--exclude", "absent"], "absent"),
        (["--out", "model"], "would overwrite"),
    ],
)
def test_a_bad_recommend_writes_nothing(cli, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    ALS(2).fit(np.eye(3)).save("model")
    result = cli("factors", "recommend", "model", "--out", "top.csv", *arguments)
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.fixture
def films(cli, tmp_path, monkeypatch):
    """A model whose ids a spreadsheet would run, or would take for numbers."""
    monkeypatch.chdir(tmp_path)
    Path("ratings.csv").write_text(
        "user,item,rating\n1,=up(),5\n1,007,4\n2,=up(),4\n2,$5,5\n3,=up(),5\n3,$5,5\n4,007,1\n"
    )
    cli("factors", "fit", "ratings.csv", "--out", "model", "--factors", 2, "--like-threshold", 4)
    return ALS.load("model")


@pytest.mark.parametrize("out", ["top.csv", "top/"])
def test_unknown_users_and_visitors_get_popular_items_marked(cli, films, out):
    def written(*arguments):
        result = cli("factors", "recommend", "model", "--out", out, "-n", 1, *arguments)
        assert result.exit_code == 0, result.stderr
        table = shoal.read_table(out).compute(scheduler="sync")
        shutil.rmtree("top", ignore_errors=True)
        return table.drop(columns=["rank", "score"]).values.tolist()

    Path("users").write_text("user_id\n1\n99\n4\n")
    expected = [[1, "$5", False], [99, "=up()", True], [4, "=up()", True]]
    assert written("--users", "users") == expected
    assert written("--user", 2) == [[2, "007"]]
    assert written("--user", 2, "--unknown", "popular") == [[2, "007", False]]
    Path("visits.csv").write_text("user,item,rating\nann,007,5\nann,=up(),5\nbo,new,5\n")
    assert written("--history", "visits.csv") == [["ann", "$5", False], ["bo", "=up()", True]]


def test_similar_items(cli, films):
    result = cli("factors", "similar", "model", "--out", "near.parquet", "-n", 99)
    assert result.exit_code == 0, result.stderr
    found = pd.read_parquet("near.parquet").set_index(["item", "rank"])
    ids, cosines = films.similar_items(n=2)
    assert found.neighbour.to_dict() == ids.to_series().to_dict()
    assert found.similarity.to_dict() == cosines.to_series().to_dict()
    result = cli("factors", "similar", "model", "--out", "near.csv", "--item", "007", "--item", 7)
    assert "lacks 1 of the 2 items" in result.stderr and "'=up()" in Path("near.csv").read_text()
    assert cli("factors", "similar", "model", "--out", "near.csv", "--item", 7).exit_code == 2


def test_scored_pairs_keep_their_rows_and_their_text(cli, films):
    Path("offers.csv").write_text("=note;item;user;score\n@a;007;2;x\nb;7;2;y\nc;=up();4.0;z\n")
    result = cli("factors", "score", "model", "offers.csv", "--out", "scored.csv", "--json")
    assert json.loads(result.stdout) == {"pairs": 3, "scored": 2, "table": "scored.csv"}
    assert Path("scored.csv").read_text().splitlines() == [
        "'=note,item,user,score,new_score",
        f"'@a,007,2,x,{films.score_pairs(2, '007')!s}",
        "b,7,2,y,",
        "c,'=up(),4.0,z,0.0",
    ]
    swapped = ["--user", "item", "--item", "user"]
    result = cli("factors", "score", "model", "offers.csv", "--out", "other.csv", *swapped)
    assert result.exit_code == 2 and "column 'item'" in result.stderr


@pytest.mark.parametrize("kind", ["item", "user"])
def test_exported_vectors_are_the_models(cli, films, kind):
    cli("factors", "export", "model", "--of", f"{kind}s", "--out", "vectors.csv")
    table, vectors = pd.read_csv("vectors.csv", dtype=str), getattr(films, f"{kind}_factors_")
    assert table.pop(kind).tolist() == {"item": ["$5", "007", "'=up()"], "user": list("1234")}[kind]
    np.testing.assert_array_equal(table[["factor_0", "factor_1"]].astype("float32"), vectors)


def test_the_commands_import_no_estimator_and_no_labels(tmp_path, ratings):
    script = """
import sys
from shoal.cli import main
for line in sys.argv[1:]:
    main(line.split(), standalone_mode=False)
print(*(name in sys.modules for name in ("sklearn", "xarray", "distributed", "numba")))
"""
    fit = f"factors fit ratings.csv --out model --factors 2 --iterations 1 {' '.join(COLUMNS)}"
    output, _ = run_script(tmp_path, script, fit, "factors recommend model --out top.csv")
    assert output.splitlines()[-1] == "False False False True"


@pytest.mark.slow
def test_movielens_on_a_local_cluster(cli, data, tmp_path):
    ratings, out = data / "factors" / "ml-latest-small" / "ratings.csv", tmp_path / "model.npz"
    settings = ["--factors", 32, "--regularization", 30, "--iterations", 5, "--time", "timestamp"]
    result = cli("factors", "fit", ratings, "--out", out, *settings, "--cluster", "local", "--json")
    summary = json.loads(result.stdout)
    assert (summary["users"], summary["items"], summary["interactions"]) == (610, 9724, 100836)
    assert summary["users_measured"] == 610
    assert ALS.load(out).item_factors_["item"].max() == 193609
