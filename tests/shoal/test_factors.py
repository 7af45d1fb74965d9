import json

import numpy as np
import pytest

from shoal.tasks.factors import ALS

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
    summary = {"users": 3, "items": 3, "interactions": 4, "loss": expected.loss_, "model": str(out)}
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


def test_movielens_on_a_local_cluster(cli, data, tmp_path):
    ratings, out = data / "factors" / "ml-latest-small" / "ratings.csv", tmp_path / "model.npz"
    settings = ["--factors", 32, "--regularization", 30, "--iterations", 5]
    result = cli("factors", "fit", ratings, "--out", out, *settings, "--cluster", "local", "--json")
    summary = json.loads(result.stdout)
    assert (summary["users"], summary["items"], summary["interactions"]) == (610, 9724, 100836)
    assert ALS.load(out).item_factors_["item"].max() == 193609
