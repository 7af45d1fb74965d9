"""Damaged and false files. For a long run, set SHOAL_FUZZ_ROUNDS and NUMBA_BOUNDSCHECK=1."""

import gzip
import json
import os
import pickle

import numpy as np
import pytest

from shoal import InputError
from shoal.tasks import decoding
from shoal.tasks.decoding import NgramModel
from shoal.tasks.decoding.io import transcripts
from shoal.tasks.decoding.lm import saved
from shoal.tasks.decoding.speech import audio
from tests.support import capped
from tests.tasks.decoding.oracles import arpa_text, random_ngrams

ROUNDS = int(os.environ.get("SHOAL_FUZZ_ROUNDS", 300))
LABELS = ["_", " ", "a", "b", "é", "t"]
NOISE = [bytes([byte]) for byte in b'\0\n\n\r\t -+.,;"e019ab\\\xff']
NOISE += [
    b"-inf",
    b"e38",
    b"e-400",
    b"9" * 400,
    b"\n\\2-grams:\n",
    b"\nngram 4=0\n",
    b" a",
    b"\n0 a",
]
EXTREMES = [-2, -1, 0, 1, 2, 3, 5, 40, 2**31 - 1, -(2**31)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def ngrams(rng):
    return random_ngrams(rng, ["a", "ab", "été"], 3)


def mutants(whole, rng, path):
    """Write one damaged copy after another."""
    for _ in range(ROUNDS):
        content = bytearray(whole)
        for _ in range(rng.choice([1, 1, 1, 3])):
            start = rng.integers(len(content) + 1)
            noise = b"".join(NOISE[n] for n in rng.integers(len(NOISE), size=rng.integers(3)))
            content[start : start + rng.choice([0, 1, 2, 3, 12])] = noise
        path.write_bytes(content)
        yield path


def use(lm, rng):
    """Run every kernel that trusts the model's tables."""
    assert np.isfinite(lm.score("a ab été x a"))
    weights = {"alpha": rng.choice([0, 0.5, 1e6]), "beta": rng.choice([-1e6, 1, 1e6])}
    frames = rng.normal(size=(12, len(LABELS))) * 3
    job = decoding.ctc([frames], LABELS, lm=lm, beam_width=8, n_best=3, word_times=True, **weights)
    (found,) = job.compute(scheduler="sync")
    assert np.isfinite(found.score)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_arpa_file_is_refused_or_harmless(ngrams, rng, tmp_path):
    used = 0
    for path in mutants(arpa_text(ngrams).encode(), rng, tmp_path / "words.arpa"):
        try:
            use(NgramModel.load(path), rng)
            used += 1
        except InputError:
            pass
    assert ROUNDS / 20 < used < ROUNDS / 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_forged_saved_model_is_refused_or_harmless(ngrams, model, rng, tmp_path):
    lm, path, used = model(ngrams), tmp_path / "words.lm", 0
    for _ in range(ROUNDS // 2):
        parts = [*map(np.copy, lm._tables[:4]), *lm._tables[4:]]
        for which in rng.integers(len(parts), size=2):
            if which >= 4:
                parts[which] = int(rng.choice([*EXTREMES, 2**62]))
            elif rng.random() < 0.1:
                parts[which] = parts[which][: rng.integers(len(parts[which]) + 1)]
            elif len(numbers := parts[which].view("i4")):
                numbers[rng.integers(len(numbers))] = rng.choice(
                    [*EXTREMES, 0x7F000000, -0x1000000]
                )
        saved.write(path, type(lm._tables)(*parts), lm.counts, lm._vocabulary)
        try:
            use(NgramModel.load(path, mmap=False), rng)
            used += 1
        except InputError:
            pass
    assert ROUNDS / 20 < used < ROUNDS / 2


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "whole", "read"),
    [
        ("t.csv", 'id,text\na,"A, B"\nb,C\n', lambda path: transcripts.read_truths(path, ["a"])),
        ("t.txt", "a A B\nb\tC\n", lambda path: transcripts.read_truths(path, ["a"])),
        ("h.csv", "a b;1,5\nc;\n", lambda path: transcripts.read_hotwords(path, 1)),
        ("v.json", json.dumps({x: n for n, x in enumerate(LABELS)}), lambda x: decoding.ctc([], x)),
    ],
    ids=["table", "lines", "hotwords", "vocabulary"],
)
def test_a_damaged_list_is_read_or_refused(name, whole, read, rng, tmp_path):
    refused = 0
    for path in mutants(whole.encode(), rng, tmp_path / name):
        try:
            read(path)
        except InputError as error:
            assert name in str(error)
            refused += 1
    assert 0 < refused < ROUNDS


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_no_file_is_unpickled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_bytes(pickle.dumps(RunsCode()))
    for arguments in [{"emissions": "file"}, {"labels": "file"}, {"lm": "file"}]:
        with pytest.raises(InputError, match="file"):
            decoding.ctc(**{"emissions": [], "labels": LABELS, **arguments})
    assert not os.path.exists("ran")


