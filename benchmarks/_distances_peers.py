"""The peers' side of `distances`. Each runs in its own environment, on all the cores."""

import math
import timeit
from itertools import chain, repeat

import numpy as np

from benchmarks.harness import CORES


def load(folder):
    """Return the sequences, and how many of the first are measured against all the others."""
    with np.load(folder / "sequences.npz") as saved:
        return np.split(saved["frames"], saved["bounds"]), int(saved["rows"])


def torchdtw(folder):
    """Batches of like length, whose frame distances are one matrix product, as in fastabx."""
    import torch
    from torchdtw import dtw_batch

    torch.set_num_threads(CORES)
    sequences, rows = load(folder)

    def batches(own, size):
        order = np.argsort([len(each) for each in own], kind="stable")
        for begin in range(0, len(own), size):
            members = order[begin : begin + size]
            frames = [torch.from_numpy(own[n]) for n in members]
            padded = torch.nn.utils.rnn.pad_sequence(frames, batch_first=True)
            sizes = torch.tensor([len(each) for each in frames])
            yield members, torch.nn.functional.normalize(padded, dim=2), sizes

    @torch.inference_mode()
    def run(size, lefts):
        matrix = np.empty((len(lefts), len(sequences) - rows))
        others = list(batches(sequences[rows:], size))
        for own, a, a_sizes in batches(lefts, size):
            for partners, x, x_sizes in others:
                cost = (a.flatten(0, 1) @ x.flatten(0, 1).T).clamp_(-1, 1).acos_().div_(math.pi)
                cost = cost.view(*a.shape[:2], *x.shape[:2]).transpose(1, 2)
                found = dtw_batch(cost, a_sizes, x_sizes, symmetric=False)
                matrix[np.ix_(own, partners)] = found.numpy()
        return matrix.ravel()

    # It gets the batch size that suits this machine and these frames, found by untimed trials.
    sizes = [32, 64, 128] if sequences[0].shape[1] > 100 else [6, 8, 12, 16, 24]
    sample = sorted(sequences[:rows], key=len)[rows // 2 :][: 2 * max(sizes)]
    run(sizes[0], sample[: sizes[0]])
    best = min(sizes, key=lambda size: timeit.timeit(lambda: run(size, sample), number=1))
    return lambda: run(best, sequences[:rows])


def dtaidistance(folder):
    from dtaidistance import dtw_ndim

    sequences, rows = load(folder)
    series = [each.astype(np.float64) for each in sequences]  # Its C code takes no other type.
    block = (0, rows), (rows, len(series))
    options = {"block": block, "compact": True, "parallel": True, "inner_dist": "euclidean"}
    return lambda: np.array(dtw_ndim.distance_matrix_fast(series, **options))


def fastabx_error(folder, items):
    import torch
    from fastabx import Dataset, Score, Task

    torch.set_num_threads(CORES)
    options = {"feature_maker": lambda path: torch.from_numpy(np.load(path)), "extension": ".npy"}
    dataset = Dataset.from_item(items, folder / "features", 100, progress=False, **options)
    score = Score(Task(dataset, on="#digit", by=["speaker"]), "angular", progress=False)
    return score.collapse(levels=["speaker"])


def fastabx(folder):
    # The first call is untimed and only warms up, so a part of the task will do for it.
    lines = (folder / "digits.item").read_text().splitlines(keepends=True)
    (folder / "few.item").write_text("".join(lines[:31]))
    tasks = chain([folder / "few.item"], repeat(folder / "digits.item"))
    return lambda: fastabx_error(folder, next(tasks))
