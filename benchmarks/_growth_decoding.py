"""Growth of decoding: more utterances, a longer one, and a larger word model."""

from benchmarks.harness import Growth

_UTTERANCES, _WORDS = 1_000, 20_000


def _write_speech(folder, scale, joined):
    import numpy as np

    from shoal.tasks.decoding import demo

    speech = demo.generate(_UTTERANCES // 10, words=2_000)
    arrays, truths = list(speech.emissions.values()), list(speech.truths.values())
    arrays, truths = arrays * 10 * scale, truths * 10 * scale
    size = f"{len(arrays):,} utterances"
    if joined:
        gap = np.where(np.arange(len(demo.LABELS)) == 1, 0, -20).astype(np.float32)
        arrays = [np.vstack([part for array in arrays for part in (array, gap)])]
        truths, size = [" ".join(truths)], f"{len(arrays[0]):,} frames"
    np.savez(folder / "emissions.npz", *arrays)
    (folder / "words.arpa").write_text(speech.arpa)
    (folder / "truths.txt").write_text("\n".join(truths))
    return size


def decode(folder):
    from shoal.tasks import decoding
    from shoal.tasks.decoding.demo import LABELS

    def run():
        job = decoding.ctc(folder / "emissions.npz", LABELS, lm=folder / "words.arpa")
        return [transcript.text for transcript in job.compute()]

    return run


def _check_texts(texts, folder):
    from shoal.tasks.decoding import word_error_rate

    truths = (folder / "truths.txt").read_text().split("\n")
    # Their ends alone, since aligning takes time by the square of the length.
    assert word_error_rate(*([text[-5000:] for text in x] for x in (truths, texts))) < 0.05


def _write_model(folder, scale):
    words = [f"W{number * 7919 % 10**7:X}" for number in range(_WORDS * scale)]
    with (folder / "words.arpa").open("w") as file:
        file.write(f"\\data\\\nngram 1={len(words)}\nngram 2={20 * len(words)}\n\\1-grams:\n")
        file.writelines(f"-4.5\t{word}\t-0.5\n" for word in words)
        file.write("\\2-grams:\n")
        for step in range(20):
            file.writelines(f"-1.5\t{x} {words[n - 97 * step]}\n" for n, x in enumerate(words))
        file.write("\\end\\\n")
    (folder / "count.txt").write_text(str(21 * len(words)))
    return f"{21 * len(words):,} n-grams"


def load(folder):
    from shoal.tasks.decoding import NgramModel

    return lambda: sum(NgramModel.load(folder / "words.arpa").counts)


def _check_count(count, folder):
    assert count == int((folder / "count.txt").read_text())


CASES = [
    Growth("Decode a corpus", lambda *x: _write_speech(*x, False), decode, _check_texts),
    Growth("Decode one recording", lambda *x: _write_speech(*x, True), decode, _check_texts),
    Growth("Read an ARPA file", _write_model, load, _check_count),
]
