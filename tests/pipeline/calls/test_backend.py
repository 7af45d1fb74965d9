import json
import os
import threading
import time
import warnings

import joblib
import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import (
    BaggingRegressor,
    RandomForestRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.exceptions import FitFailedWarning
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    RandomizedSearchCV,
    cross_val_score,
)
from threadpoolctl import threadpool_limits

import shoal
import shoal.joblib
from shoal.pipeline.digest.digester import Digester
from shoal.pipeline.monitor.status_file import read_status
from shoal.pipeline.serialize.shared_memory import SharedMemory
from shoal.tasks import sweep
from tests.support import Calls, assert_identical, fetch, run_script, start_script, wait_until

X = np.random.default_rng(0).normal(size=(300, 4))
Y = X @ [1, 2, 3, 4] + np.random.default_rng(1).normal(size=300)
GRID = {"alpha": [0.1, 1, 10, 100]}


def scores(search):
    results = search.fit(X, Y).cv_results_
    return {name: results[name] for name in results if "test_score" in name}


LOOPS = {
    "grid": lambda: scores(GridSearchCV(Ridge(), GRID)),
    "randomised": lambda: scores(RandomizedSearchCV(Ridge(), GRID, n_iter=2, random_state=0)),
    "halving": lambda: scores(HalvingGridSearchCV(Ridge(), GRID, factor=2, random_state=0)),
    "cross_val_score": lambda: cross_val_score(Ridge(), X, Y),
    "importance": lambda: (
        permutation_importance(Ridge().fit(X, Y), X, Y, random_state=0).importances
    ),
    "forest": lambda: RandomForestRegressor(6, random_state=0).fit(X, Y).feature_importances_,
    "bagging": lambda: BaggingRegressor(Ridge(), 4, random_state=0).fit(X, Y).estimators_[3].coef_,
}


def on_shoal(**options):
    return joblib.parallel_config(backend="shoal", **options)


class Probe(RegressorMixin, BaseEstimator):
    """It logs each fit, and then does as `act` says."""

    def __init__(self, log=None, act=None):
        self.log, self.act = log, act

    def fit(self, X, y):
        if self.log:
            Calls(self.log).note(self.act)
        {"crash": os.abort, "hang": lambda: time.sleep(1000), "raise": lambda: 1 / 0}.get(
            self.act, int
        )()
        self.mean_ = y.mean()
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_gives_joblibs_bits_and_then_resumes_whole(isolating, tmp_path, name):
    with threadpool_limits(1):
        expected = LOOPS[name]()
        for is_again in (False, True):
            with on_shoal(checkpoint=tmp_path):
                assert_identical(LOOPS[name](), expected)
            status = read_status(tmp_path)
            assert status["done"] > 0 and status["resumed"] == is_again * status["done"]


@pytest.mark.parametrize("n_jobs", [None, 1, 2])
def test_one_more_value_runs_only_its_fits(tmp_path, calls, n_jobs):
    def fitted(acts):
        search = GridSearchCV(Probe(calls.path), {"act": acts}, cv=2, refit=False, n_jobs=n_jobs)
        with on_shoal(checkpoint=tmp_path / "saved"):
            search.fit(X, Y)
        return calls.take()

    assert fitted(["b", "c"]) == list("bbcc")
    assert fitted(["a", "b", "c"]) == list("aa")


def test_more_trees_are_only_the_new_ones(tmp_path):
    for trees, resumed in [(3, 0), (5, 3)]:
        with on_shoal(checkpoint=tmp_path):
            RandomForestRegressor(trees, random_state=0).fit(X, Y)
        assert read_status(tmp_path)["resumed"] == resumed


def test_other_data_gives_other_results(tmp_path):
    table = np.tile(X, (120, 1))  # Large enough to be shared.
    with on_shoal(checkpoint=tmp_path), joblib.Parallel() as parallel:
        for step in range(3):
            table[0, 0] = step
            assert parallel(joblib.delayed(np.take)(table, 0) for _ in range(3)) == [step] * 3


def test_joblibs_batching_changes_nothing_that_is_saved(tmp_path, calls):
    for arguments in ({"batch_size": 7}, {"batch_size": 1, "pre_dispatch": "all"}, {}):
        with on_shoal(checkpoint=tmp_path / "saved"):
            results = joblib.Parallel(**arguments)(joblib.delayed(calls.note)(n) for n in range(40))
        assert results == [1] * 40
    assert len(calls.all()) == 40


