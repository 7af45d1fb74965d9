"""CTC beam search with a word model, against pyctcdecode and KenLM."""

import gzip
import json

from benchmarks.harness import CORES, Benchmark, public_data

SETTINGS = {"alpha": 0.5, "beta": 1.5}
BEAM_WIDTH = 100
# The peer's time bounds the size: it needs several seconds for each copy.
COPIES = 2


def prepare(folder):
    import numpy as np

    from shoal.tasks.decoding import demo
    from shoal.tasks.decoding.files import read_truths

    if (data := public_data()) and (speech := data / "speech").is_dir():
        source = f"LibriSpeech, clean and noisy, {COPIES} times over, with a 3-gram"
        vocabulary = json.loads((speech / "vocab.json").read_text())
        labels = sorted(vocabulary, key=vocabulary.get)
        arpa = gzip.decompress((speech / "novels-3gram.arpa.gz").read_bytes())
        arrays, truths = [], []
        for kind in ["clean", "noisy"] * COPIES:
            with np.load(speech / f"emissions-{kind}.npz") as archive:
                arrays += [array.astype(np.float32) for array in archive.values()]
                truths += read_truths(speech / "transcripts.txt", archive.files).values()
    else:
        source = "generated speech, with a 2-gram"
        made = demo.generate(400, words=20_000, misheard=0.15)
        labels, arpa = demo.LABELS, made.arpa.encode()
        arrays, truths = list(made.emissions.values()), list(made.truths.values())
    np.savez(folder / "emissions.npz", *arrays)
    (folder / "words.arpa").write_bytes(arpa)
    (folder / "labels.json").write_text(json.dumps(labels))
    (folder / "truths.json").write_text(json.dumps(truths))
    return (
        f"{len(arrays)} utterances, {sum(map(len, arrays)):,} frames: {source}. "
        f"Beam {BEAM_WIDTH} and the same pruning for both; loading the model is not timed."
    )


def load(folder):
    import numpy as np

    with np.load(folder / "emissions.npz") as archive:
        return list(archive.values()), json.loads((folder / "labels.json").read_text())


def ours(folder):
    from shoal.tasks import decoding

    emissions, labels = load(folder)
    lm = decoding.NgramModel.load(folder / "words.arpa")

    def decode():
        job = decoding.ctc(emissions, labels, beam_width=BEAM_WIDTH, lm=lm, **SETTINGS)
        return [transcript.text for transcript in job.compute()]

    return decode


def theirs(folder):
    import atexit
    import multiprocessing

    from pyctcdecode import build_ctcdecoder

    emissions, labels = load(folder)
    decoder = build_ctcdecoder(labels, str(folder / "words.arpa"), **SETTINGS)
    # Its workers see the model only if they are forked after it has loaded.
    pool = multiprocessing.get_context("fork").Pool(CORES)
    atexit.register(pool.terminate)
    return lambda: decoder.decode_batch(pool, emissions, beam_width=BEAM_WIDTH)


def check(our_texts, their_texts, folder):
    from shoal.tasks.decoding import word_error_rate

    truths = json.loads((folder / "truths.json").read_text())
    our_rate, their_rate = (word_error_rate(truths, texts) for texts in (our_texts, their_texts))
    line = f"Word error rate: {our_rate:.2%} for shoal, {their_rate:.2%} for pyctcdecode."
    assert our_rate <= their_rate + 0.005, line
    return line


BENCHMARKS = [
    Benchmark("Beam decoding", prepare, ours, theirs, peer="pyctcdecode", check=check, repeats=2)
]
