import numpy as np
import pandas as pd
import pytest

from shoal import InputError
from shoal.tasks import linkage
from tests.tasks.linkage.test_link import f1, run
from tests.tasks.linkage.test_relatives import register


@pytest.fixture(scope="module")
def households():
    """Without a birth date or a sex, nothing shows that a household is several people."""
    table, truth = register(400, 3)
    table = table.drop(columns=["born", "sex"])
    return table, truth.to_numpy(), run(table)


def marked(pairs, truth):
    return pairs.assign(match=truth[pairs["left"]] == truth[pairs["right"]])


def test_a_review_shows_both_records_of_varied_pairs(households):
    table, _, found = households
    review = found.review(table, count=50)
    assert list(review.columns[:4]) == ["left", "right", "match", "probability"]
    assert len(review.drop_duplicates(["left", "right"])) == 50 and review["match"].isna().all()
    for side in ("left", "right"):
        shown = review[[f"{name} ({side})" for name in table]].set_axis(table.columns, axis=1)
        pd.testing.assert_frame_equal(shown, table.loc[review[side]].reset_index(drop=True))
    assert review["probability"].median() < found.pairs["probability"].median()
    with pytest.raises(InputError, match="count"):
        found.review(table, count=0)


def test_marked_pairs_teach_what_em_cannot_see_and_are_not_asked_again(households):
    table, truth, found = households
    labels = marked(found.review(table, count=100), truth)
    taught = run(table, labels=labels)
    assert f1(found, truth) < 0.6 and f1(taught, truth) > 0.8
    assert f1(run(table, model=taught.model), truth) > 0.8
    assert taught.review(table).merge(labels, on=["left", "right"]).empty


@pytest.mark.parametrize("count", [1, 30])
def test_a_few_exceptions_do_not_undo_the_model(people, count):
    found = run(people[0])
    labels = found.pairs.sample(count, random_state=0).assign(match="no")
    assert len(run(people[0], labels=labels).pairs) > 0.98 * len(found.pairs) - count


def test_a_result_without_pairs_has_an_empty_review():
    table = pd.DataFrame({"a": ["x", "y"], "b": ["p", "q"]})
    review = linkage.link(table, blocking="a").compute(scheduler="sync").review(table)
    assert review.shape == (0, 8) and np.array_equal(
        run(table, labels=review).clusters["cluster"], [0, 1]
    )
