"""F1 on public data: beside a TF-IDF baseline, and with reviewed pairs beside a random forest."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from benchmarks._linkage_sets import SETS, SETTINGS, configured, load
from benchmarks._linkage_variants import VARIANTS, variant
from benchmarks.harness import public_data

REVIEWED = 200
_ROWS_AT_ONCE = 1000


def baseline(task):
    """The cosine of letter triples over all columns: mutual best, or in one table 0.7 and above."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = [table.astype("string").fillna("").agg(" ".join, axis=1) for table in task.tables]
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), dtype=np.float32)
    vectors = vectorizer.fit_transform(pd.concat(texts))
    ours, theirs = vectors[: len(texts[0])], vectors[-len(texts[-1]) :].T.tocsr()
    starts = range(0, ours.shape[0], _ROWS_AT_ONCE)
    blocks = ((ours[at : at + _ROWS_AT_ONCE] @ theirs).toarray() for at in starts)
    if len(texts) == 1:
        found = [
            np.argwhere(x >= 0.7) + np.array([at, 0]) for at, x in zip(starts, blocks, strict=True)
        ]
        pairs = pd.DataFrame(np.concatenate(found), columns=["left", "right"])
        return pairs.query("left < right")
    cosines = np.vstack(list(blocks))
    pairs = pd.DataFrame({"left": range(len(cosines)), "right": cosines.argmax(axis=1)})
    return pairs[cosines.argmax(axis=0)[pairs["right"]] == pairs["left"]]


def forest(task, found, labels):
    """Return the better F1 of a forest on these labels, and one that chooses as many itself.

    The second starts with 20 matches and 20 other pairs, and asks four times about its 40 most
    doubtful ones. Each takes the better of its pairs and their clusters.
    """
    from sklearn.ensemble import RandomForestClassifier

    from shoal.tasks import linkage

    comparisons = [replace(each, missing_value=-1) for each in found.settings.comparisons]
    job = linkage.compare(list(found.settings.blocking), *task.tables, comparisons=comparisons)
    scores = job.compute(scheduler="sync", progress=False)
    index = scores.index.swaplevel() if len(task.tables) == 1 else scores.index
    pairs, scores = index.to_frame(False, ["left", "right"]), scores.to_numpy(np.float32)
    truth, rng = task.is_true(pairs), np.random.default_rng(0)

    def chances(asked):
        trees = RandomForestClassifier(random_state=0, n_jobs=-1).fit(scores[asked], truth[asked])
        predicted = trees.predict_proba(scores)[:, -1]
        predicted[asked] = truth[asked]
        return predicted

    def f1(asked):
        matches = pairs.assign(probability=chances(asked)).query("probability >= 0.5")
        if len(task.tables) == 2:
            return task.f1(matches)
        clusters = linkage.cluster(matches, task.tables[0].index)
        together = linkage.evaluate(clusters, pd.Series(task.entities[0])).loc["clusters", "f1"]
        return max(task.f1(matches), together)

    asked = np.concatenate([rng.choice(np.flatnonzero(truth == x), 20, False) for x in (0, 1)])
    while len(asked) < REVIEWED:
        asked = np.append(asked, np.argsort(np.abs(chances(asked) - 0.5), kind="stable")[:40])
    given = index.get_indexer(pd.MultiIndex.from_frame(labels[["left", "right"]]))
    return max(f1(given), f1(asked))


def reviewed(task, found):
    """Return the pairs of a review, marked as the truth has them."""
    labels = found.review(*task.tables, count=REVIEWED)
    return labels.assign(match=task.is_true(labels))


def _table(title, header, rows):
    print(f"\n## {title}\n\n| | {' | '.join(header)} |\n{'|---' * (len(header) + 1)}|")
    for name, figures in rows:
        cells = ("" if np.isnan(figure) else f"{figure:.3f}" for figure in figures)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def public_sets() -> None:
    """Print the F1 of each data set."""

    def row(name):
        task = load(public_data(), name)
        found = task.linked()
        labels = reviewed(task, found)
        given = task.f1(configured(task, name)) if name in SETTINGS else np.nan
        unsupervised = task.f1(baseline(task)), task.f1(found), task.surest(found), given
        return name, [
            *unsupervised,
            task.f1(task.linked(labels=labels)),
            forest(task, found, labels),
        ]

    if public_data():
        header = "baseline", "no option", "true at 0.99", "configured", "reviewed", "forest"
        _table("Public data", header, map(row, SETS))


def other_shapes() -> None:
    """Print the F1 of each variant."""

    def row(name):
        task = variant(partial(load, public_data()), name)
        found = task.linked()
        return name, [task.f1(baseline(task)), task.f1(found), task.surest(found)]

    if public_data():
        _table("Other shapes", ["baseline", "no option", "true at 0.99"], map(row, VARIANTS))


BENCHMARKS = [public_sets, other_shapes]
