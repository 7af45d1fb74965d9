"""Models of word pieces and of characters."""

import math
import string
import warnings
from collections import defaultdict

import numpy as np
import pytest

from shoal import InputError
from shoal.tasks import decoding
from shoal.tasks._jit import frozen
from shoal.tasks.decoding._ctc.search import Search
from shoal.tasks.decoding.vocabulary import make_alphabet
from tests.tasks.decoding.oracles import (
    enumerate_texts,
    label_masses,
    random_ngrams,
    sentence_log10,
    spoken,
)
from tests.tasks.decoding.token_models import estimate

WEIGHTS = {"alpha": 0.3, "beta": 0.7}
WHOLE_BEAM = {"beam_width": 10**5, "n_best": None, "label_cutoff": None, "beam_threshold": None}
PIECES = ["<blk>", "▁A", "B", "▁AB", "▁"]
CHINESE = ["<blank>", *"北京景大学"]
MIXED = " ".join(["▁THE", *"北京景大学上海天下中国"])
COMMANDS = "打开关闭空调灯门窗一二三四五六七八九十度"
LETTERS = " ".join(string.ascii_uppercase)
BYTES = " ".join(f"<0x{byte:02X}>" for byte in range(256))
FILLERS = " ".join(f"▁{number}" for number in range(1000))


def best(frames, labels, **settings):
    return decoding.ctc([frames], labels, **settings).compute(scheduler="sync")[0]


def weighted(ngrams, tokens):
    return 0.3 * math.log(10) * sentence_log10(ngrams, tokens) + 0.7 * len(tokens)


def nemo(column):
    return chr(column + 100)


def random_frames(labels):
    rng = np.random.default_rng(0)
    return [rng.dirichlet([0.6] * len(labels), length) for length in (1, 3, 5)]


@pytest.mark.parametrize("token", [PIECES.__getitem__, lambda x: PIECES[x].lower(), nemo])
def test_a_model_of_pieces_equals_enumeration(token, model):
    ngrams = random_ngrams(np.random.default_rng(0), [*map(token, range(1, 5))], 3)
    for frames in random_frames(PIECES):
        expected = defaultdict(float)
        for columns, mass in label_masses(frames).items():
            text = " ".join("".join(PIECES[x] for x in columns).replace("▁", " ").split())
            expected[text] += mass * math.exp(weighted(ngrams, [*map(token, columns)]))
        found = best(frames, PIECES, lm=model(ngrams), **WEIGHTS, **WHOLE_BEAM)
        assert {x.text: math.exp(x.score) for x in found.beams} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("labels", "spellings", "tokens"),
    [
        (["_", "|", "A", "B"], ["", " ", "A", "B"], "|".join),
        (["_", " ", "A", "B"], ["", " ", "A", "B"], lambda x: "".join(w.lower() + "|" for w in x)),
        (PIECES, ["", " A", "B", " AB", " "], lambda x: "".join("▁" + word for word in x)),
        (["_", "北", "京", "A", "龘"], ["", "北", "京", "A", "龘"], "".join),
        (["_", "|", "北", "北京"], ["", " ", "北", "北京"], "".join),
    ],
    ids=["between", "after", "before", "unspaced", "unmarked"],
)
def test_a_model_of_characters_equals_enumeration(labels, spellings, tokens, model):
    rng, known = np.random.default_rng(0), sorted(set("".join(spellings)) - {" ", "龘"})
    words = ["".join(rng.choice(known, 1 + n % 3)) for n in range(90)]
    ngrams = estimate([[*tokens(words[n : n + 3])] for n in range(0, 90, 3)], 3)
    for frames in random_frames(labels):
        found = best(frames, labels, lm=model(ngrams), **WEIGHTS, **WHOLE_BEAM)
        acoustic = enumerate_texts(frames, spellings)
        assert {x.text: x.acoustic_score for x in found.beams} == pytest.approx(acoustic, abs=1e-5)
        for beam in found.beams:
            assert beam.lm_score == pytest.approx(weighted(ngrams, tokens(beam.text.split())), 1e-4)


def test_bytes_join_into_the_models_characters(model):
    labels = ["<blk>", "北", *(f"<0x{byte:02X}>" for byte in sorted({*"京亰".encode()}))]
    path = ["北", *(f"<0x{byte:02X}>" for byte in "京亰".encode())]
    ngrams = estimate(["北京", "京北北"], 2)
    found = best(spoken(path, labels, certainty=1), labels, lm=model(ngrams), **WEIGHTS)
    assert (found.text, found.lm_score) == ("北京亰", pytest.approx(weighted(ngrams, "北京亰")))


