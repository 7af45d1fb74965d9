"""CTC beam search against pyctcdecode, flashlight and fast-ctc-decode; loading against KenLM."""

import gzip
import json
import os
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

from benchmarks import _decoding_peers as peers
from benchmarks.harness import Benchmark, public_data

# Twelve copies of the clean and the noisy set are the size of a LibriSpeech test split.
COPIES = int(os.environ.get("SHOAL_BENCH_COPIES", 12))
FRAMES_AN_HOUR = 3600 * 50


@cache
def speech():
    """Return a description, labels, an ARPA file's content, emissions and their true texts."""
    import numpy as np

    from shoal.tasks.decoding import demo
    from shoal.tasks.decoding.io.transcripts import read_truths

    if not (data := public_data()) or not (folder := data / "speech").is_dir():
        made = demo.generate(200, words=20_000, misheard=0.15)
        arrays, truths = list(made.emissions.values()), list(made.truths.values())
        return "generated speech", demo.LABELS, made.arpa.encode(), arrays, truths
    vocabulary = json.loads((folder / "vocab.json").read_text())
    arpa = gzip.decompress((folder / "novels-3gram.arpa.gz").read_bytes())
    arrays, truths = [], []
    for kind in ["clean", "noisy"]:
        with np.load(folder / f"emissions-{kind}.npz") as archive:
            arrays += [array.astype(np.float32) for array in archive.values()]
            truths += read_truths(folder / "transcripts.txt", archive.files).values()
    labels = sorted(vocabulary, key=vocabulary.get)
    return "LibriSpeech, clean and noisy", labels, arpa, arrays, truths


def write(folder, arrays, truths):
    import numpy as np

    from shoal.tasks.decoding import NgramModel

    _, labels, arpa, _, _ = speech()
    np.savez(folder / "emissions.npz", *arrays)
    (folder / "words.arpa").write_bytes(arpa)
    (folder / "labels.json").write_text(json.dumps(labels))
    (folder / "truths.json").write_text(json.dumps(truths))
    lm = NgramModel.load(folder / "words.arpa")
    lm.save(folder / "words.lm")
    return lm


def prepare(copies, remark, folder):
    source, _, _, arrays, truths = speech()
    write(folder, arrays * copies, truths * copies)
    return (
        f"{len(arrays) * copies:,} utterances, {sum(map(len, arrays)) * copies:,} frames: "
        f"{source}, {copies} times over. Beam {peers.BEAM_WIDTH}. {remark}"
    )


def _decoder(folder, **options):
    from shoal.tasks import decoding

    emissions, labels = peers.load(folder)

    def decode():
        job = decoding.ctc(emissions, labels, beam_width=peers.BEAM_WIDTH, **options)
        return [transcript.text for transcript in job.compute()]

    return decode


def with_model(folder, **options):
    from shoal.tasks.decoding import NgramModel

    lm = NgramModel.load(folder / "words.lm")
    return _decoder(folder, lm=lm, alpha=peers.ALPHA, beta=peers.BETA, **options)


def with_model_tuned(folder):
    return with_model(folder, beam_threshold=8)


def without_model(folder):
    return _decoder(folder)


def without_model_tuned(folder):
    return _decoder(folder, beam_threshold=3)


def _loader(path):
    from shoal.tasks.decoding import NgramModel

    sentences = json.loads(path.with_name("truths.json").read_text())[:10]
    return lambda: list(map(NgramModel.load(path).score, sentences))


def load_arpa(folder):
    return _loader(folder / "words.arpa")


def load_saved(folder):
    return _loader(folder / "words.lm")


def error_rate(texts, folder):
    from shoal.tasks.decoding import word_error_rate

    return word_error_rate(json.loads((folder / "truths.json").read_text()), texts)


def check_texts(our_texts, their_texts, folder):
    our_rate, their_rate = error_rate(our_texts, folder), error_rate(their_texts, folder)
    line = f"Word error rate: {our_rate:.2%} for shoal, {their_rate:.2%} for the peer."
    assert our_rate <= their_rate + 0.005, line
    return line