def test_a_random_loop_that_is_repeated_draws_anew_and_resumes_each_round(tmp_path):
    def rounds():
        with on_shoal(checkpoint=tmp_path):
            forests = [cross_val_score(RandomForestRegressor(2), X, Y, cv=2)[0] for _ in range(2)]
            draws = [joblib.Parallel()([joblib.delayed(os.urandom)(8)])[0] for _ in range(2)]
        return forests + draws

    first = rounds()
    assert len(set(first)) == 4 and rounds() == first


def test_a_large_table_is_sent_and_digested_once(isolating, tmp_path, monkeypatch):
    table, digested, sent = np.tile(X, (3, 200)), [], []
    share = SharedMemory.of
    monkeypatch.setattr(Digester, "condensed", lambda _, x: digested.append(len(x)) or x)
    monkeypatch.setattr(
        SharedMemory, "of", lambda x, *rest: sent.append(x.nbytes) or share(x, *rest)
    )

    search = HalvingGridSearchCV(Probe(), {"act": list("abcd")}, factor=2, cv=2, refit=False)
    with on_shoal(checkpoint=tmp_path):
        search.fit(table, np.tile(Y, 3))
    assert search.n_iterations_ == 3
    assert sum(size >= table.nbytes for size in digested) == 1
    assert sum(size >= table.nbytes for size in sent) == 1


@pytest.mark.parametrize(("act", "kind"), [("crash", RuntimeError), ("hang", TimeoutError)])
def test_a_fit_that_ends_its_process_is_named(act, kind):
    search = GridSearchCV(Probe(), {"act": ["a", act]}, cv=[(range(200), range(200, 300))])
    with on_shoal(timeout=2), pytest.raises(kind, match=f"fold 1 of 1, Probe with act='{act}'"):
        search.fit(X, Y)


@pytest.mark.slow
@pytest.mark.parametrize("scoring", [None, ["r2", "neg_max_error"]])
def test_failed_fits_score_nan_and_are_tried_again(tmp_path, calls, scoring):
    search = GridSearchCV(
        Probe(calls.path), {"act": ["a", "raise", "crash"]}, cv=2, scoring=scoring, refit=False
    )
    for expected in ({"a", "raise", "crash"}, {"raise", "crash"}):
        with on_shoal(checkpoint=tmp_path / "saved", errors="collect"), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            with pytest.warns(FitFailedWarning, match="4 fits failed"):
                search.fit(X, Y)
        means = search.cv_results_["mean_test_r2" if scoring else "mean_test_score"]
        assert np.isnan(means).tolist() == [False, True, True] and set(calls.take()) == expected


def test_a_score_that_raised_is_not_saved(tmp_path):
    def score(estimator, X, y):
        raise MemoryError

    with on_shoal(checkpoint=tmp_path / "saved"), pytest.warns(UserWarning, match="Scoring failed"):
        assert np.isnan(cross_val_score(Probe(), X, Y, scoring=score)).all()
    assert not _saved(tmp_path / "saved")


def test_a_loop_with_no_place_for_a_failure_raises():
    with on_shoal(errors="collect"), pytest.raises(ZeroDivisionError):
        VotingRegressor([("a", Ridge()), ("b", Probe(act="raise"))]).fit(X, Y)
    with on_shoal(errors="collect"), pytest.raises(ZeroDivisionError):
        cross_val_score(Probe(act="raise"), X, Y, error_score="raise")


def test_stacking_resumes(tmp_path, calls):
    for expected in (3, 0):
        with on_shoal(checkpoint=tmp_path / "saved"):
            StackingRegressor([("a", Probe(calls.path))], cv=2).fit(X, Y)
        assert len(calls.take()) == expected