@pytest.mark.parametrize("unit", ["piece", "character"])
def test_bounds_on_what_a_label_can_gain_change_nothing(unit, model):
    tokens = PIECES[1:] if unit == "piece" else "▁AB"
    lm = model(random_ngrams(np.random.default_rng(0), tokens, 2))
    alphabet = make_alphabet(PIECES, None, None, None)
    settings = {"lm": lm, "alpha": 0.05, "beta": 3, "n_best": 3, "beam_threshold": 3}
    bounded, plain = (Search(alphabet, **settings) for _ in range(2))
    labels = plain._scorer.labels.copy()
    labels["most_factor"] = labels["most_stray_factor"] = 1e100
    plain._scorer = plain._scorer._replace(labels=frozen(labels))
    for frames in frozen(np.random.default_rng(0).dirichlet([0.3] * 5, (10, 30)), np.float32):
        assert bounded.decode(0, frames) == plain.decode(0, frames)


def test_chinese_is_repaired_timed_favoured_and_tuned(model):
    frames = spoken("北景大学", CHINESE, certainty=1)
    frames[1, [2, 3]] = 0.3, 0.7
    lm = model(estimate(["北京大学", "北京", "大学", "景"], 2))
    assert best(frames, CHINESE).text == "北景大学"
    assert best(frames, CHINESE, hotwords=["北京"]).text == "北京大学"
    assert best(frames, CHINESE, lm=lm, hotwords=["景大"]).text == "北景大学"
    found = best(frames, CHINESE, lm=lm, word_times=True)
    assert [(word.text, word.start) for word in found.words] == [
        *zip("北京大学", range(4), strict=True)
    ]
    assert decoding.character_error_rate("北京 大学", found) == 0
    job = decoding.tune([frames], CHINESE, ["北京 大学"], lm=lm, alphas=[0, 1], betas=[0])
    assert job.compute(scheduler="sync").grid.values.tolist() == [[0.25], [0]]


def test_with_a_model_of_words_a_hotword_is_a_whole_word_in_any_script(model):
    labels = [*CHINESE, "|"]
    settings = {"lm": model("北京大学 北京"), "hotwords": ["北京"]}
    assert best(spoken("北京大学|北京", labels, 1), labels, **settings).hotword_score == 10


@pytest.mark.parametrize(
    ("labels", "words", "path", "tokens"),
    [
        ("_ | AA B CH", "| AA B CH", "AA | CH", 3),
        ("_ AA B CH", "AA B CH", "AA CH", 2),
        ("_ | YES NO", "YES NO", "YES | NO", 2),
        ("_ ▁A ▁T HE THE", "A THE", "▁T HE ▁A", 2),
        ("_ | d e f", "d e f |", "d e | f", 4),
        (f"_ {MIXED}", MIXED, "北 ▁THE", 2),
        (f"_ | {' '.join(COMMANDS)}", f"打开 关闭 空调 {' '.join(COMMANDS[6:])}", "打 开 | 灯", 2),
        (f"_ | {LETTERS}", f"{LETTERS} ONE TWO SIX", "A | T W O", 2),
        (f"_ ▁ A B {BYTES}", "A B |", "A B ▁ A", 4),
        (f"_ {BYTES} ▁A B", f"{nemo(257)} {nemo(258)}", "▁A B", 2),
        (f"_ ▁д а {BYTES} {FILLERS}", "д а |", "▁д а ▁д", 4),
    ],
    ids=[
        *("phonemes", "run-on phonemes", "whole words", "words", "not NeMo's", "mixed scripts"),
        *("Chinese commands", "letters and digits", "a bar that bytes spell", "NeMo's after bytes"),
        "Cyrillic among NeMo's codes",
    ],
)
def test_the_unit_is_recognised(labels, words, path, tokens, model):
    frames = spoken(path.split(), labels.split(), certainty=1)
    assert best(frames, labels.split(), lm=model(words), alpha=0, beta=1).lm_score == tokens


def test_letters_without_a_boundary_may_be_words_or_characters(model):
    labels, lm = ["_", "|", *string.ascii_uppercase], model(" ".join(string.ascii_uppercase))
    frames = spoken("A|BC", labels, certainty=1)
    with pytest.raises(InputError, match=r"unclear\. Set lm_unit"):
        best(frames, labels, lm=lm)
    for unit, tokens in {"word": 2, "character": 3}.items():
        assert best(frames, labels, lm=lm, lm_unit=unit, alpha=0, beta=1).lm_score == tokens
    with pytest.raises(InputError, match=r'unclear.*"nemo"'):
        best(frames, labels, lm=model(f"{LETTERS} SIL"))
    with pytest.raises(InputError, match="needs lm"):
        best(frames, labels, lm_unit="word")
    with pytest.raises(InputError, match="lm_unit must be"):
        best(frames, labels, lm=lm, lm_unit="bpe")


