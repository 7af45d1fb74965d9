import pickle
import struct

import numpy as np
import pytest

from shoal import InputError
from shoal.tasks import decoding
from shoal.tasks.decoding import NgramModel, demo
from shoal.tasks.decoding.lm import saved
from tests.tasks.decoding.oracles import random_ngrams

SENTENCES = ["", "a ab été", "x a a ab"]


@pytest.fixture
def lm(model):
    return model(random_ngrams(np.random.default_rng(0), ["a", "ab", "été"], 3))


@pytest.fixture
def path(lm, tmp_path):
    lm.save(tmp_path / "words.lm")
    return tmp_path / "words.lm"


@pytest.mark.parametrize("mmap", [True, False])
def test_a_saved_model_is_the_same_model(lm, path, mmap):
    loaded = NgramModel.load(path, mmap=mmap)
    content = path.read_bytes()
    loaded.save(path)  # Over the file that it may be mapping.
    assert path.read_bytes() == content
    for twin in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert (twin.counts, twin._words()) == (lm.counts, ["a", "ab", "été"])
        assert list(map(twin.score, SENTENCES)) == list(map(lm.score, SENTENCES))


def test_workers_map_the_file_and_are_not_sent_it(tmp_path, isolating):
    made = demo.generate(8, words=2000)
    (tmp_path / "words.arpa").write_text(made.arpa)
    parsed = NgramModel.load(tmp_path / "words.arpa")
    parsed.save(tmp_path / "words.lm")
    mapped = NgramModel.load(tmp_path / "words.lm")
    assert 1000 * len(pickle.dumps(mapped)) < len(pickle.dumps(parsed))
    found = decoding.ctc(made.emissions, demo.LABELS, lm=mapped).compute(timeout=200)
    assert found == decoding.ctc(made.emissions, demo.LABELS, lm=parsed).compute(scheduler="sync")


def test_a_worker_notices_a_file_that_is_gone_or_changed(path, model):
    sent = pickle.dumps(NgramModel.load(path))
    whole = pickle.dumps(NgramModel.load(path, mmap=False))
    model("other words").save(path)
    with pytest.raises(InputError, match="has changed"):
        pickle.loads(sent)
    path.unlink()
    with pytest.raises(InputError, match=r"cannot find.*mmap=False"):
        pickle.loads(sent)
    assert "été" in pickle.loads(whole)


def test_a_later_version_is_named(path):
    content = bytearray(path.read_bytes())
    struct.pack_into("<q", content, 8, 2)
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        NgramModel.load(path)


def test_any_damage_is_refused(path):
    content = path.read_bytes()
    for position in range(0, len(content), 7):
        flipped = bytearray(content)
        flipped[position] ^= 0x10
        for damaged in (flipped, content[:position]):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match=r"words\.lm"):
                NgramModel.load(path)


@pytest.mark.parametrize(
    ("table", "field", "value"),
    [
        ("lexicon", "target", 10**6),
        ("ngrams", "target", -2),
        ("ngrams", "target", 0),  # No slot is free, so a probe would never end.
        ("ngrams", "log10p", np.nan),
        ("contexts", "shorter", 1),  # Backing off would go round in a circle.
    ],
)
def test_unsafe_tables_are_refused_even_with_a_right_checksum(table, field, value, lm, path):
    changed = getattr(lm._tables, table).copy()
    changed[field] = value
    saved.write(path, lm._tables._replace(**{table: changed}), lm.counts, lm._vocabulary)
    with pytest.raises(InputError, match="damaged"):
        NgramModel.load(path)