def loading():
    """Time loading the model and scoring ten sentences. No scheduler takes part."""
    from benchmarks.harness.measure import measure, peer_python

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lm = write(folder, [], speech()[-1])
        theirs = measure(peers.kenlm, peer_python("pyctcdecode"), folder, 5)
        rows = {
            "KenLM, from ARPA": theirs,
            "shoal, from ARPA": measure(load_arpa, sys.executable, folder, 5),
            "shoal, saved": measure(load_saved, sys.executable, folder, 5),
        }
    print(f"\n## Loading a {lm.order}-gram of {sum(lm.counts):,} entries\n")
    print("| | seconds | time as a share of KenLM's | peak MB |\n|---|---|---|---|")
    for label, row in rows.items():
        assert max(abs(a - b) for a, b in zip(row.answer, theirs.answer, strict=True)) < 1e-3
        share = row.seconds / theirs.seconds
        print(f"| {label} | {row.seconds:.3f} | {share:.3f} | {row.peak_bytes / 1e6:.0f} |")
    print("\nTen sentences' log10 scores agree with KenLM's within 0.001.", flush=True)


def with_word_times(folder):
    return with_model(folder, word_times=True)


def long_utterance():
    """Time one utterance of growing length, made by joining the set's utterances end to end."""
    import numpy as np

    from benchmarks.harness.measure import measure

    _, labels, _, arrays, truths = speech()
    pause = np.where(np.array(labels) == "|", 0, -30).astype(np.float32)[None]
    whole = np.concatenate([part for frames in arrays for part in (frames, pause)])
    print("\n## One long utterance, with the model and word times\n")
    print(
        "| minutes | seconds | seconds an hour | peak MB | word error rate |\n" + "|---" * 5 + "|"
    )
    an_hour = -(-FRAMES_AN_HOUR // len(whole))
    for copies in (1, an_hour, 3 * an_hour):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write(folder, [np.tile(whole, (copies, 1))], [" ".join(truths * copies)])
            found = measure(with_word_times, sys.executable, folder, 3)
            rate, hours = error_rate(found.answer, folder), copies * len(whole) / FRAMES_AN_HOUR
        assert rate < 0.2, rate
        print(
            f"| {60 * hours:.0f} | {found.seconds:.3f} | {found.seconds / hours:.3f} "
            f"| {found.peak_bytes / 1e6:.0f} | {rate:.2%} |",
            flush=True,
        )


def _search(title, remark, ours, theirs, peer, copies=COPIES, repeats=3):
    return Benchmark(
        title, partial(prepare, copies, remark), ours, theirs, peer, check_texts, repeats
    )


BENCHMARKS = [
    _search(
        "Beam decoding with a word model, against pyctcdecode",
        "Both at their defaults, which prune alike. Loading the model is not timed.",
        with_model,
        peers.pyctcdecode,
        "pyctcdecode",
        copies=max(1, COPIES // 4),  # The peer needs seconds for each copy.
        repeats=1,
    ),
    _search(
        "Beam decoding with a word model, against tuned flashlight",
        "Both at threshold 8, flashlight with its top 5 labels. Loading the model is not timed.",
        with_model_tuned,
        peers.flashlight,
        "flashlight",
        copies=max(1, COPIES // 2),
    ),
    _search(
        "Beam decoding without a model, against tuned flashlight",
        "Both at threshold 3, flashlight with its top 2 labels.",
        without_model_tuned,
        peers.flashlight_without_model,
        "flashlight",
    ),
    _search(
        "Beam decoding without a model, against fast-ctc-decode",
        "Both skip labels under exp(-5); shoal is at its defaults.",
        without_model,
        peers.fast_ctc_decode,
        "fast-ctc-decode",
    ),
    loading,
    long_utterance,
]
