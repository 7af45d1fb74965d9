from functools import cache
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from shoal import InputError
from shoal.tasks.decoding import ErrorCounts, character_error_rate, count_errors, word_error_rate

WORDS = st.sampled_from(["a", "b", "ab", "c"])


@given(st.lists(st.tuples(st.lists(WORDS, min_size=1), st.lists(WORDS)), min_size=1))
def test_rate_is_summed_edits_over_summed_words(pairs):
    edits = sum(Levenshtein.distance(*pair) for pair in pairs)
    truths, hypotheses = ([" ".join(words) for words in side] for side in zip(*pairs, strict=True))
    assert word_error_rate(truths, hypotheses) == edits / sum(len(truth) for truth, _ in pairs)


def all_alignments(truth, found):
    """Return the (substitutions, insertions, deletions) of every alignment."""

    @cache
    def rest(i, j):
        if i == len(truth) or j == len(found):
            return {(0, len(found) - j, len(truth) - i)}
        return {
            *((s + (truth[i] != found[j]), n, d) for s, n, d in rest(i + 1, j + 1)),
            *((s, n + 1, d) for s, n, d in rest(i, j + 1)),
            *((s, n, d + 1) for s, n, d in rest(i + 1, j)),
        }

    return rest(0, 0)


@given(st.lists(WORDS, max_size=7), st.lists(WORDS, max_size=7))
def test_counts_are_those_of_the_shortest_alignment_with_most_matches(truth, found):
    best = min(all_alignments(truth, found), key=lambda counts: (sum(counts), counts[0]))
    assert count_errors(" ".join(truth), " ".join(found)) == ErrorCounts(*best, len(truth))


@given(st.lists(WORDS, min_size=1), st.lists(WORDS))
def test_characters_count_one_space_between_words(truth, found):
    edits = Levenshtein.distance(" ".join(truth), " ".join(found))
    assert character_error_rate("  ".join(truth), " ".join(found)) == edits / len(" ".join(truth))


def test_punctuation_can_be_ignored():
    truth, found = "IT'S A WELL KNOWN CAT", "'It’s a well-known cat.' —"
    assert word_error_rate(truth, found, ignore_punctuation=True) == 0
    assert word_error_rate(truth, found) == 0.8
    assert word_error_rate("ITS", "it's", ignore_punctuation=True) == 1
    with pytest.raises(InputError, match="unit must be"):
        count_errors("a", "a", unit="letter")


def test_texts_are_matched_by_id_and_without_case():
    truths = {"unused": "x", "b": "sat down", "a": "the cat"}
    found = [SimpleNamespace(id="a", text="THE CAT"), SimpleNamespace(id="b", text="SAT")]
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
