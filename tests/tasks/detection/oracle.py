"""Detection scores by plain loops over the definitions."""

import numpy as np
import pandas as pd


def random_tables(seed, truths=60, predictions=300, classes=4, videos=5):
    """Return truth and predictions on a coarse grid, so that overlaps and scores often tie."""
    rng = np.random.default_rng(seed)

    def table(size, videos):
        start = rng.integers(20, size=size)
        return pd.DataFrame(
            {
                "video": [f"v{n}" for n in rng.integers(videos, size=size)],
                "start": start,
                "end": start + rng.integers(1, 12, size),
                "label": [f"c{n}" for n in rng.permutation(size) % classes],
            }
        )

    truth, found = table(truths, videos), table(predictions, videos + 1)
    return truth, found.assign(score=rng.integers(40, size=predictions))


def overlap(a, b):
    shared = max(0, min(a.end, b.end) - max(a.start, b.start)) * (a.video == b.video)
    return shared / ((a.end - a.start) + (b.end - b.start) - shared)


def kind_of(found, truths, threshold):
    most, own = max((overlap(found, true), true.label == found.label) for true in truths)
    if most >= threshold:
        return "double_detection" if own else "wrong_label"
    return "background" if most < 0.1 else "localization" if own else "confusion"


def precisions(hits, size, normal):
    true, false = np.cumsum(hits), np.cumsum(np.logical_not(hits))
    weight = true / size * normal if normal else true
    return weight / (weight + false)


def average_precision(hits, size, normal):
    precision = precisions(hits, size, normal)
    return sum(max(precision[n:]) for n, hit in enumerate(hits) if hit) / size


def diagnose(truth, predictions, threshold, normalized=False, min_precision=0, limit=None):
    """Return each class's AP, each prediction's truth and kind, and each kind's gain."""
    truths, labels = list(truth.itertuples()), sorted(set(truth.label))
    normal = normalized and len(truths) / len(labels)
    ap, matched, kinds, gains = [], {}, {}, {}
    for label in labels:
        free = [true for true in truths if true.label == label]
        size, rows = len(free), predictions[predictions.label == label].itertuples()
        ranked = sorted(rows, key=lambda found: -found.score)[: limit and limit * size]
        for found in ranked:
            best = max(free, key=lambda true: overlap(found, true), default=None)
            if best and overlap(found, best) >= threshold:
                matched[found.Index] = best.Index
                free.remove(best)
        first = precisions([found.Index in matched for found in ranked], size, normal)
        for found, precision in zip(ranked, first, strict=True):
            if precision <= min_precision:
                matched.pop(found.Index, None)
            hit = found.Index in matched
            kinds[found.Index] = "true_positive" if hit else kind_of(found, truths, threshold)
        own = [kinds[found.Index] for found in ranked]
        ap.append(average_precision([kind == "true_positive" for kind in own], size, normal))
        for error in set(own) - {"true_positive"}:
            hits = [kind == "true_positive" for kind in own if kind != error]
            gain = (average_precision(hits, size, normal) - ap[-1]) / len(labels)
            gains[error] = gains.get(error, 0) + gain
    return ap, matched, kinds, gains


def check(result, *, truth, predictions, thresholds, **options):
    for threshold in thresholds:
        ours = result.sel(threshold=threshold)
        ap, matched, kinds, gains = diagnose(truth, predictions, threshold, **options)
        np.testing.assert_allclose(ours.ap, ap, atol=1e-12)
        assert {n: row for n, row in enumerate(ours.matched.values) if row >= 0} == matched
        names = ours.outcome.values
        assert {n: names[kind] for n, kind in enumerate(ours.kind.values) if kind >= 0} == kinds
        np.testing.assert_allclose(ours.gain, [gains.get(x, 0) for x in names[1:]], atol=1e-12)
