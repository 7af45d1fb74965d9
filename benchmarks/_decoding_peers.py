"""The peers of `benchmarks.decoding`, each on all cores, at its fastest settings of equal accuracy.

None releases the GIL for long, so each gets a pool that is forked once the input and the model are
in memory. Only positions and texts cross between its processes.
"""

import atexit
import json
import math
import multiprocessing

from benchmarks.harness import CORES

BEAM_WIDTH, ALPHA, BETA = 100, 0.5, 1.5
BLANK = 0
_inherited = {}


def load(folder):
    import numpy as np

    with np.load(folder / "emissions.npz") as archive:
        return list(archive.values()), json.loads((folder / "labels.json").read_text())


def _pool():
    pool = multiprocessing.get_context("fork").Pool(CORES)
    atexit.register(pool.terminate)
    return pool


def _decode_inherited(position):
    return _inherited["decode"](_inherited["emissions"][position])


def _on_all_cores(decode, emissions):
    _inherited.update(decode=decode, emissions=emissions)
    pool, chunk = _pool(), max(1, len(emissions) // (32 * CORES))
    return lambda: pool.map(_decode_inherited, range(len(emissions)), chunk)


def _text(spelt):
    for tag in ("<pad>", "<s>", "</s>", "<unk>"):
        spelt = spelt.replace(tag, "")
    return " ".join(spelt.replace("|", " ").split())


def pyctcdecode(folder):
    from pyctcdecode import build_ctcdecoder

    emissions, labels = load(folder)
    decoder = build_ctcdecoder(labels, str(folder / "words.arpa"), alpha=ALPHA, beta=BETA)
    return _on_all_cores(lambda frames: decoder.decode(frames, beam_width=BEAM_WIDTH), emissions)


def flashlight(folder):
    from flashlight.lib.text import decoder as fl
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    emissions, labels = load(folder)
    separator, arpa = labels.index("|"), folder / "words.arpa"
    unigrams = arpa.read_text().partition("\\1-grams:")[2].partition("\\2-grams:")[0]
    words = [line.split()[1] for line in unigrams.strip().splitlines()]
    dictionary = Dictionary(words)
    lm, trie = KenLM(str(arpa), dictionary), fl.Trie(len(labels), separator)
    start = lm.start(False)
    for number, word in enumerate(words):
        if set(word) <= set(labels):
            spelling = [*map(labels.index, word), separator]
            trie.insert(spelling, number, lm.score(start, number)[1])
    trie.smear(fl.SmearingMode.MAX)
    options = fl.LexiconDecoderOptions(
        beam_size=BEAM_WIDTH,
        beam_size_token=5,
        beam_threshold=8,
        lm_weight=ALPHA * math.log(10),  # It weighs log10 probabilities.
        word_score=0,
        unk_score=-math.inf,
        sil_score=0,
        log_add=True,
        criterion_type=fl.CriterionType.CTC,
    )
    search = fl.LexiconDecoder(options, trie, lm, separator, BLANK, words.index("<unk>"), [], False)

    def decode(frames):
        found = _best_of(search, frames).words
        return " ".join(words[number] for number in found if number >= 0)

    _inherited["kept alive"] = dictionary, lm, trie
    return _on_all_cores(decode, emissions)


def flashlight_without_model(folder):
    from itertools import groupby

    from flashlight.lib.text import decoder as fl

    emissions, labels = load(folder)
    options = fl.LexiconFreeDecoderOptions(
        beam_size=BEAM_WIDTH,
        beam_size_token=2,
        beam_threshold=3,
        lm_weight=0,
        sil_score=0,
        log_add=True,
        criterion_type=fl.CriterionType.CTC,
    )
    search = fl.LexiconFreeDecoder(options, fl.ZeroLM(), labels.index("|"), BLANK, [])

    def decode(frames):
        return _text("".join(labels[n] for n, _ in groupby(_best_of(search, frames).tokens)))

    return _on_all_cores(decode, emissions)


def _best_of(search, frames):
    """Run flashlight, and fetch one hypothesis: its `decode` would copy out the whole beam."""
    search.decode_begin()
    search.decode_step(frames.ctypes.data, *frames.shape)
    search.decode_end()
    return search.get_best_hypothesis(0)


def fast_ctc_decode(folder):
    import numpy as np
    from fast_ctc_decode import beam_search

    emissions, labels = load(folder)
    alphabet = [label if len(label) == 1 else "#" for label in labels]

    def decode(frames):
        spelt, _ = beam_search(frames, alphabet, BEAM_WIDTH, math.exp(-5))
        return _text(spelt.replace("#", ""))

    return _on_all_cores(decode, [np.exp(frames) for frames in emissions])  # It takes only these.


def kenlm(folder):
    import kenlm

    config = kenlm.Config()
    config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
    sentences = json.loads((folder / "truths.json").read_text())[:10]

    def load_and_score():
        lm = kenlm.Model(str(folder / "words.arpa"), config)
        return [lm.score(sentence) for sentence in sentences]

    return load_and_score
