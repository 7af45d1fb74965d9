import gzip
import pickle
import re

import numpy as np
import pytest

from shoal import InputError
from shoal.tasks.decoding import NgramModel
from tests.tasks.decoding.oracles import random_ngrams, sentence_log10

WORDS = ["a", "ab", "été", "1.5", "\\end\\"]
SMALL = """\\data\\
ngram 1=4
ngram 2=2
ngram 3=1

\\1-grams:
-99\t<s>\t-0.5
-1\t</s>
-0.25\tA\t-0.125
-2\tB

\\2-grams:
-0.5\t<s> A\t-0.25
-0.75\tA B

\\3-grams:
-0.0625\t<s> A B

\\end\\
"""


@pytest.fixture
def load(tmp_path):
    def from_content(content):
        path = tmp_path / "words.arpa"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return NgramModel.load(path)

    return from_content


@pytest.mark.parametrize("order", [1, 2, 3, 4, 7])
def test_scores_follow_the_backoff_rule(order, model):
    rng = np.random.default_rng(order)
    ngrams = random_ngrams(rng, WORDS, order)
    lm = model(ngrams)
    assert (lm.order, sum(lm.counts)) == (order, len(ngrams))
    for _ in range(100):
        words = list(rng.choice([*WORDS, "é", "abc"], rng.integers(12)))
        bos, eos = (bool(flag) for flag in rng.integers(2, size=2))
        expected = sentence_log10(ngrams, words, bos, eos)
        assert lm.score(" ".join(words), bos=bos, eos=eos) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "content",
    [
        SMALL,
        gzip.compress(SMALL.encode(), mtime=0),
        SMALL.encode("utf-16"),
        "\ufeff" + SMALL.replace("\n", " \r\n"),
        "Made by a tool that writes \\data\\ here.\n\n" + SMALL.replace("\t", "  "),
        SMALL.replace("\n\n", "\n").replace("\n", "\n ").replace("=", "=   ").strip(),
        SMALL.replace("-0.0625", "-6.25E-02").replace("-0.5", "-.05e+1").replace("-99", "-inf"),
    ],
    ids=range(7),
)
def test_spellings_of_one_model(content, load):
    lm = load(content)
    assert lm.score("A B") == pytest.approx(-0.5 - 0.0625 - 1)
    assert lm.score("B") == pytest.approx(-0.5 - 2 - 1)


def test_perplexity_counts_words_and_sentence_ends(load):
    lm = load(SMALL)
    expected = 10 ** -((lm.score("A B") + lm.score("B")) / 5)
    assert (
        lm.perplexity(["A B", "B"]) == lm.perplexity({1: "A B", 2: "B"}) == pytest.approx(expected)
    )
    assert lm.perplexity("B") == pytest.approx(10 ** (3.5 / 2))
    for bad in ([], [None], 3):
        with pytest.raises(InputError, match="sentence"):
            lm.perplexity(bad)


def test_unknown_words_without_unk_and_pickling(load):
    lm = pickle.loads(pickle.dumps(load(SMALL)))
    assert "A" in lm and "<" not in lm and "" not in lm
    assert lm.score("C", bos=False, eos=False) == -100


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "", "not an ARPA file"),
        ("\\end\\", "", "cut short"),
        ("ngram 2=2\n", "", "count its n-grams in order"),
        ("ngram 2=2", "ngram 2=3", "declares 3 2-grams, but holds 2"),
        ("ngram 2=2", "ngram 2=99999999999", "but holds fewer"),
        ("ngram 2=2", "ngram 2=1", "line 14: '-0.75\\tA B' is beyond"),
        ("-0.75", "-0,75", "line 14: '-0,75\\tA B' does not start"),
        ("-0.75", "nan", "does not start"),
        ("-0.75", "-1e999", "does not start"),
        ("-0.75", "0.75", "above zero"),
        ("\tA B\n", "\tA\n", "2 word(s)"),
        ("\tA B\n", "\tA B A\n", "2 word(s)"),
        ("\tA B\n", "\tA C\n", "not among the 1-grams"),
        ("\tA B\n", "\t<s> A\n", "repeats an n-gram"),
        ("<s> A B", "B A B", "extends an n-gram that the file lacks"),
        ("\\data\\", "mmap lm http\0", "KenLM binary file that is damaged"),
    ],
)
def test_damage_is_named(old, new, message, load):
    with pytest.raises(InputError, match=r"words\.arpa.*" + re.escape(message)):
        load(SMALL.replace(old, new))
