import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, ParameterSampler
from sklearn.neighbors import KernelDensity, KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import shoal
from shoal.tasks import sweep

pytestmark = pytest.mark.usefixtures("serial")

X, y = load_iris(return_X_y=True)
STEPS = Pipeline([("scale", StandardScaler()), ("model", SVC())])
SEARCHES = {
    "ties": (SVC(), {"kernel": ["rbf", "linear"], "C": [1, 1.0, 0.01]}, (X, y), {}, {}),
    "pipelines": (
        STEPS,
        [{"scale": [None, StandardScaler()]}, {"model": [RidgeClassifier()], "model__alpha": [9]}],
        (pd.DataFrame(X), pd.Series(y)),
        {"scoring": ["accuracy", "f1_macro"], "refit": "f1_macro", "return_train_score": True},
        {},
    ),
    "groups": (
        LinearRegression(copy_X=False),
        {"fit_intercept": [False, True]},
        (X, y),
        {"cv": GroupKFold(3), "scoring": "neg_mean_absolute_error"},
        {"groups": np.arange(150) % 7},
    ),
    "weights": (SVC(), {"C": [0.1, 1]}, (X, y), {}, {"sample_weight": 1.0 + np.arange(150) % 5}),
    "kernel": (KernelRidge(kernel="precomputed"), {"alpha": [1, 9]}, (X @ X.T, X[:, 0]), {}, {}),
    "no target": (KernelDensity(), {"bandwidth": [0.2, 2]}, (X,), {}, {}),
}


def assert_same_results(ours, theirs):
    expected = pd.DataFrame(theirs.cv_results_)
    assert list(ours.cv_results_) == [*expected, "error"]
    scores = expected.filter(regex="_test_|_train_")
    pd.testing.assert_frame_equal(ours.cv_results_[list(scores)], scores, check_exact=True)
    assert repr(ours.cv_results_["params"].tolist()) == repr(expected["params"].tolist())
    assert (ours.best_index_, ours.best_score_) == (theirs.best_index_, theirs.best_score_)
    assert repr(ours.best_params_) == repr(theirs.best_params_)


@pytest.mark.parametrize("name", SEARCHES)
def test_equals_grid_search(name):
    estimator, grid, data, settings, fitting = SEARCHES[name]
    settings = {"cv": 3, **settings}
    theirs = GridSearchCV(estimator, grid, **settings).fit(*(x.copy() for x in data), **fitting)
    extra = fitting if "groups" in fitting else {"params": fitting}
    ours = sweep.cross_validate(estimator, grid, *data, **settings, **extra).compute()
    assert_same_results(ours, theirs)
    assert ours.best_estimator_.score(*data) == theirs.best_estimator_.score(*data)


def test_extending_an_axis_runs_only_the_new_fits(tmp_path):
    sweep.cross_validate(SVC(), {"C": [1]}, X, y).compute(checkpoint=tmp_path)
    job = sweep.cross_validate(SVC(), {"C": [0.01, 1]}, X, y)
    run = job.submit(checkpoint=tmp_path, scheduler="threads")
    assert_same_results(run.result(), GridSearchCV(SVC(), {"C": [0.01, 1]}).fit(X, y))
    assert (run.progress.done, run.progress.resumed) == (11, 6)


@pytest.mark.filterwarnings("ignore")
def test_failed_fits_score_nan_and_rank_last():
    grid = {"n_neighbors": [-1, 3, 0, 50]}
    job = sweep.cross_validate(KNeighborsClassifier(), grid, X, y, cv=2, refit=False)
    ours = job.compute(errors="collect")
    assert_same_results(ours, GridSearchCV(KNeighborsClassifier(), grid, cv=2).fit(X, y))
    assert ours.cv_results_["error"].notna().tolist() == [True, False, True, False]
    assert ours.best_estimator_ is None
    with pytest.raises(shoal.ItemError, match=r"every fit failed.*'C': -1"):
        sweep.cross_validate(SVC(), {"C": [-1]}, X, y).compute(errors="collect")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": {"c": [1]}}, "Invalid parameter 'c'"),
        ({"grid": {"C": {1, 2}}}, "is a set"),
        ({"grid": []}, "no points"),
        ({"y": y[1:]}, "inconsistent numbers"),
        ({"scoring": "acuracy"}, "acuracy"),
        ({"scoring": ["accuracy", "f1_macro"]}, "refit must be"),
    ],
)
def test_bad_input_is_refused_before_any_fit(changes, message):
    with pytest.raises(shoal.InputError, match=message):
        sweep.cross_validate(**{"estimator": SVC(), "grid": {"C": [1]}, "X": X, "y": y, **changes})


def test_a_list_of_plain_dicts_is_a_list_of_points():
    sampler = ParameterSampler({"C": [0.1, 1, 10], "kernel": ["rbf", "linear"]}, 4, random_state=0)
    expected = GridSearchCV(SVC(), [{k: [x] for k, x in p.items()} for p in sampler]).fit(X, y)
    for points in (sampler, list(sampler)):
        found = sweep.cross_validate(SVC(), points, X, y).compute(scheduler="sync").cv_results_
        for name in ("params", "mean_test_score"):
            assert list(found[name]) == list(expected.cv_results_[name])
