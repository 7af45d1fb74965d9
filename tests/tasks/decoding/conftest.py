import pytest

from shoal.tasks import decoding
from tests.tasks.decoding.oracles import arpa_text


@pytest.fixture
def texts():
    """Decode in this process, and return the texts."""

    def decode(*arguments, **settings):
        return [
            each.text for each in decoding.ctc(*arguments, **settings).compute(scheduler="sync")
        ]

    return decode


@pytest.fixture
def model(tmp_path):
    """Load a model from {words: (log10p, backoff)}, or from a string of equally likely words."""

    def load(ngrams):
        if isinstance(ngrams, str):
            ngrams = {(word,): (-1, 0) for word in ["<s>", "</s>", "<unk>", *ngrams.split()]}
        (tmp_path / "model.arpa").write_text(arpa_text(ngrams), encoding="utf-8")
        return decoding.NgramModel.load(tmp_path / "model.arpa")

    return load