def arpa(counts, body=b"0 a\n"):
    header = "".join(f"ngram {order}={count}\n" for order, count in enumerate(counts, 1))
    sections = "".join(f"\\{order}-grams:\n" for order in range(2, len(counts) + 1))
    return f"\\data\\\n{header}\\1-grams:\n".encode() + body + f"{sections}\\end\\\n".encode()


SETUP = """
import itertools
import numpy as np
from shoal.tasks.decoding import NgramModel, attention, ctc, tune

labels, pieces = ["_", " ", "a"], [chr(0x4E00 + n) for n in range(20_000)]
NgramModel.load("fine.arpa")
"""
REFUSALS = {
    "NgramModel.load('count.arpa')": "but holds fewer",
    "NgramModel.load('orders.arpa')": "over 100 orders",
    "NgramModel.load('word.arpa')": "a word of over 65,536 bytes",
    "NgramModel.load('repeats.arpa')": "repeats an n-gram",
    "ctc([], 'nested.json')": "as JSON",
    "ctc([], {'a': 10**15})": "no label for column 0",
    "ctc([np.ones((99, 3))], labels, beam_width=10**9)": "the limit is 100,000",
    "ctc([], labels, beta=-1e308)": "beta must be within 1,000,000",
    "ctc([], labels, hotwords={'a': 1e308})": "'a' must be within 1,000,000",
    "ctc([], pieces, beam_width=10**5, label_cutoff=None)": "Lower beam_width to 2,499",
    "attention([], pieces, print, start=0, end=1, beam_width=10**5)": "Lower beam_width to 2,500",
    "tune([], labels, [], lm='fine.arpa', alphas=itertools.count())": "over 200 values",
}


@pytest.mark.slow
def test_what_would_explode_is_refused_quickly(tmp_path):
    files = {
        "fine.arpa": arpa([1]),
        "count.arpa": arpa([10**17]),
        "orders.arpa": arpa([1] + [0] * 50_000),
        "word.arpa": arpa([1], b"0 " + b"a" * 2**24 + b"\n"),
        "repeats.arpa": arpa([1], b"0 ab\n" * 2**22),
        "nested.json": b"[" * 10**6,
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(gzip.compress(content, 1))
    messages = capped(tmp_path, SETUP, *REFUSALS, megabytes=200)
    for message, cause in zip(messages, REFUSALS.values(), strict=True):
        assert cause in message


@pytest.mark.parametrize(("rate", "samples"), [(1, 9), (2**31 - 1, 9), (16_000, 2**63 - 1)])
def test_an_audio_headers_claims_are_bounded(rate, samples):
    audio._check_claims("day.flac", 16_000, 16_000 * 86_400)
    with pytest.raises(InputError, match=r"a\.flac claims"):
        audio._check_claims("a.flac", rate, samples)
