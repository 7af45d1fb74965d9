import gzip
import json
import shutil
import subprocess

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein
from scipy.stats import mannwhitneyu

from shoal.tasks import decoding
from tests.tasks.decoding.token_models import as_pieces, estimate, in_tokens, sample_sentences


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


@pytest.fixture(scope="module")
def sentences(speech):
    return sample_sentences(speech / "novels-3gram.arpa.gz", 10_000)


def test_sentence_scores_equal_kenlm(lm, expected, truths):
    reference = expected["lm"]
    assert list(lm.counts) == reference["ngrams"]
    for sentence, log10p in reference["sentences_log10"].items():
        assert lm.score(sentence) == pytest.approx(log10p, abs=1e-4)
    total = sum(map(lm.score, truths.values()))
    assert total == pytest.approx(reference["transcripts_log10"], abs=0.01)
    assert lm.perplexity(truths) == pytest.approx(reference["transcripts_perplexity"], abs=0.05)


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


@pytest.fixture
def decode(speech, lm):
    def run(kind, scheduler="sync", lm=lm, **options):
        job = decoding.ctc(
            speech / f"emissions-{kind}.npz", speech / "vocab.json", lm=lm, **options
        )
        return job.compute(scheduler=scheduler)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["clean", "noisy"])
def test_word_error_rates_are_within_half_a_point_of_the_peers(
    kind, decode, expected, truths, lm, cluster
):
    for peer, options in [
        ("pyctcdecode_lm", {"scheduler": cluster}),
        ("pyctcdecode_lm_full_history", {"n_best": None}),
        ("flashlight_lm_threshold_10", {"lexicon": lm}),
    ]:
        rate = 100 * decoding.word_error_rate(truths, decode(kind, **options))
        assert rate <= expected["decoders"][peer][kind]["wer"] + 0.5, peer


def test_hotwords_recover_the_names_that_the_model_lacks(decode, truths, lm):
    names = {word for text in truths.values() for word in text.split() if word not in lm}
    plain, boosted = decode("clean"), decode("clean", hotwords=names)

    def heard(found):
        return sum(len(names & {*each.text.split()} & {*truths[each.id].split()}) for each in found)

    assert heard(boosted) >= 2 * heard(plain) > 0
    assert decoding.word_error_rate(truths, boosted) < decoding.word_error_rate(truths, plain)


def test_words_are_in_order_and_wrong_ones_are_less_confident(decode, truths):
    right, wrong = [], []
    for found in decode("noisy", word_times=True):
        assert [word.text for word in found.words] == found.text.split()
        times = np.array([(word.start, word.end) for word in found.words]).ravel()
        assert (np.diff(times) > 0).all()
        edits = Levenshtein.editops(truths[found.id].split(), found.text.split())
        errors = {edit.dest_pos for edit in edits if edit.tag != "delete"}
        for position, word in enumerate(found.words):
            (wrong if position in errors else right).append(word.confidence)
    assert mannwhitneyu(right, wrong).statistic / (len(right) * len(wrong)) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["character", "piece", "nemo"])
def test_a_model_of_characters_or_pieces_mends_errors(unit, speech, truths, sentences, model):
    vocabulary = json.loads((speech / "vocab.json").read_text())
    letters = sorted(vocabulary, key=vocabulary.get)
    lm = model(estimate(in_tokens(unit, sentences, letters), 5))
    for kind in ("clean", "noisy"):
        emissions = dict(np.load(speech / f"emissions-{kind}.npz"))
        given = (emissions, letters) if unit == "character" else as_pieces(emissions, letters)
        found = [decoding.ctc(*given, lm=x).compute(scheduler="sync") for x in (None, lm)]
        without, helped = (decoding.word_error_rate(truths, each) for each in found)
        print(f"{unit}, {kind}: {without:.2%} without the model, {helped:.2%} with it")
        assert helped < 0.97 * without


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("build_binary"), reason="needs KenLM's build_binary")
@pytest.mark.parametrize("structure", ["probing", "trie", "-a 22 trie", "-q 16 -a 64 trie"])
def test_a_kenlm_binary_gives_the_texts_of_its_arpa_file(structure, speech, decode, tmp_path):
    arpa, binary = tmp_path / "words.arpa", tmp_path / "words.bin"
    arpa.write_bytes(gzip.decompress((speech / "novels-3gram.arpa.gz").read_bytes()))
    subprocess.run(
        ["build_binary", *structure.split(), arpa, binary], check=True, capture_output=True
    )
    for kind in ("clean", "noisy"):
        assert [x.text for x in decode(kind, lm=binary)] == [x.text for x in decode(kind)]


def test_the_corpus_has_its_transcripts(speech, truths):
    corpus = decoding.read_corpus(speech / "LibriSpeech", "test-other")
    assert len(corpus) == 10
    assert corpus.truths == {sample.path.stem: truths[sample.id] for sample in corpus}
