"""Hotwords and lexicons."""

import numpy as np
import pytest

from shoal import InputError
from shoal.tasks import decoding
from tests.tasks.decoding.oracles import enumerate_texts, occurrences, random_ngrams, spoken

LETTERS = ["_", " ", *"ABCDT"]
WHOLE_BEAM = {"beam_width": 10**5, "n_best": None, "label_cutoff": None, "beam_threshold": None}


def best(frames, labels=LETTERS, **settings):
    return decoding.ctc([frames], labels, **settings).compute(scheduler="sync")[0]


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("order", [0, 2])
@pytest.mark.parametrize("spellings", [["", " ", "A", "B"], ["", " A", "B", " AB", " "]])
def test_search_equals_enumeration(spellings, order, closed, model):
    rng = np.random.default_rng(order)
    hotwords = {"A": 0.5, "A A": 2.0, "A AB": 3.0, "AB A": -1.0, "ABB": 4.0}
    lexicon = ["B", "BA", "AB"] if closed else None
    named = {"A", "AB", "ABB", *(lexicon or [])}
    ngrams = random_ngrams(rng, ["A", "B", "BB"], order) if order else None
    lm = model(ngrams) if order else None
    for length in [1, 3, 5, 11 - len(spellings)]:
        frames = rng.dirichlet([0.8] * len(spellings), length)
        found = best(frames, spellings, lm=lm, hotwords=hotwords, lexicon=lexicon, **WHOLE_BEAM)
        scores = enumerate_texts(frames, spellings, ngrams, named=named)
        bonuses = {
            text: sum(weight * occurrences(phrase, text) for phrase, weight in hotwords.items())
            for text in scores
            if not closed or named.issuperset(text.split())
        }
        assert {beam.text: beam.hotword_score for beam in found.beams} == bonuses
        expected = {text: scores[text] + bonus for text, bonus in bonuses.items()}
        assert {beam.text: beam.score for beam in found.beams} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("with_model", [False, True])
@pytest.mark.parametrize("beam_width", [2, 100])
@pytest.mark.parametrize(("chance", "text"), [(0.003, "CAD"), (0, "CAT")])
def test_a_hotword_gets_past_the_label_cutoff(chance, text, beam_width, with_model, model):
    frames = spoken("CAT", LETTERS, certainty=1)
    frames[2, -2:] = chance, 1 - chance
    settings = {"beam_width": beam_width, "lm": model("CAT") if with_model else None}
    assert best(frames, **settings).text == "CAT"
    assert best(frames, hotwords=["cad"], **settings).text == text


def test_a_hotword_may_need_an_unlikely_blank():
    frames = spoken("CABT", LETTERS, certainty=1)
    frames[2, [0, 3]] = 0.003, 0.997
    assert best(frames, hotwords=["CAT"]).text == "CAT"


@pytest.mark.parametrize(
    ("speech", "hotwords", "count"),
    [
        ("A B A B C", ["A B C"], 1),
        ("A B C", ["A B", "B C"], 2),
        ("A A A", ["A A"], 2),
        ("CAT", ["CA", "AT", "CATA", "CAT A"], 0),
        ("A B D", ["A B C"], 0),
    ],
)
def test_each_whole_match_is_boosted_once_and_a_failed_one_not_at_all(speech, hotwords, count):
    found = best(spoken(speech, LETTERS, certainty=1), hotwords=hotwords, hotword_weight=3)
    assert (found.text, found.hotword_score) == (speech, 3 * count)
    assert (found.score, found.acoustic_score) == pytest.approx((3 * count, 0), abs=1e-9)


def test_a_lexicon_finds_its_word_far_below_the_cutoff(model, tmp_path):
    frames = spoken("BAT BAD", LETTERS, certainty=0.9999)
    (tmp_path / "lexicon.txt").write_text("cat c a t |\n\nbad\tb a d |\nzebra\n")
    for lexicon in (["CAT", "BAD"], model("cat bad"), tmp_path / "lexicon.txt"):
        assert best(frames, lexicon=lexicon, beam_threshold=20).text == "CAT BAD"


@pytest.mark.parametrize("beam_width", [1, 100])
@pytest.mark.parametrize("speech", ["CAT D_D CAT", "CAT CA", "B", ""])
def test_a_lexicon_holds_even_if_the_speech_cannot_be_spelt_in_it(speech, beam_width):
    frames = np.eye(len(LETTERS))[[LETTERS.index(letter) for letter in speech]]
    found = best(frames, lexicon=["CAT"], beam_width=beam_width, word_times=True)
    assert (
        found.text.split() == [word.text for word in found.words] == ["CAT"] * speech.count("CAT")
    )
    assert np.isfinite(found.score)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"hotwords": "CAT"}, "hotwords must be a list"),
        ({"hotwords": [3]}, "holds 3"),
        ({"hotwords": ["CAT ZOO"]}, "cannot spell the hotword 'CAT ZOO'"),
        ({"hotwords": [" "]}, "cannot spell the hotword"),
        ({"hotwords": {"CAT": None}}, "weight of hotword 'CAT'"),
        ({"hotword_weight": np.inf}, "hotword_weight"),
        ({"lexicon": ["ZOO"]}, "any word of lexicon"),
        ({"lexicon": True}, "lexicon must be a list"),
        ({"lexicon": "absent.txt"}, "no such file"),
    ],
)
def test_bad_words_are_named(setting, message):
    with pytest.raises(InputError, match=message):
        decoding.ctc([np.eye(7)], LETTERS, **setting)


@pytest.mark.parametrize("weight", [-1e6, 1e6])
def test_extreme_weights_give_finite_scores(weight):
    frames = np.random.default_rng(0).normal(size=(100, len(LETTERS))) * 3
    found = best(frames, hotwords=["A", "CAT B"], hotword_weight=weight, word_times=True)
    assert np.isfinite(found.score) and [word.text for word in found.words] == found.text.split()
