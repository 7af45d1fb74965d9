"""Scoring one class: the work of one task."""

from typing import NamedTuple

import numpy as np

from shoal import pipeline
from shoal.tasks._jit import frozen
from shoal.tasks.detection import kernels
from shoal.tasks.detection.kernels import Lookup

ERRORS = ("double_detection", "wrong_label", "localization", "confusion", "background")
OUTCOMES = ("true_positive", *ERRORS)
#: Below this overlap with every truth, a false positive is background.
_NEAR = 0.1


class Intervals(NamedTuple):
    #: Positions in the user's table.
    rows: np.ndarray
    #: Numbers from 1, and 0 for a video with nothing to match.
    videos: np.ndarray
    #: (n, 2) starts and ends.
    spans: np.ndarray

    def take(self, which: np.ndarray) -> "Intervals":
        return Intervals(*(column.take(which, axis=0) for column in self))

    def lookup(self, video_count: int) -> Lookup:
        order = np.lexsort((self.spans[:, 0], self.videos))
        spans, videos = frozen(self.spans[order]), frozen(self.videos[order])
        firsts = np.bincount(videos + 1, minlength=video_count + 2).cumsum()
        return Lookup(spans, order, firsts, kernels.latest_ends(spans, videos))

    def against(self, others: Lookup) -> tuple[np.ndarray, np.ndarray, Lookup]:
        """Return a kernel's first arguments."""
        return frozen(self.spans), frozen(self.videos), Lookup(*map(frozen, others))


class Rules(NamedTuple):
    thresholds: np.ndarray
    thumos: bool
    #: The number of truths to which precision is normalised, or None.
    normal_size: float | None
    min_precision: float
    limit: int | None
    curves: bool
    #: The number of slices in the error profile. With none, errors are not diagnosed.
    slices: int


class Scored(NamedTuple):
    """A class's result. Checkpoints hold these, so the class keeps its place and its fields."""

    #: Arrays of shape (thresholds, ...).
    of_class: dict[str, np.ndarray]
    #: Each match's row of predictions, threshold and row of truth.
    matches: tuple[np.ndarray, np.ndarray, np.ndarray]
    #: The rows of the predictions that were kept, best first.
    rows: np.ndarray
    #: Arrays of shape (thresholds, rows).
    of_rows: dict[str, np.ndarray]


def score_class(
    label: int,
    rows: np.ndarray,
    *,
    predictions: Intervals,
    scores: np.ndarray,
    truth: Intervals,
    truth_labels: np.ndarray,
    all_truth: Lookup | None,
    ambiguous: Lookup | None,
    video_count: int,
    rules: Rules,
) -> Scored:
    """Score a class's `rows` of the predictions. Only a diagnosis needs `all_truth`."""
    is_own = truth_labels == label
    own = truth.take(np.flatnonzero(is_own))
    size = len(own.rows)
    found = predictions.take(rows[_best_first(scores[rows])[: rules.limit and rules.limit * size]])
    holders = _holders(found, own, video_count, rules)
    ranking = _Ranking(holders, len(found.rows), rules)
    if rules.min_precision:
        order = np.argsort(ranking.in_order(holders), axis=1)
        ranks = np.where(ranking.at_hits() > rules.min_precision, ranking.ranks, -1)
        np.put_along_axis(holders, order, ranks, axis=1)
        ranking = _Ranking(holders, len(found.rows), rules)
    threshold, matched = np.nonzero(holders >= 0)
    ranks = holders[threshold, matched]
    hits = np.zeros((len(holders), len(found.rows)), bool)
    hits[threshold, ranks] = True
    ignored = None
    if ambiguous is not None:
        no_label = frozen(np.zeros(len(ambiguous.spans), bool))
        ignored = ~hits & (kernels.nearest(*found.against(ambiguous), no_label)[0] > 0)
    true = ranking.is_hit.sum(axis=1)
    false = len(found.rows) - true - (0 if ignored is None else ignored.sum(axis=1))
    of_class = {
        "ap": ranking.average_precision(ignored),
        "recall": true / size,
        "precision": ranking.precision(true, false),
    }
    of_rows = _curves(hits, ignored, ranking) if rules.curves else {}
    if all_truth is not None:
        overlap, same_label = kernels.nearest(*found.against(all_truth), frozen(is_own))
        of_rows["kind"] = _kinds(hits, overlap, same_label, rules.thresholds)
        of_class.update(_costs(of_rows["kind"], ranking, rules.slices))
    pipeline.count(predictions=len(rows))
    return Scored(of_class, (found.rows[ranks], threshold, own.rows[matched]), found.rows, of_rows)


