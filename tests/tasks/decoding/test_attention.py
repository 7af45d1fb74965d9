import dataclasses
import math
import os
from pathlib import Path

import numpy as np
import pytest

from shoal import InputError, ItemError
from shoal.tasks import decoding
from shoal.tasks.decoding._attention.scorers import CtcPrefixes
from tests.tasks.decoding.oracles import (
    TableNetwork,
    enumerate_sentences,
    label_masses,
    next_chances,
    random_ngrams,
    sentence_log10,
    spoken,
)
from tests.tasks.decoding.token_models import estimate

LABELS = ["<blank>", "A", "B", "<eos>"]
SETTINGS = {"start": "<eos>", "end": "<eos>", "blank": 0}


def decode(network=TableNetwork, inputs=(0,), labels=LABELS, **settings):
    job = decoding.attention(inputs, labels, network, **SETTINGS | settings)
    return job.compute(scheduler="sync")


def altered(**changes):
    return lambda: lambda seed: dataclasses.replace(TableNetwork()(seed), **changes)


def whole_beam(**settings):
    (found,) = decode(beam_width=100, n_best=None, **settings)
    return found, pytest.approx({beam.tokens: beam.score for beam in found.beams}, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("ctc_weight", [0, 0.3, 1])
def test_a_wide_beam_equals_enumeration(ctc_weight, seed):
    found, scores = whole_beam(inputs=[seed], ctc_weight=ctc_weight)
    expected = enumerate_sentences(seed, ctc_weight)
    assert expected == scores
    assert found.tokens == max(expected, key=expected.get)
    assert found.text == "".join(LABELS[token] for token in found.tokens)


@pytest.mark.parametrize(
    ("bounds", "lengths"),
    [
        ({"min_ratio": 0.5, "max_ratio": 0.7}, [2, 3]),
        ({"min_ratio": 1, "max_length": 2}, [2]),
        ({"max_ratio": 0}, [0]),
    ],
)
def test_length_bounds(bounds, lengths):
    assert enumerate_sentences(0, lengths=lengths) == whole_beam(**bounds)[1]


def test_fusion_with_a_model_of_words(model):
    ngrams = random_ngrams(np.random.default_rng(0), ["a", "ab", "abb"], 3)

    def language(tokens):
        words = "".join([None, " a", "b"][token] for token in tokens).split()
        unknown = sum((word,) not in ngrams for word in words)
        return 0.4 * math.log(10) * (sentence_log10(ngrams, words) - 10 * unknown)

    labels = ["<blank>", "▁A", "B", "<eos>"]
    found, scores = whole_beam(labels=labels, lm=model(ngrams), lm_weight=0.4, ctc_weight=0.2)
    assert enumerate_sentences(0, 0.2, language=language) == scores
    assert found.lm_score == pytest.approx(language(found.tokens), abs=1e-5)


def test_a_model_of_words_overlooks_case_and_punctuation(model):
    found, _ = whole_beam(labels=["<blank>", "▁Cat", ",", "<eos>"], lm=model("CAT"), lm_weight=1)
    scores = {beam.text: beam.lm_score / math.log(10) for beam in found.beams}
    assert [scores[text] for text in (",", "Cat", "Cat, Cat,")] == pytest.approx([-1, -2, -3])


def test_fusion_with_a_model_of_labels(model):
    labels = ["<blank>", "▁A", "B", "<eos>"]
    ngrams = random_ngrams(np.random.default_rng(0), labels[1:3], 3)
    ngrams = {gram: values for gram, values in ngrams.items() if "<unk>" not in gram}

    def language(tokens):
        return 0.5 * math.log(10) * sentence_log10(ngrams, [labels[token] for token in tokens])

    scores = whole_beam(labels=labels, lm=model(ngrams), lm_weight=0.5)[1]
    assert enumerate_sentences(0, language=language) == scores


@pytest.mark.parametrize("unit", [None, "piece"])
def test_a_model_of_the_labels_scores_every_separator(unit, model):
    labels = ["<blank>", "|", "A", "<eos>"]
    ngrams = estimate(["A|AA|", "AA|A|A|"], 3)

    def language(tokens):
        return 0.5 * math.log(10) * sentence_log10(ngrams, [labels[token] for token in tokens])

    expected = enumerate_sentences(0, language=language)
    found, _ = whole_beam(labels=labels, lm=model(ngrams), lm_unit=unit, lm_weight=0.5)
    assert any(beam.tokens[-1:] == (1,) for beam in found.beams)
    for beam in found.beams:
        assert beam.score == pytest.approx(expected[beam.tokens], abs=1e-5)


def test_an_end_at_two_columns_is_doubted():
    with pytest.warns(UserWarning, match="several columns"):
        decode(labels=["<blank>", "<eos>", "A", "<eos>"], start=3, end="<eos>")


@pytest.mark.parametrize("unit", ["nemo", "character"])
def test_fusion_with_a_model_of_nemos_pieces_or_of_characters(unit, model):
    words = ["e", "f"] if unit == "nemo" else ["|", "a", "b"]
    ngrams = estimate([words[-2:], [words[-1], words[0], words[-1]]], 3)

    def language(tokens):
        text = "".join([None, " a", "b"][token] for token in tokens)
        units = [chr(100 + x) for x in tokens] if unit == "nemo" else "|".join(text.split())
        return 0.5 * math.log(10) * sentence_log10(ngrams, units)

    labels = ["<blank>", "▁A", "B", "<eos>"]
    scores = whole_beam(labels=labels, lm=model(ngrams), lm_weight=0.5)[1]
    assert enumerate_sentences(0, language=language) == scores


def test_fusion_with_kenlms_hash_tables():
    stored, settings = Path(__file__).parent / "stored", {"labels": ["_", "▁A", "B", "<eos>"]}
    found, _ = whole_beam(lm=stored / "probing.bin", **settings)
    scores = {beam.tokens: beam.score for beam in found.beams}
    assert scores == whole_beam(lm=stored / "words.arpa", **settings)[1]


def test_fusion_with_a_neural_model():
    other = enumerate_sentences(5)
    scores = whole_beam(network=altered(lm_step=TableNetwork()(5).step), lm_weight=0.7)[1]
    assert enumerate_sentences(0, language=lambda x: 0.7 * other[x] * (len(x) + 1)) == scores


@pytest.mark.parametrize("seed", range(8))
def test_a_beam_of_one_is_greedy(seed):
    tokens = [3]
    while len(tokens) < 5 and (label := 1 + next_chances(seed, tokens)[1:].argmax()) != 3:
        tokens.append(int(label))
    assert decode(inputs=[seed], beam_width=1)[0].tokens == tuple(tokens[1:])


def test_prefix_probabilities_sum_the_sentences_that_start_so():
    frames = np.random.default_rng(0).dirichlet([1] * 4, 5)
    masses, prefixes, total = label_masses(frames), CtcPrefixes("x", frames, 0, 3), 0.0
    for length, label in enumerate(sentence := (1, 1, 2)):
        gains = prefixes.gains(np.array([[1, 2, 3]]))[0]
        prefix = sentence[:length]
        starts = [
            sum(p for x, p in masses.items() if x[: length + 1] == (*prefix, k)) for k in (1, 2)
        ]
        assert np.exp(total + gains) == pytest.approx([*starts, masses[prefix]], rel=1e-5)
        total += gains[label - 1]
        prefixes.keep(np.array([0]), np.array([label - 1]))


def test_ctc_ends_a_long_sentence_that_attention_would_repeat_for_ever():
    text = "".join(np.random.default_rng(0).choice(list("AB"), 300))
    frames = np.log(spoken("_".join(text) + "_", "_AB$", certainty=1 - 1e-9))

    def step(tokens, parents):
        return np.tile([0.0, 0.0, 0.0, -9.0], (len(tokens), 1))

    network = altered(step=step, frames=len(frames), ctc=frames)
    assert decode(network, beam_width=2, ctc_weight=0.5)[0].text == text
    assert len(decode(network, beam_width=2, max_ratio=0.07)[0].text) == 42


def test_ctc_may_have_its_blank_after_the_labels():
    def step(tokens, parents):
        return np.zeros((len(tokens), 3))

    network = altered(step=step, ctc=spoken("A_AB", "AB$_"))
    assert decode(network, labels=LABELS[1:], blank=None, ctc_weight=0.9)[0].text == "AAB"


def test_the_network_gets_the_whole_beam_and_its_parents_and_stops_early():
    calls = []

    def step(tokens, parents):
        if calls:
            np.testing.assert_array_equal(tokens[:, :-1], calls[-1][parents])
        calls.append(tokens)
        logits = np.log([next_chances(0, row) for row in tokens.tolist()])
        logits[:, 3] = 20 if tokens.shape[1] > 7 else -20
        return logits

    (found,) = decode(altered(step=step, frames=1000), start=[3, "A"], beam_width=5)
    assert [len(tokens) for tokens in calls] == [1, 2, 4, 5, 5, 5, 5]
    assert calls[0].tolist() == [[3, 1]] and len(found.tokens) == 6


def test_a_network_that_never_ends_gives_what_it_has():
    def step(tokens, parents):
        return np.tile([-np.inf, 0, -1, -np.inf], (len(tokens), 1))

    assert decode(altered(step=step))[0].text == "AAAA"


def test_ctc_with_no_frames_allows_only_the_empty_text():
    assert decode(altered(ctc=np.zeros((0, 4))), ctc_weight=0.5)[0].text == ""


def test_the_network_loads_once_a_worker(isolating, calls):
    def network():
        calls.note(os.getpid())
        return TableNetwork()

    inputs = {f"u{seed}": seed for seed in range(30)}
    found = decoding.attention(inputs, LABELS, network, cost=float, **SETTINGS).compute()
    assert found == decode(inputs=inputs)
    assert len(calls.all()) == len(set(calls.all())) <= 2


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (altered(step=lambda *_: np.zeros((1, 1, 4))), r"next label alone.*\(1, 4\)"),
        (altered(step=lambda *_: np.full((1, 4), np.nan)), "NaN"),
        (altered(ctc=None), "must return Encoded"),
        (altered(ctc=np.ones((4, 9))), "transpose"),
        (altered(frames=None), "frames of utterance 0"),
        (lambda: lambda seed: None, "must return a decoding.Encoded"),
    ],
)
def test_a_networks_mistakes_are_named(network, message):
    with pytest.raises(ItemError, match=message) as caught:
        decode(network, ctc_weight=0.5)
    assert isinstance(caught.value.__cause__, InputError)


@pytest.mark.parametrize(
    "setting",
    [
        {"ctc_weight": 1.5},
        {"lm_weight": -1},
        {"max_ratio": 0.1, "min_ratio": 0.2},
        {"max_length": 0},
        {"start": []},
        {"end": 4},
        {"n_best": 21},
        {"inputs": "folder"},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        decode(**setting)
