from itertools import product

import numpy as np
import pytest

from shoal import InputError
from shoal.tasks import decoding
from shoal.tasks._jit import frozen
from shoal.tasks.decoding import demo
from shoal.tasks.decoding._ctc import search
from shoal.tasks.decoding.vocabulary import make_alphabet
from tests.tasks.decoding.oracles import enumerate_texts, plain_beam_search, random_ngrams, spoken

UNPRUNED = {"label_cutoff": None, "beam_threshold": None}
WHOLE_BEAM = {"beam_width": 10**5, "n_best": None, **UNPRUNED}
LETTERS = ["_", " ", *"ACEHST"]


def close_to(expected):
    return pytest.approx(expected, abs=1e-5)


def decode(*arguments, **settings):
    return decoding.ctc(*arguments, **settings).compute(scheduler="sync")


@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize(
    ("labels", "spellings"),
    [
        (["_", "|", "A", "B"], ["", " ", "A", "B"]),
        (["A", "<unk>", " ", "B", "<pad>"], ["A", "", " ", "B", ""]),
        (["▁A", "B", "▁AB", "▁", "<blk>"], [" A", "B", " AB", " ", ""]),
        (["[PAD]", "A", "##B", "AB", "B"], ["", " A", "B", " AB", " B"]),
    ],
)
def test_search_equals_enumeration(labels, spellings, order, model):
    rng = np.random.default_rng(order)
    ngrams = random_ngrams(rng, ["A", "B", "AB", "ABBA"], order) if order else None
    lengths = [0, *[1, 2, 3, 4, 5] * 3, 11 - len(labels)]
    emissions = [rng.dirichlet([0.6] * len(labels), length) for length in lengths]
    weights = {"alpha": 0.2, "beta": 0.7}
    lm = model(ngrams) if ngrams else None
    found = decode(emissions, labels, lm=lm, **WHOLE_BEAM, **weights)
    for frames, transcript in zip(emissions, found, strict=True):
        scores = enumerate_texts(frames, spellings, ngrams, **weights)
        acoustic = {beam.text: beam.acoustic_score for beam in transcript.beams}
        assert {beam.text: beam.score for beam in transcript.beams} == close_to(scores)
        assert acoustic == close_to(enumerate_texts(frames, spellings))
        ranked = [beam.score for beam in transcript.beams]
        assert ranked == sorted(ranked, reverse=True) and len(ranked) == len(scores)
        assert (transcript.text, transcript.score) == (transcript.beams[0].text, ranked[0])


def test_an_unpruned_search_for_one_text_stays_exact_over_many_frames():
    frames = np.random.default_rng(0).dirichlet([2] * 3, 10)
    (found,) = decode([frames], ["_", " ", "A"], beam_width=10**5, **UNPRUNED)
    assert found.score == close_to(max(enumerate_texts(frames, ["", " ", "A"]).values()))


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.05, "beta": 4}, {"lexicon": True}])
def test_bounds_on_what_a_label_can_gain_change_nothing(speech, settings):
    made, lm = speech
    settings = settings | {"lexicon": lm} if "lexicon" in settings else settings
    alphabet = make_alphabet(demo.LABELS, None, None, None)
    bounded, plain = (search.Search(alphabet, lm=lm, n_best=3, **settings) for _ in range(2))
    labels = plain._scorer.labels.copy()
    labels["most_factor"] = labels["most_stray_factor"] = 1e100
    plain._scorer = plain._scorer._replace(labels=frozen(labels))
    for frames in map(frozen, list(made.emissions.values())[:10]):
        assert bounded.decode(0, frames) == plain.decode(0, frames)


def test_n_best_outlives_the_merging_of_histories():
    frames = spoken("CAT " + "THE_ " * 40, LETTERS, certainty=1)
    frames[0, [LETTERS.index(letter) for letter in "CHSE"]] = [0.4, 0.3, 0.2, 0.1]
    (found,) = decode([frames], LETTERS, n_best=3)
    assert [beam.text[:4] for beam in found.beams] == ["CAT ", "HAT ", "SAT "]
    assert np.exp([beam.score for beam in found.beams]) == close_to([0.4, 0.3, 0.2])


def test_thousands_of_word_pieces(texts, model):
    rng = np.random.default_rng(0)
    stems = ["".join(letters) for letters in product("ABCDEFGHIJKLMN", repeat=3)]
    labels = [*("▁" + stem for stem in stems), *stems, "<blk>"]
    columns = np.column_stack([rng.integers(len(stems), size=30) + n for n in (0, len(stems))])
    words = ["".join(labels[column] for column in pair)[1:] for pair in columns]
    logits = rng.normal(size=(120, len(labels)))
    logits[np.arange(0, 120, 2), columns.ravel()] = logits[1::2, -1] = 14
    logits[np.arange(2, 120, 8), rng.integers(len(stems), 2 * len(stems), 15)] = 15
    assert decoding.word_error_rate(" ".join(words), texts([logits], labels)) == 0.5
    assert texts([logits], labels, lm=model(" ".join(words))) == [" ".join(words)]
    assert texts([logits], labels, lexicon=words) == [" ".join(words)]


def test_labels_in_both_cases_meet_a_model_in_one(texts, model):
    labels = ["_", " ", *"CATDcatd"]
    frames = spoken("Cat", labels)
    frames[2, [-2, -1]] = 0.3, 0.67
    assert texts([frames], labels, lm=model("CAT")) == ["Cat"]


