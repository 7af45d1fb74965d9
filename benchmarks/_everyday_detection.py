"""Average precision, against a pandas loop with a joblib task for each class."""

import numpy as np
import pandas as pd

from benchmarks.harness import CORES, Benchmark

VIDEOS, CLASSES, TRUTHS, PREDICTIONS = 2_500, 100, 25_000, 250_000
THRESHOLDS = np.linspace(0.5, 0.95, 10)


def prepare(folder):
    rng = np.random.default_rng(0)
    video, start = rng.integers(VIDEOS, size=TRUTHS), rng.uniform(0, 300, TRUTHS)
    label = (video + rng.integers(2, size=TRUTHS)) % CLASSES
    length = rng.lognormal(1.5, 0.7, TRUTHS)
    # Each prediction is a blurred truth. Some have another label, and worse ones score lower.
    source, blur = rng.integers(TRUTHS, size=PREDICTIONS), rng.normal(0, 0.4, (2, PREDICTIONS))
    begins = start[source] + blur[0] * length[source]
    wrong = rng.random(PREDICTIONS) < 0.3
    tables = {
        "truth": {"video": video, "start": start, "end": start + length, "label": label},
        "predictions": {
            "video": video[source],
            "start": begins,
            "end": begins + length[source] * np.exp(blur[1]),
            "label": np.where(wrong, rng.integers(CLASSES, size=PREDICTIONS), label[source]),
            "score": rng.random(PREDICTIONS) - np.abs(blur).sum(axis=0),
        },
    }
    for name, columns in tables.items():
        frame = pd.DataFrame(columns)
        frame["video"] = frame.video.map("video_{:05}".format)
        frame["label"] = frame.label.map("class_{:03}".format)
        frame.to_csv(folder / f"{name}.csv", index=False)
    return (
        f"{PREDICTIONS:,} generated predictions, {TRUTHS:,} truths, {CLASSES} classes and 10 "
        "thresholds. The loop uses itertuples, and NumPy for a prediction's overlaps."
    )


def load(folder):
    return pd.read_csv(folder / "truth.csv"), pd.read_csv(folder / "predictions.csv")


def ours(folder):
    from shoal.tasks import detection

    truth, predictions = load(folder)
    return lambda: detection.evaluate(truth, predictions, THRESHOLDS).compute().ap.values


def class_ap(truth, predictions):
    spans = truth[["start", "end"]].to_numpy()
    videos = {
        video: (rows, *spans[rows].T) for video, rows in truth.groupby("video").indices.items()
    }
    hits = np.zeros((len(THRESHOLDS), len(predictions)), bool)
    taken = set()
    ranked = predictions.sort_values("score", ascending=False, kind="stable")
    for rank, found in enumerate(ranked.itertuples()):
        if found.video not in videos:
            continue
        rows, starts, ends = videos[found.video]
        shared = (np.minimum(ends, found.end) - np.maximum(starts, found.start)).clip(0)
        overlaps = shared / ((ends - starts) + (found.end - found.start) - shared)
        order = np.argsort(-overlaps)
        for t, threshold in enumerate(THRESHOLDS):
            for n in order:
                if overlaps[n] < threshold:
                    break
                if (t, rows[n]) not in taken:
                    taken.add((t, rows[n]))
                    hits[t, rank] = True
                    break
    precision = hits.cumsum(axis=1) / np.arange(1, len(ranked) + 1)
    precision = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    return (precision * hits).sum(axis=1) / len(truth)


def theirs(folder):
    from joblib import Parallel, delayed

    truth, predictions = load(folder)

    def call():
        found = predictions.groupby("label")
        tasks = (delayed(class_ap)(own, found.get_group(x)) for x, own in truth.groupby("label"))
        return np.array(Parallel(n_jobs=CORES)(tasks))

    return call


def check(ours, theirs, folder):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-12)
    return f"Every class's AP agrees to 1e-12. The average mAP is {ours.mean():.4f}."


BENCHMARKS = [
    Benchmark("Detection: AP by class and threshold", prepare, ours, theirs, "pandas-joblib", check)
]