def test_a_model_of_chinese_characters_may_hold_many_rare_foreign_words(model):
    ngrams = estimate(["北京大学"] * 200 + [[f"WORD{number}"] for number in range(100)], 2)
    for unit in (None, "character"):
        with warnings.catch_warnings(action="error"):
            found = best(
                spoken("北京", CHINESE, 1), CHINESE, lm=model(ngrams), lm_unit=unit, **WEIGHTS
            )
        assert found.lm_score == pytest.approx(weighted(ngrams, "北京"), abs=1e-4)


@pytest.mark.parametrize("separator", ["<unk>", "▁", "<space>", "|"])
def test_a_model_of_chinese_words_needs_speech_that_is_cut_into_words(separator, model):
    labels, lm = [*CHINESE, separator], model("北京 大学 景")
    frames = spoken("北京大学北京", labels)
    with pytest.raises(InputError, match=r"one unknown word\. Train lm .* between all characters"):
        decoding.ctc([frames], labels, lm=lm)
    with pytest.raises(InputError, match="one unknown word"):
        decoding.tune([frames], labels, ["北京"], lm=lm)
    if separator != "<unk>":
        with pytest.warns(UserWarning, match="one unknown word"):
            decoding.ctc([frames], labels, lm=lm, lm_unit="word")
        frames = spoken([*"北京", separator, *"大学"], labels)
        assert best(frames, labels, lm=lm).text == "北京 大学"
    if separator != "|":  # Without emissions, only the labels can tell.
        with pytest.raises(InputError, match="one unknown word"):
            decoding.attention([], labels, list, start=0, end=0, lm=lm)


def test_bytes_do_not_make_any_model_fit(model):
    labels = ["_", "▁A", "AB", "1", *BYTES.split()]
    frames = np.eye(len(labels))
    with pytest.raises(InputError, match="numbers, as if it was trained on the labels' columns"):
        decoding.ctc([frames], labels, lm=model("1 2 3 17"))
    for words in ("кот пёс", "к о т |"):
        with pytest.warns(UserWarning, match="same language"):
            decoding.ctc([frames], labels, lm=model(words))


def test_a_small_corpus_is_told_from_a_smaller_tokenizer(model):
    letters = string.ascii_uppercase
    labels = ["_", *("▁" + x for x in letters), *letters, *(f"▁{x}A" for x in letters)]
    frames = np.eye(len(labels))
    with warnings.catch_warnings(action="error"):
        decoding.ctc([frames], labels, lm=model(estimate([["▁CA", "T"], ["▁A", "T"]], 2)))
    with pytest.warns(UserWarning, match="smaller pieces"):
        decoding.ctc([frames], labels, lm=model(estimate([["▁" + x, "A"] for x in letters], 2)))


def test_models_of_other_labels_are_refused_or_doubted(model):
    letters = string.ascii_uppercase
    labels = [*("▁" + x for x in letters), *letters]
    frames = np.eye(len(labels) + 1)
    with pytest.raises(InputError, match="not among the labels"):
        decoding.ctc([frames[:4, :4]], ["_", "|", "A", "B"], lm=model("▁THE ▁C AT S"))
    with pytest.raises(InputError, match="7 of its 60 are not among the labels"):
        decoding.ctc([frames], labels, lm=model(estimate([map(nemo, range(60))], 1)))
    with pytest.warns(UserWarning, match="20% of the probability in lm is for pieces that are not"):
        decoding.ctc([frames], labels, lm=model("▁A ▁B A B ▁THE"))
    with pytest.warns(UserWarning, match="looks like a model of word pieces"):
        decoding.ctc([frames], labels, lm=model(" ".join(labels)), lm_unit="word")
    with pytest.raises(InputError, match="none of the labels' letters"):
        decoding.ctc([frames], labels, lm=model("北 京"))

    lm = model(estimate([[nemo(n), nemo(n + 26)] for n in range(26)] * 9, 2))
    with warnings.catch_warnings(action="error"):
        decoding.ctc([frames], labels, lm=lm)
    with pytest.warns(UserWarning, match="starts its sentences inside a word"):
        decoding.ctc([frames], labels[::-1], lm=lm)
