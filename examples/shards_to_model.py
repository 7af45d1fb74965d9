"""Go from compressed exports to a tuned classifier in one job, on a laptop or on Slurm.

    python examples/shards_to_model.py 'exports/*.csv.gz' TARGET [WHERE]

Three workloads make one graph, with one progress bar and one checkpoint: `commands` unpacks each
shard with an outside program, `columns` finds the columns that cannot help, and `sweep`
cross-validates a model of the column TARGET on the others. Rows with no TARGET are left out.

WHERE is any target of `shoal.connect`, such as slurm, or a profile with your site's settings.
"""

import io
import sys
from functools import partial

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import shoal
from shoal.tasks import columns, commands, sweep

GRID = {"model__C": [0.001, 0.1, 10.0]}


def joined(unpacked: pd.DataFrame) -> pd.DataFrame:
    # Types are inferred from all the rows: in one shard, a column of codes may pass for numbers.
    shards = [pd.read_csv(io.StringIO(text), dtype=str) for text in unpacked["stdout"]]
    return pd.read_csv(io.StringIO(pd.concat(shards).to_csv(index=False)), low_memory=False)


def tune(target: str, table: pd.DataFrame, report: pd.DataFrame) -> shoal.Job:
    if target not in table:
        raise shoal.InputError(f"The shards have no column {target!r}.")
    table = table.dropna(subset=target)
    useless = report.index[report["constant"] | report["identifier"]]
    features = table.drop(columns=[*useless, target])
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    encode = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    model = Pipeline([("encode", encode), ("model", LogisticRegression(max_iter=1000))])
    return sweep.cross_validate(model, GRID, features, table[target], cv=3)


def pipeline(pattern: str, target: str) -> shoal.Job:
    """Say what to compute. Nothing here knows where it will run."""
    table = commands.run("gzip -dc -- {}", shoal.files(pattern)).then(joined)
    return table.then(partial(tune, target), columns.screen(table))


def main(pattern: str, target: str, where: str = "processes") -> None:
    with shoal.connect(where):
        search = pipeline(pattern, target).compute(checkpoint="runs/model", stale="redo")
    print("Columns used:", ", ".join(search.best_estimator_.feature_names_in_))
    print(f"Best: {search.best_params_}, with an accuracy of {search.best_score_:.4f}")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else __doc__)
