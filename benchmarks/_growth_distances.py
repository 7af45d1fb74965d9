"""Growth of listed DTW pairs, and of an ABX task that gains speakers."""

import numpy as np
import pandas as pd

from benchmarks.harness import Growth

_ITEMS_PER_SPEAKER, _FRAMES, _PHONES = 200, 10, 10


def _speakers(folder, scale):
    rng, names = np.random.default_rng(0), [f"s{n}" for n in range(30 * scale)]
    places = np.arange(_ITEMS_PER_SPEAKER)
    centres = 3 * np.eye(13)[places.repeat(_FRAMES) % _PHONES]
    frames = {name: np.float32(centres + rng.normal(size=centres.shape)) for name in names}
    np.savez(folder / "features.npz", **frames)
    own = pd.DataFrame({"onset": places, "offset": places + 1, "phone": places % _PHONES})
    items = pd.concat([own.assign(file=name, speaker=name) for name in names])
    items.to_csv(folder / "items.csv", index=False)
    return f"{len(items):,} items"


def listed_pairs(folder):
    from shoal.tasks import distances

    def run():
        cut = distances.Features(folder / "features.npz", rate=_FRAMES).cut(folder / "items.csv")
        pairs = np.random.default_rng(0).integers(len(cut), size=(50 * len(cut), 2))
        found, alike = distances.dtw(cut, pairs).compute(), np.equal(*(pairs % _PHONES).T)
        return found[alike].mean(), found[~alike].mean()

    return run


def across_speakers(folder):
    from shoal.tasks import distances

    files = folder / "items.csv", folder / "features.npz"
    task = {"on": "phone", "across": "speaker", "max_size": 10, "max_x_across": 5}
    return lambda: distances.abx(*files, rate=_FRAMES, **task).compute().error


def _check_means(means, folder):
    assert means[0] < means[1]


def _check_error(error, folder):
    assert error < 0.05


CASES = [
    Growth("DTW of 50 random pairs an item", _speakers, listed_pairs, _check_means),
    Growth("ABX across speakers, subsampled", _speakers, across_speakers, _check_error),
]
