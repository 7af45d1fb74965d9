import json

import pytest

import shoal
from shoal.tasks import decoding


@pytest.fixture(scope="module")
def speech(data):
    return data / "speech"


@pytest.fixture(scope="module")
def expected(speech):
    return json.loads((speech / "expected.json").read_text())


@pytest.fixture(scope="module")
def truths(speech):
    return dict(
        line.split(" ", 1) for line in (speech / "transcripts.txt").read_text().splitlines()
    )


@pytest.fixture(scope="module")
def lm(speech):
    return decoding.NgramModel.load(speech / "novels-3gram.arpa.gz")


def test_sentence_scores_equal_kenlm(lm, expected, truths):
    reference = expected["lm"]
    assert list(lm.counts) == reference["ngrams"]
    for sentence, log10p in reference["sentences_log10"].items():
        assert lm.score(sentence) == pytest.approx(log10p, abs=1e-4)
    total = sum(map(lm.score, truths.values()))
    assert total == pytest.approx(reference["transcripts_log10"], abs=0.01)


@pytest.mark.parametrize("kind", ["clean", "noisy"])
@pytest.mark.parametrize(
    ("peer", "beam_width", "slack"), [("greedy", 1, 0), ("pyctcdecode_no_lm", 100, 3)]
)
def test_errors_without_a_model(kind, peer, beam_width, slack, speech, expected, truths):
    job = decoding.ctc(
        speech / f"emissions-{kind}.npz", speech / "vocab.json", beam_width=beam_width
    )
    rate = decoding.word_error_rate(truths, job.compute(scheduler="sync"))
    errors = round(rate * expected["reference_words"])
    assert abs(errors - expected["decoders"][peer][kind]["errors"]) <= slack


def test_word_error_rate_with_the_model_on_a_cluster(speech, truths, lm):
    with shoal.connect("local", workers=2):
        for kind, most in [("clean", 0.079), ("noisy", 0.223)]:
            job = decoding.ctc(speech / f"emissions-{kind}.npz", speech / "vocab.json", lm=lm)
            assert decoding.word_error_rate(truths, job.compute()) <= most
