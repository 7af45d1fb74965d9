"""DTW pairs beside torchdtw and dtaidistance, and a whole ABX task beside fastabx.

No list holds a pair together with its mirror image, which shoal would get for almost nothing.
"""

import shutil

import numpy as np

from benchmarks import _distances_peers as peers
from benchmarks.harness import Benchmark, public_data


def write_digits(folder):
    """Write `digits.item` and `features/`: the spoken digits, or a stand-in of the same sizes."""
    (folder / "features").mkdir()
    if (data := public_data()) and (data / "abx" / "digits").is_dir():
        shutil.copy(data / "abx" / "digits" / "digits.item", folder)
        with np.load(data / "abx" / "digits" / "mfcc.npz") as speakers:
            for name, frames in speakers.items():
                np.save(folder / "features" / name, frames)
        return "spoken digits"
    rng, lines = np.random.default_rng(0), ["#file onset offset #digit speaker"]
    for speaker in range(6):
        lengths = np.clip(rng.lognormal(3.68, 0.35, 200), 12, 226).astype(int)
        digits, ends = np.arange(200) % 10, lengths.cumsum()
        frames = rng.normal(size=(ends[-1], 13)) + np.eye(13)[np.repeat(digits, lengths)] / 2
        np.save(folder / "features" / f"s{speaker}", frames.astype(np.float32))
        for digit, begin, end in zip(digits, ends - lengths, ends, strict=True):
            lines.append(f"s{speaker} {begin / 100} {end / 100} d{digit} s{speaker}")
    (folder / "digits.item").write_text("\n".join(lines))
    return "generated stand-ins for spoken digits"


def write_pairs(folder, rows, change):
    from shoal.tasks import distances

    kind, rng = write_digits(folder), np.random.default_rng(0)
    digits = distances.Features(folder / "features", rate=100).cut(folder / "digits.item")
    sequences = change([digits[n] for n in rng.permutation(len(digits))], rng)
    lengths = [len(each) for each in sequences]
    frames, bounds = np.concatenate(sequences), np.cumsum(lengths)[:-1]
    np.savez(folder / "sequences.npz", frames=frames, bounds=bounds, rows=rows)
    return (
        f"{rows * (len(lengths) - rows):,} pairs, from {kind}: {min(lengths)} to {max(lengths)} "
        f"frames of {frames.shape[1]} dimensions."
    )


def prepare_digits(folder):
    return write_pairs(folder, 600, lambda digits, rng: digits)


def prepare_fewer_digits(folder):
    return write_pairs(folder, 240, lambda digits, rng: digits)


def prepare_phones(folder):
    def cut_and_widen(digits, rng):
        widening = rng.normal(size=(13, 768)).astype(np.float32)
        halves = [half for digit in digits[:850] for half in (digit, digit[::-1])]
        return [half[: rng.integers(5, 18)] @ widening for half in halves]

    return write_pairs(folder, 850, cut_and_widen)


def prepare_task(folder):
    return f"1,200 {write_digits(folder)}, on digit and by speaker, from the files to the error."


def measure(folder, **options):
    from shoal.tasks import distances

    sequences, rows = peers.load(folder)
    pairs = np.mgrid[:rows, rows : len(sequences)].reshape(2, -1).T.copy()
    return lambda: distances.dtw(sequences, pairs, **options).compute()


def angular(folder):
    return measure(folder)


def euclidean(folder):
    return measure(folder, metric="euclidean", normalize=False)


def task(folder):
    from shoal.tasks import distances

    def run():
        files = folder / "digits.item", folder / "features"
        score = distances.abx(*files, rate=100, on="digit", by="speaker").compute()
        return score.average(["speaker"])

    return run


def same_distances(ours, theirs, folder):
    differences = np.abs(ours - theirs) / theirs
    # In 32 bits a near-tie may go either way, and the path then has another length.
    apart = np.count_nonzero(differences > 1e-4)
    assert apart <= len(ours) / 1000 and np.median(differences) < 1e-6
    return f"The distances agree to 1 part in 10,000, but for {apart} near-ties between paths."


def same_error(ours, theirs, folder):
    assert abs(ours - theirs) < 1e-5
    return f"The error is {ours:.6%}, and the peer's {theirs:.6%}."


BENCHMARKS = [
    Benchmark(
        "Angular DTW of digits (target: 6x)",
        *(prepare_digits, angular, peers.torchdtw, "torchdtw", same_distances),
    ),
    Benchmark(
        "Euclidean DTW of digits (target: 8x)",
        *(prepare_fewer_digits, euclidean, peers.dtaidistance, "dtaidistance", same_distances),
        repeats=1,
    ),
    Benchmark(
        "Angular DTW of phone-sized cuts (target: 1.2x)",
        *(prepare_phones, angular, peers.torchdtw, "torchdtw", same_distances),
    ),
    Benchmark(
        "A whole ABX task (target: 20x, in a quarter of the memory)",
        *(prepare_task, task, peers.fastabx, "fastabx", same_error),
        repeats=1,
    ),
]
