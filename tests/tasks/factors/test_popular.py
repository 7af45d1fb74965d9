"""Users of whose taste a model knows nothing."""

import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.pipeline.digest.digester import Digester
from shoal.tasks.factors import ALS
from shoal.tasks.factors.data import on_disk
from shoal.tasks.factors.kernels.arrays import Rows
from shoal.tasks.factors.recommend import table
from shoal.tasks.factors.recommend.popular import count_likes
from tests.tasks.factors.oracle import CONFIDENCE

#: Three of the four users like "up", two "heat" and one "jaws". User 4 likes nothing.
RATINGS = pd.DataFrame(
    {
        "user": [1, 1, 2, 2, 3, 3, 4, 4],
        "film": ["up", "heat", "up", "heat", "up", "jaws", "up", "cats"],
        "stars": [5, 4, 4, 5, 3, 4, -1, -2],
    }
)


@pytest.fixture
def films():
    return ALS(2).fit(RATINGS)


@pytest.mark.parametrize("repeats", [1, 20])
def test_an_unknown_user_gets_the_most_liked_items_and_the_others_their_own(films, repeats):
    items, scores = found = films.recommend([99, 3] * repeats, n=2)
    assert found.popular.tolist() == items.popular.values.tolist() == [True, False] * repeats
    assert items.user.values.tolist() == [99, 3] * repeats
    assert (items[0].values.tolist(), scores[0].values.tolist()) == (["up", "heat"], [0.75, 0.5])
    assert scores[1].identical(films.recommend(3, n=2).scores)


def test_popular_items_obey_the_filters(films):
    assert films.recommend(99, 1, exclude=["up"]).items.values.tolist() == ["heat"]
    assert films.recommend(99, 1, among=["jaws", "cats"]).items.values.tolist() == ["jaws"]
    found = films.recommend(4, 2)
    assert found.popular is True and found.items.values.tolist() == ["heat", "jaws"]
    assert films.recommend(4, 1, filter_seen=False).items.values.tolist() == ["up"]


def test_a_visitor_with_only_unknown_items(films):
    visits = pd.DataFrame({"user": ["ann", "bo"], "film": ["jaws", "unheard of"]})
    found = films.recommend(n=1, history=visits)
    assert found.popular.tolist() == [False, True] and found.items.sel(user="bo") == "up"
    assert films.recommend("bo", 1, history=visits[1:]).popular is True
    with pytest.raises(shoal.InputError, match="'bo' likes none"):
        films.recommend(history=visits, unknown="error")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"users": ["1", "2"]}, "no user '1'"),
        ({"users": "1", "unknown": "popular"}, "no user '1'"),
        ({"users": [1, np.nan]}, "no user nan"),
        ({"users": [98, 99]}, "none of the 2"),
        ({"users": [1, 99], "unknown": "error"}, "no user 99"),
        ({"history": pd.DataFrame({"user": [7], "film": [12]})}, "none of the table's items"),
        ({"history": pd.DataFrame({"user": [7, 8], "film": ["x", "y"]})}, "None of the history"),
    ],
)
def test_a_mistake_does_not_become_popular_items(films, arguments, message):
    with pytest.raises(shoal.InputError, match=message):
        films.recommend(**arguments)


def test_visitors_without_a_history_or_a_like(films):
    visit = pd.DataFrame({"user": [7], "film": ["jaws"]})
    found = films.recommend([7, 8], 1, history=visit, unknown="popular")
    assert found.popular.tolist() == [False, True] and found.items.sel(user=8) == "up"
    with pytest.raises(shoal.InputError, match="history has no user 8"):
        films.recommend([7, 8], history=visit)
    critics = pd.DataFrame({"user": [7, 8], "film": "up", "stars": -1})
    assert films.recommend(n=1, history=critics).items.values.tolist() == [["heat"], ["heat"]]


def test_a_changed_result_keeps_its_marks(films):
    assert films.recommend(99)._replace(scores=None).popular is True


def test_a_batch_of_new_users_on_request(films):
    assert films.recommend([98, 99], unknown="popular").popular.all()


def test_workers_mark_popular_items_too(films, cluster, monkeypatch):
    monkeypatch.setattr(table, "_LEAST_USERS", 2)
    users = [98, 99, 1, 4, 2**60]
    found = films.recommendations(users, n=2).compute(scheduler=cluster).set_index(["user", "rank"])
    expected = films.recommend(users, n=2).items.to_dataframe()
    assert found[["item", "popular"]].to_dict() == expected[["item", "popular"]].to_dict()


def test_popularity_follows_folding_in_and_does_not_make_a_checkpoint_stale(films):
    before = Digester().digest(films)
    films.recommend(99)
    assert Digester().digest(films) == before
    films.fold_in_users(pd.DataFrame({"user": [5, 6, 7, 8], "film": "jaws"}))
    assert films.recommend(99, 1).items.values.tolist() == ["jaws"]


def test_likes_are_counted_a_window_at_a_time(monkeypatch):
    monkeypatch.setattr(on_disk, "_WINDOW_BYTES", 56)
    given, had = count_likes(Rows.of(CONFIDENCE), 25)
    likes = CONFIDENCE.toarray() > 0
    assert (given.tolist(), had.tolist()) == (likes.sum(1).tolist(), likes.sum(0).tolist())
