"""The example from ratings files to predictions, beside plain pandas and scikit-learn."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import shoal
from tests.examples.test_everyday_loops import example


def expected(ratings, grid):
    rows = ratings.sort_values(["userId", "timestamp", "movieId"], ignore_index=True)
    users = rows.groupby("userId")
    features = np.column_stack(
        [
            (users["rating"].cumsum() - rows["rating"]) / users.cumcount(),
            users["rating"].shift(),
            np.log1p(users["timestamp"].diff()),
        ]
    )
    known = users.cumcount() > 0
    train = known & (users.cumcount(ascending=False) < 20)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), LogisticRegression()), grid, cv=GroupKFold(5)
    )
    search.fit(features[train], rows["rating"][train] >= 4, groups=rows["userId"][train])
    return rows[known].assign(chance=search.predict_proba(features[known])[:, 1])


def test_one_more_file_runs_only_its_users_and_gives_a_fresh_runs_predictions(data, tmp_path):
    ratings = pd.read_csv(data / "factors/ml-latest-small/ratings.csv").query("userId <= 80")
    ratings, script = ratings.sort_values("timestamp"), example("ratings_to_predictions")
    parts = [ratings.iloc[rows] for rows in np.array_split(np.arange(len(ratings)), 6)]
    pattern, out = f"{tmp_path}/*.csv", tmp_path / "out"

    def saved_users():
        return sum(x.stage == "history" for x in shoal.read_checkpoint(out / "run"))

    for number, part in enumerate(parts[:-1]):
        part.to_csv(tmp_path / f"{number}.csv", index=False)
    script.main(pattern, str(out), "threads")
    before = saved_users()
    parts[-1].to_csv(tmp_path / "5.csv", index=False)
    (tmp_path / "6.csv").write_text("userId,movieId,rating,timestamp\n1,1,99,5\n1,2,,5\n")
    script.main(pattern, str(out), "threads")

    assert saved_users() - before == parts[-1]["userId"].nunique() < 40
    found = pd.read_parquet(out / "predictions").set_index(["userId", "movieId"]).sort_index()
    wanted = expected(ratings, script.GRID).set_index(["userId", "movieId"]).sort_index()
    pd.testing.assert_frame_equal(found, wanted[["rating", "chance"]], atol=1e-3)