def test_calls_in_this_process_follow_the_users_seed(tmp_path):
    source = """
        import joblib, numpy as np, shoal.joblib

        for seed in (1, 2):
            np.random.seed(seed)
            with joblib.parallel_config("shoal", checkpoint="saved"):
                print(joblib.Parallel(1)([joblib.delayed(np.random.randint)(1000)]))
    """
    expected = [str([np.random.RandomState(seed).randint(1000)]) for seed in (1, 2)]
    assert run_script(tmp_path, source)[0].split() == expected


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_column_of_texts_is_digested_once(tmp_path, monkeypatch, n_jobs):
    texts, digested = np.array([str(n) * 4000 for n in range(300)], object), []
    digest = Digester.digest
    monkeypatch.setattr(Digester, "digest", lambda _, x: digested.append(id(x)) or digest(_, x))
    with on_shoal(checkpoint=tmp_path):
        cross_val_score(Probe(), texts, Y, n_jobs=n_jobs)
    assert digested.count(id(texts)) == 1


def test_a_failed_call_raises_its_own_error_and_frees_the_checkpoint(tmp_path):
    with on_shoal(checkpoint=tmp_path), joblib.Parallel() as parallel:
        with pytest.raises(ValueError, match="invalid literal") as caught:
            parallel(joblib.delayed(int)(x) for x in "12x")
        assert "int('x')" in caught.value.__notes__[0]
        assert parallel(joblib.delayed(int)(x) for x in "123") == [1, 2, 3]
    assert shoal.map(abs, [-1]).compute(checkpoint=tmp_path) == [1]


def test_loops_inside_a_call_are_serial(scheduler):
    def inner():
        places = joblib.Parallel(n_jobs=4)(joblib.delayed(threading.get_native_id)() for _ in "ab")
        return set(places) == {threading.get_native_id()}

    with on_shoal():
        assert joblib.Parallel()([joblib.delayed(inner)()]) == [True]


def test_a_generator_of_calls_may_run_a_loop_of_its_own(tmp_path):
    def total(n):
        return sum(joblib.Parallel()(joblib.delayed(abs)(x) for x in range(n)))

    with on_shoal(checkpoint=tmp_path):
        outer = joblib.Parallel(return_as="generator")
        assert list(outer(joblib.delayed(str)(total(n)) for n in range(4))) == list("0013")


def test_a_job_inside_the_block_keeps_its_own_checkpoint(tmp_path):
    with on_shoal(checkpoint=tmp_path):
        job = sweep.cross_validate(Ridge(), GRID, X, Y)
        found = job.compute(scheduler="sync", checkpoint=tmp_path)
    assert found.best_score_ == GridSearchCV(Ridge(), GRID).fit(X, Y).best_score_


def test_fits_show_on_the_dashboard():
    with shoal.connect("processes", dashboard=True, quiet=True) as connection, on_shoal():
        GridSearchCV(Ridge(), GRID).fit(X, Y)
        (run,) = json.loads(fetch(f"{connection.dashboard_url}/runs.json"))
    assert (run["name"], run["done"], run["total"]) == ("fit_and_score", 20, 20)


def test_a_wrong_option_is_refused_at_once():
    with pytest.raises(shoal.InputError, match="check_point"):
        on_shoal(check_point="x")


@pytest.mark.slow
def test_a_killed_search_with_no_seed_resumes(tmp_path):
    source = """
        import os, time, joblib, numpy as np, shoal.joblib
        from scipy.stats import uniform
        from sklearn.linear_model import Ridge
        from sklearn.model_selection import KFold, RandomizedSearchCV

        class Slow(Ridge):
            def fit(self, X, y):
                with open("log", "a") as log:
                    log.write(f"{self.alpha} {y.sum()}\\n")
                while os.stat("log").st_size > 300 and not os.path.exists("go"):
                    time.sleep(0.1)
                time.sleep(0.15)
                return super().fit(X, y)

        X = np.random.default_rng(0).normal(size=(60, 3))
        search = RandomizedSearchCV(
            Slow(), {"alpha": uniform()}, n_iter=8, cv=KFold(2, shuffle=True), refit=False
        )
        with joblib.parallel_config(backend="shoal", checkpoint="saved", n_jobs=2):
            search.fit(X, X[:, 0])
    """
    log = Calls(tmp_path / "log")
    with start_script(tmp_path, source) as script:
        wait_until(lambda: len(log.all()) > 4 and _saved(tmp_path / "saved") >= len(log.all()) - 3)
        script.kill()
    saved, before = _saved(tmp_path / "saved"), log.take()
    (tmp_path / "go").touch()
    run_script(tmp_path, source)
    assert len(log.all()) == 16 - saved and len({*before, *log.all()}) == 16


def _saved(folder):
    return len(list(shoal.read_checkpoint(folder)))