class _Ranking:
    """The measures of a class's ranked predictions, from the ranks of the few that hit."""

    def __init__(self, holders: np.ndarray, length: int, rules: Rules) -> None:
        self.size, self._length, self._rules = holders.shape[1], length, rules
        #: For each threshold, the hits' ranks, and then `length` for each truth that was missed.
        self.ranks = np.sort(self.in_order(holders), axis=1)
        self.is_hit = self.ranks < length

    def in_order(self, holders: np.ndarray) -> np.ndarray:
        return np.where(holders < 0, self._length, holders)

    def precision(self, true: np.ndarray, false: np.ndarray) -> np.ndarray:
        normal = self._rules.normal_size
        weight = true if normal is None else true / self.size * normal
        return weight / np.where(true > 0, weight + false.clip(0), 1)

    def at_hits(self, removed: np.ndarray | None = None) -> np.ndarray:
        """Return the precision at each hit, without the false positives that `removed` marks."""
        earlier = np.arange(self.size)
        false = self.ranks - earlier
        if removed is not None:
            before = np.pad(removed.cumsum(axis=1), [(0, 0), (1, 0)])
            false -= np.take_along_axis(before, self.ranks, axis=1)
        return self.precision(earlier + 1, false) * self.is_hit

    def average_precision(self, removed: np.ndarray | None = None) -> np.ndarray:
        precision = self.at_hits(removed)
        if not self._rules.thumos:
            # Precision falls between hits, so the largest at any later rank is at a hit.
            precision = np.maximum.accumulate(precision[:, ::-1], axis=1)
        return precision.sum(axis=1) / self.size


def _best_first(scores: np.ndarray) -> np.ndarray:
    """Return a stable order. NumPy's stable sort is slower than two of its SIMD ones."""
    order = np.argsort(-scores)
    ranked = scores[order]
    if (distinct := ranked[1:] != ranked[:-1]).all():
        return order
    offsets = np.append(0, distinct.cumsum()) * len(order)
    return np.sort(offsets + order) - offsets


def _holders(found: Intervals, own: Intervals, video_count: int, rules: Rules) -> np.ndarray:
    """Return the (thresholds, truths) ranks of the predictions that match, or -1."""
    if not rules.thumos:
        inputs = found.against(own.lookup(video_count))
        return kernels.take_in_turn(*inputs, frozen(rules.thresholds), False).T.copy()
    # The truths choose, and only an overlap above the threshold will do.
    above = np.nextafter(rules.thresholds, 2)
    choosers = kernels.take_in_turn(*own.against(found.lookup(video_count)), frozen(above), True)
    holders = np.full((len(above), len(own.rows)), -1)
    chosen, threshold = np.nonzero(choosers >= 0)
    holders[threshold, choosers[chosen, threshold]] = chosen
    return holders


def _curves(
    hits: np.ndarray, ignored: np.ndarray | None, ranking: _Ranking
) -> dict[str, np.ndarray]:
    counted = True if ignored is None else ~ignored
    true, false = hits.cumsum(axis=1), (~hits & counted).cumsum(axis=1)
    return {
        "recall_curve": np.where(counted, true / ranking.size, np.nan),
        "precision_curve": np.where(counted, ranking.precision(true, false), np.nan),
    }


def _kinds(
    hits: np.ndarray, overlap: np.ndarray, own: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    """Return each prediction's place in `OUTCOMES` at each threshold."""
    enough = overlap >= thresholds[:, None]
    tests = [hits, enough & own, enough, (overlap >= _NEAR) & own, overlap >= _NEAR]
    return np.select(tests, list(np.arange(5, dtype=np.int8)), np.int8(5))


def _costs(kinds: np.ndarray, ranking: _Ranking, slices: int) -> dict[str, np.ndarray]:
    width, score = len(OUTCOMES), ranking.average_precision
    cells = np.arange(min(kinds.shape[1], slices * ranking.size)) // ranking.size * width
    profile = [np.bincount(cells + kind[: len(cells)], minlength=slices * width) for kind in kinds]
    without = np.column_stack([score(kinds == error) for error in range(1, width)])
    return {
        "counts": np.array([np.bincount(kind, minlength=width) for kind in kinds]),
        "profile": np.reshape(profile, (len(kinds), slices, width)),
        "gain": without - score()[:, None],
    }
