import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from shoal import InputError
from shoal.tasks.decoding import Transcript, word_error_rate

WORDS = st.sampled_from(["a", "b", "ab", "c"])


@given(st.lists(st.tuples(st.lists(WORDS, min_size=1), st.lists(WORDS)), min_size=1))
def test_rate_is_summed_edits_over_summed_words(pairs):
    edits = sum(Levenshtein.distance(*pair) for pair in pairs)
    truths, hypotheses = ([" ".join(words) for words in side] for side in zip(*pairs, strict=True))
    assert word_error_rate(truths, hypotheses) == edits / sum(len(truth) for truth, _ in pairs)


def test_texts_are_matched_by_id_and_without_case():
    truths = {"unused": "x", "b": "sat down", "a": "the cat"}
    found = [Transcript(id="a", text="THE CAT", score=0), Transcript(id="b", text="SAT", score=0)]
    assert word_error_rate(truths, found) == 0.25
    assert word_error_rate(truths, {"a": "the", "b": "sat"}) == 0.5
    assert word_error_rate(truths, found, ignore_case=False) == 1
    assert word_error_rate("the cat", "the  bat ") == 0.5
    assert word_error_rate("caf\u00e9", "cafe\u0301") == 0


@pytest.mark.parametrize(
    ("truths", "hypotheses", "message"),
    [
        (["a", "b"], ["a"], "2 truths, but 1"),
        ({"x": "a"}, {"y": "a"}, "utterance 'y'"),
        ([""], ["a"], "no words"),
        (["a"], [None], "hypotheses must hold texts"),
    ],
)
def test_bad_input(truths, hypotheses, message):
    with pytest.raises(InputError, match=message):
        word_error_rate(truths, hypotheses)