def test_an_unfinished_unknown_word_does_not_swallow_the_next(texts, model):
    frames = spoken("THE CAT SAT THE CAT", LETTERS)
    frames[frames[:, 1] > 0.5] = [0.6, 0.4, 0, 0, 0, 0, 0, 0]
    assert texts([frames], LETTERS, lm=model("THE CAT SAT"), beam_width=2) == [
        "THE CAT SAT THE CAT"
    ]


@pytest.mark.parametrize("width", [2, 3, 7, 20])
def test_narrow_beams_equal_the_textbook_search(width):
    emissions = np.random.default_rng(width).dirichlet([0.7] * 4, (20, 30))
    found = decode(emissions, list("_ABC"), beam_width=width, **UNPRUNED)
    for frames, transcript in zip(emissions, found, strict=True):
        prefix, score = plain_beam_search(frames, width)
        assert transcript.text == "".join("_ABC"[label] for label in prefix)
        assert transcript.score == pytest.approx(score, abs=1e-4)


def test_beam_sums_paths_and_greedy_takes_one():
    frames = np.array([[0.6, 0.4], [0.6, 0.4]])
    (greedy,), (beam,) = (decode([frames], ["_", "A"], beam_width=width) for width in (1, 2))
    assert (greedy.text, beam.text) == ("", "A")
    assert np.exp([greedy.score, beam.score]) == pytest.approx([0.36, 0.64])


def test_model_keeps_doubtful_separators(texts, model):
    frames = spoken("THE CAT SAT", LETTERS)
    frames[[3, 7]] = [0.4, 0.6, 0, 0, 0, 0, 0, 0]
    lm = model("THE CAT SAT")
    assert texts([frames], LETTERS, lm=lm) == ["THE CAT SAT"]
    assert texts([frames], LETTERS, lm=lm, beam_width=1) == ["THE CAT SAT"]


@pytest.mark.parametrize(
    ("letters", "words"), [("ÉTA", "ÉTÉ"), ("ÉTA", "été"), ("éta", "ÉTÉ"), ("ДАЖ", "дад")]
)
def test_model_in_either_case_repairs_a_word(letters, words, texts, model):
    labels, word = ["_", " ", *letters], letters[:2] + letters[0]
    frames = spoken(word, labels)
    frames[2] = [0, 0, 0.3, 0, 0.7]
    assert texts([frames], labels) == [letters]
    assert texts([frames], labels, lm=model(words)) == [word]


def test_models_that_cannot_help_are_refused_or_doubted(model):
    frames = [spoken("CAT", LETTERS)]
    with pytest.raises(InputError, match="cannot spell any word"):
        decoding.ctc(frames, LETTERS, lm=model("кот пёс"))
    with pytest.warns(UserWarning, match="only 1 of the model's 3 words"):
        decoding.ctc(frames, LETTERS, lm=model("кот пёс CAT"))
    with pytest.warns(UserWarning, match="No label separates words"):
        decoding.ctc([np.eye(4)], list("_CAT"), lm=model("CAT"))


@pytest.mark.parametrize(
    "settings",
    [{"alpha": 1e6}, {"beta": 1e6}, {"beta": -1e6}, {"label_cutoff": 0}, {"beam_threshold": 1e-20}],
)
def test_extreme_settings_give_finite_scores(settings, model):
    frames = np.random.default_rng(0).normal(size=(200, len(LETTERS))) * 3
    (found,) = decode([frames], LETTERS, lm=model("THE CAT SAT"), **settings)
    assert np.isfinite(found.score)


def test_a_beam_of_ties_is_cut_to_its_width():
    frames = np.full((12, 4), 0.25)
    (found,) = decode([frames], list("_ABC"), beam_width=5)
    assert found.text and -12 * np.log(4) < found.score < 0


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    made = demo.generate(200)
    path = tmp_path_factory.mktemp("speech") / "words.arpa"
    path.write_text(made.arpa)
    return made, decoding.NgramModel.load(path)


@pytest.mark.parametrize("with_model", [False, True])
def test_growing_and_compacting_change_nothing(speech, with_model, monkeypatch):
    made, lm = speech
    job = decoding.ctc(made.emissions, demo.LABELS, lm=lm if with_model else None)
    roomy = job.compute(scheduler="sync")
    monkeypatch.setattr(search, "_FIRST_NODES", 2)
    assert job.compute(scheduler="sync") == roomy


def test_an_hour_as_one_utterance_is_as_accurate(speech):
    made, lm = speech
    pause = np.log(spoken(["|"], demo.LABELS))
    frames = np.concatenate(
        [part for each in made.emissions.values() for part in (each, pause)] * 3
    )
    assert len(frames) > 3600 * 50
    (found,) = decode([frames], demo.LABELS, lm=lm, word_times=True)
    assert found.words[-1].end > len(frames) - 10
    assert decoding.word_error_rate(" ".join([*made.truths.values()] * 3), found) < 0.02


@pytest.mark.parametrize(
    "setting",
    [
        {"beam_width": 0},
        {"beam_width": 2.5},
        {"alpha": float("nan")},
        {"alpha": -1},
        {"beta": "1"},
        {"label_cutoff": 0.01},
        {"beam_threshold": -10},
        {"lm": 3},
        {"n_best": 0},
        {"n_best": 101},
        {"frame_rate": 0},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        decoding.ctc([np.eye(2)], ["_", "A"], **setting)


def test_demo_passes():
    assert [row.passed for row in demo.run(scheduler="sync")] == [True]
