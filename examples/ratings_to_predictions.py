"""Go from many files of ratings to features, a cross-validated model, and predictions in Parquet.

    python examples/ratings_to_predictions.py 'ratings/*.csv' OUT [WHERE]

The files have MovieLens's columns: userId, movieId, rating and timestamp. A user's ratings may be
in any of them. The model gives the chance that a rating is 4 or more, from the user's earlier ones.

Only the rows that train the model pass through this process. Kill it, edit it or add a file, and
run it again: it does only what is missing. WHERE is any target of `shoal.connect`.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import shoal
from shoal.tasks import sweep

FEATURES = ["mean", "previous", "log_pause"]
GRID = {"logisticregression__C": [0.001, 0.1, 10.0]}
#: How many of each user's ratings train the model.
LATEST = 20


def is_valid(ratings: pd.DataFrame) -> pd.Series:
    return ratings["rating"].between(0.5, 5) & ratings.notna().all(axis="columns")


def history(ratings: pd.DataFrame) -> pd.DataFrame:
    """For each of one user's ratings but the first, say what was known before it."""
    ratings = ratings.sort_values(["timestamp", "movieId"])
    earlier = ratings["rating"].shift()
    return ratings.assign(
        mean=earlier.expanding().mean(),
        previous=earlier,
        log_pause=np.log1p(ratings["timestamp"].diff()),
        later=np.arange(len(ratings))[::-1],
    )[1:]


def is_recent(rows: pd.DataFrame) -> pd.Series:
    return rows["later"] < LATEST


def tune(rows: pd.DataFrame) -> shoal.Job:
    model, liked = make_pipeline(StandardScaler(), LogisticRegression()), rows["rating"] >= 4
    search = sweep.cross_validate(
        model, GRID, rows[FEATURES], liked, groups=rows["userId"], cv=GroupKFold(5)
    )
    return search.then(lambda found: found.best_estimator_)


def predict(rows: pd.DataFrame, model: Pipeline) -> pd.DataFrame:
    chance = model.predict_proba(rows[FEATURES])[:, 1]
    return rows[["userId", "movieId", "rating"]].assign(chance=chance)


def fit_and_predict(out: str, folder: str) -> shoal.Job:
    features = shoal.read_table(folder)
    model = features.filter(is_recent).then(tune)
    return shoal.map_batches(predict, features, shared={"model": model}).to_parquet(out)


def pipeline(pattern: str, out: str) -> shoal.Job:
    ratings = shoal.read_table(pattern).filter(is_valid)
    features = shoal.map_groups(history, ratings, "userId").to_parquet(f"{out}/features")
    return features.then(partial(fit_and_predict, f"{out}/predictions"))


def main(pattern: str, out: str, where: str = "processes") -> None:
    with shoal.connect(where):
        print(pipeline(pattern, out).compute(checkpoint=f"{out}/run", stale="redo"))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else __doc__)
