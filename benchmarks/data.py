"""Data in and out, beside Dask's to_zarr, a NumPy slicing loop and PyTorch's DataLoader.

The peers are in shoal's own environment, so both sides use the same Zarr, NumPy and Pillow. Each
side runs in a process of its own: `python -m benchmarks.data FUNCTION FOLDER WHERE`.
"""

import importlib.util
import itertools
import os
import pickle
import shutil
import statistics
import sys
import tempfile
import time
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from benchmarks.harness import CORES

SCALE = float(os.environ.get("SHOAL_BENCH_SCALE", 1))
SIDE, CHUNK_ROWS = 256, 32
STORED = int(SCALE * 2e9 / (SIDE * SIDE * 3))
PAIRS, CROP, BATCH, EPOCHS = 256, 224, 32, 2
REPETITIONS = max(1, int(SCALE * 6))
TOKENS, WINDOWS, LENGTH, STEPS = int(SCALE * 2e8), 64, 1024, 2000


def photograph(rng, side):
    """Smooth shapes and a little noise, which compress about as photographs do."""
    from PIL import Image

    coarse = Image.fromarray(rng.integers(240, size=(12, 12, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((side, side), Image.Resampling.BILINEAR))
    return smooth + rng.integers(8, size=smooth.shape, dtype=np.uint8)


def write_images(folder, side):
    from PIL import Image

    rng = np.random.default_rng(0)
    for number in range(PAIRS):
        image = photograph(rng, side)
        Image.fromarray(image).save(folder / f"{number:03}.jpg", quality=90)
        Image.fromarray(image[..., 0] // 48).save(folder / f"{number:03}.png", compress_level=1)


def timed(contender, folder, where="processes", memory=None):
    """Return a contender's seconds, its answer, and the most that `memory` saw."""
    from benchmarks.harness.measure import watch

    peak = watch(
        [sys.executable, "-m", "benchmarks.data", contender.__name__, folder, where], memory
    )
    return *pickle.loads((folder / "outcome.pickle").read_bytes()), peak


def show(title, about, rows, closing):
    """Print seconds for each contender, against the quickest of those that are not ours."""
    best = min(seconds for label, seconds in rows.items() if not label.startswith("shoal"))
    print(f"\n## {title}\n\n{about}\n\n| | seconds | speed against the best peer |\n|---|---|---|")
    for label, seconds in rows.items():
        print(f"| {label} | {seconds:.3f} | {best / seconds:.2f}x |")
    print(f"\n{closing}", flush=True)


# A transform. Each contender returns a call, which takes the number of images to store.


def decoded(path):
    from PIL import Image

    with Image.open(path) as image:
        return np.asarray(image)


def jpegs(folder, count):
    return [str(folder / f"{number % PAIRS:03}.jpg") for number in range(count)]


def store_ours(folder):
    import shoal

    @shoal.transform({"image": shoal.Tensor((SIDE, SIDE, 3), "uint8", chunks=CHUNK_ROWS)})
    def load(path):
        return {"image": decoded(path)}

    return lambda url, count: load(jpegs(folder, count)).store(url).compute()


def store_theirs(folder):
    import dask.array

    def block(paths):
        return np.stack([decoded(path) for path in paths])

    def store(url, count):
        paths = dask.array.from_array(np.array(jpegs(folder, count)), CHUNK_ROWS)
        shape = {"chunks": (*paths.chunks, SIDE, SIDE, 3), "new_axis": (1, 2, 3)}
        images = paths.map_blocks(block, meta=np.empty((0, 0, 0, 0), np.uint8), **shape)
        images.to_zarr(url, "image", compute=False).compute(num_workers=CORES)

    return store


def time_a_store(store, folder):
    import zarr

    store(str(folder / "warm.zarr"), 2 * CORES * CHUNK_ROWS)
    start = time.perf_counter()
    store(str(folder / "images.zarr"), STORED)
    seconds = time.perf_counter() - start
    stored = zarr.open_array(folder / "images.zarr" / "image", mode="r")
    for row in [*range(0, STORED, 499), STORED - 1]:
        assert np.array_equal(stored[row], decoded(jpegs(folder, row + 1)[-1]))
    answer = stored.shape, stored.chunks, stored.compressors, stored.nchunks_initialized
    for name in ("warm.zarr", "images.zarr"):
        shutil.rmtree(folder / name)
    return seconds, repr(answer)


def largest_worker(pid):
    """Return the resident size of the largest process under the driver."""
    import psutil

    time.sleep(0.25)  # A worker's size is steady, and looking more often would slow it.
    with suppress(psutil.Error):
        workers = psutil.Process(pid).children(recursive=True)
        return max((worker.memory_info().rss for worker in workers), default=0)
    return 0


def transform():
    with tempfile.TemporaryDirectory() as name:
        write_images(folder := Path(name), SIDE)
        runs = {
            "dask.array.to_zarr": timed(store_theirs, folder, "", largest_worker),
            "shoal": timed(store_ours, folder, "processes", largest_worker),
            'shoal on "local"': timed(store_ours, folder, "local", largest_worker),
        }
    assert len({answer for _, answer, _ in runs.values()}) == 1
    _, ours, on_local = (peak for *_, peak in runs.values())
    show(
        "A transform to Zarr",
        f"{STORED:,} JPEG images decoded to {STORED * SIDE * SIDE * 3 / 1e9:.1f} GB, in chunks of "
        f"{CHUNK_ROWS}, with Zarr's default compression. Dask runs on its default threads.",
        {label: seconds for label, (seconds, _, _) in runs.items()},
        "The stores have the same chunks and codec, and sampled rows equal their files. The "
        f'largest worker held {ours / 1e6:.0f} MB, and {on_local / 1e6:.0f} MB on "local".',
    )


# Token windows.


def sliced(tokens, rng):
    while True:
        starts = rng.integers(len(tokens) - LENGTH, size=WINDOWS).tolist()
        inputs = np.stack([tokens[s : s + LENGTH] for s in starts], dtype=np.int32)
        yield inputs, np.stack([tokens[s + 1 : s + LENGTH + 1] for s in starts], dtype=np.int32)


def token_windows():
    from shoal.data import Tokens, write_tokens

    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "tokens.bin")
        write_tokens(itertools.repeat(np.arange(1 << 16), TOKENS >> 16), path)
        mapped, rng = np.memmap(path, "<u2", "r"), np.random.default_rng(0)
        streams = {
            "NumPy loop over a memmap": sliced(mapped, rng),
            "NumPy loop over a plain view of it": sliced(np.asarray(mapped), rng),
            "shoal": Tokens(path).windows(WINDOWS, LENGTH),
        }
        times = {label: [] for label in streams}
        for _, (label, stream) in itertools.product(range(6), streams.items()):
            start = time.perf_counter()
            for _ in range(STEPS):
                inputs, targets = next(stream)
            times[label].append(time.perf_counter() - start)
            assert inputs.shape == (WINDOWS, LENGTH) and inputs.dtype == targets.dtype == np.int32
            assert np.array_equal(targets, (inputs[:, :1] + 1 + np.arange(LENGTH)) % (1 << 16))
    show(
        "Token batches",
        f"{STEPS:,} batches of {WINDOWS} windows of {LENGTH:,} tokens with targets, from a file of "
        f"{2 * TOKENS / 1e6:.0f} MB, on one core.",
        {label: statistics.median(seconds[1:]) for label, seconds in times.items()},
        "Every checked window is a run of the file, and its targets are the next tokens.",
    )


# Image batches. Both sides read the same items with the same function, in the same order.


def training_set(folder):
    from shoal.data import image_pairs

    pairs = image_pairs(folder / "*.jpg", folder / "*.png", crop=CROP, flip=True)
    return pairs.subset(train=True, repetitions=REPETITIONS)


def checksum(batches):
    total = 0
    for batch in batches:
        for name in ("image", "label"):
            total = zlib.crc32(np.asarray(batch[name])[:, ::16, ::16].tobytes(), total)
    return total


def batches_ours(folder):
    from shoal.data import load_ahead

    subset = training_set(folder)
    return lambda: checksum(data for _, data in load_ahead(subset, BATCH, epochs=EPOCHS))


class Epochs:
    """A subset indexed by (epoch, position), so that the loader can keep its workers."""

    def __init__(self, subset):
        self._subset, self._epoch = subset, None

    def __getitem__(self, place):
        if place[0] != self._epoch:
            self._subset.set_epoch(place[0])
            self._epoch = place[0]
        return self._subset[place[1]]


def batches_theirs(folder):
    import torch

    torch.set_num_threads(1)
    subset, places = training_set(folder), []
    loader = torch.utils.data.DataLoader(
        Epochs(subset), BATCH, sampler=places, num_workers=CORES, persistent_workers=True
    )

    def epochs():
        for epoch in range(EPOCHS):
            places[:] = [(epoch, position) for position in range(len(subset))]
            yield from loader

    return lambda: checksum(epochs())


def time_batches(call, folder):
    def once():
        start = time.perf_counter()
        answer = call()
        return time.perf_counter() - start, answer

    return sorted([once() for _ in range(4)][1:])[1]


def image_batches():
    if not importlib.util.find_spec("torch"):
        print("\n## Image batches\n\nSkipped: the peer needs `pip install torch`.")
        return
    with tempfile.TemporaryDirectory() as name:
        write_images(folder := Path(name), 320)
        runs = {
            "torch DataLoader": timed(batches_theirs, folder, ""),
            "shoal": timed(batches_ours, folder),
            'shoal on "local"': timed(batches_ours, folder, "local"),
        }
    assert len({answer for _, answer, _ in runs.values()}) == 1
    show(
        "Image batches",
        f"{EPOCHS} epochs of {PAIRS * REPETITIONS:,} JPEG images of 320 by 320 with PNG labels, "
        f"cropped to {CROP} and flipped, in batches of {BATCH}, on {CORES} workers that are kept.",
        {label: seconds for label, (seconds, _, _) in runs.items()},
        "The batches have the same checksum.",
    )


BENCHMARKS = [transform, token_windows, image_batches]


def main(contender, folder, where):
    module = importlib.import_module("benchmarks.data")  # By name, so that workers can import it.
    with ExitStack() as stack:
        if where:
            import shoal

            stack.enter_context(shoal.connect(where, workers=CORES, quiet=True))
        measure = time_a_store if contender.startswith("store") else time_batches
        outcome = measure(getattr(module, contender)(Path(folder)), Path(folder))
    Path(folder, "outcome.pickle").write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
