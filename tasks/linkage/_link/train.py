"""The stages that gather what EM learns from: candidates, random pairs and reviewed pairs."""

import operator
from functools import partial
from typing import Any

import numpy as np

from shoal import pipeline
from shoal.tasks.linkage._compare import is_compiled
from shoal.tasks.linkage._link import refine
from shoal.tasks.linkage._link.labels import Labels
from shoal.tasks.linkage.blocking.pairs import Candidates, PairIndex, Unit
from shoal.tasks.linkage.comparisons.encoded import Grader
from shoal.tasks.linkage.encoding.tables import Size
from shoal.tasks.linkage.model import em

# EM sees all candidates up to twice this many, and beyond that a sample of one in at most sixteen.
_ENOUGH_CANDIDATES, _WIDEST_STRIDE = 300_000, 16
_RANDOM_UNIT = 1 << 16
_MOST_RANDOM_UNITS = 16
_RANDOM_ROWS = 1 << 13


def stride_for(pairs: int) -> int:
    """Return how many candidates each one in EM's sample stands for."""
    return min(max(pairs // _ENOUGH_CANDIDATES, 1), _WIDEST_STRIDE)


def learn(
    candidates: Candidates, grader: Grader, labels: Labels, training: em.TrainingSetup, seed: int
) -> pipeline.Job:
    """Return a job of the `Fitted`."""
    stage = partial(pipeline.map, releases_gil=is_compiled(training.settings.comparisons))
    patterns = stage(
        count_candidates,
        strides_of(candidates.units, training.stride),
        shared={"source": candidates.source, "grader": grader, "stride": training.stride},
        name="linkage_count",
    )
    draws, size = draws_for(Size(training.sizes))
    tallies = stage(
        tally_other_pairs,
        range(draws),
        shared={"grader": grader, "sizes": training.sizes, "size": size, "labels": labels},
        seed=seed,
        name="linkage_sample",
    )
    fit = partial(refine.prepare, labels=labels, training=training)
    if not len(labels.match):
        fit = partial(fit, labelled=np.zeros((len(grader.fields), 0), np.uint8))
        return patterns.reduce(merge).then(fit, tallies.reduce(operator.add))
    labelled = stage(_grade, [labels.rows], shared={"grader": grader}, name="linkage_labelled")
    return patterns.reduce(merge).then(fit, tallies.reduce(operator.add), labelled.then(np.hstack))


def strides_of(units: list[Unit], stride: int) -> list[list[Unit]]:
    """Group the units, so that the sample of each group is as large as a unit."""
    return [units[at : at + stride] for at in range(0, len(units), stride)]


def draws_for(size: Size) -> tuple[int, int]:
    """Return how many draws of random pairs to make, and the pairs in each."""
    draws = min(max(size.records // 16_000, 3), _MOST_RANDOM_UNITS)
    return draws, min(_RANDOM_UNIT, 4 * size.all_pairs)


def count_candidates(
    units: list[Unit], *, source: PairIndex, grader: Grader, stride: int
) -> em.Patterns:
    """Count the patterns of a sample of some units' pairs."""
    return patterns_of(grader.grade(*sampled_pairs(units, source, stride)))


def sampled_pairs(units: list[Unit], source: PairIndex, stride: int) -> tuple[np.ndarray, ...]:
    """Return the left and the right rows of one pair in `stride`."""
    sides = zip(*(source.rows(unit, stride) for unit in units), strict=True)
    return tuple(map(np.concatenate, sides))


def patterns_of(grades: np.ndarray) -> em.Patterns:
    """Count the distinct columns of settled grades."""
    return em.Patterns(grades, np.ones(grades.shape[1], np.int64)).merged()


def merge(first: em.Patterns, second: em.Patterns) -> em.Patterns:
    """Add two sets of counts."""
    both = (np.concatenate(parts, axis=-1) for parts in zip(first, second, strict=True))
    return em.Patterns(*both).merged()


def tally_other_pairs(
    unit: int, *, grader: Grader, sizes: Any, size: int, labels: Labels, rng: Any
) -> np.ndarray:
    """Tally random pairs, and in the first unit the reviewed non-matches and matches too."""
    chosen = [(labels.match == match) & (unit == 0) for match in (False, True)]
    groups = [random_pairs(sizes, size, rng), *([side[x] for side in labels.rows] for x in chosen)]
    return np.stack([em.tally(grader.grade(*group)) for group in groups])


def random_pairs(sizes: tuple[int, ...], count: int, rng: Any) -> tuple[np.ndarray, np.ndarray]:
    """Draw pairs from a pool of rows that fits the cache."""
    pools = [rng.integers(max(rows, 1), size=_RANDOM_ROWS, dtype=np.uint32) for rows in sizes]
    left, right = rng.choice(pools[0], count), rng.choice(pools[-1], count)
    if len(sizes) == 2:
        return left, right
    return np.maximum(left, right)[left != right], np.minimum(left, right)[left != right]


def _grade(rows: tuple[np.ndarray, np.ndarray], *, grader: Grader) -> np.ndarray:
    return grader.grade(*rows)
