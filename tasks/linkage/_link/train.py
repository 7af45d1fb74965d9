"""The stages that gather what EM learns from: candidates, random pairs and reviewed pairs."""

import operator
from functools import partial
from typing import Any

import numpy as np

from shoal import pipeline
from shoal.tasks.linkage._compare import is_compiled
from shoal.tasks.linkage._link.labels import Labels
from shoal.tasks.linkage.blocking.pairs import Candidates, PairIndex, Unit
from shoal.tasks.linkage.comparisons.encoded import Grader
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
    """Return a job of the `Model`."""
    stage = partial(pipeline.map, releases_gil=is_compiled(training.settings.comparisons))
    units, stride = candidates.units, training.stride
    patterns = stage(
        count_candidates,
        [units[at : at + stride] for at in range(0, len(units), stride)],
        shared={"source": candidates.source, "grader": grader, "stride": stride},
        name="linkage_count",
    )
    draws = min(max(sum(training.sizes) // 16_000, 3), _MOST_RANDOM_UNITS)
    size = min(_RANDOM_UNIT, 4 * training.all_pairs)
    tallies = stage(
        tally_other_pairs,
        range(draws),
        shared={"grader": grader, "sizes": training.sizes, "size": size, "labels": labels},
        seed=seed,
        name="linkage_sample",
    )
    return patterns.reduce(merge).then(
        partial(_fit, training=training), tallies.reduce(operator.add)
    )


def count_candidates(
    units: list[Unit], *, source: PairIndex, grader: Grader, stride: int
) -> em.Patterns:
    """Count the patterns of a sample of some units' pairs."""
    sides = zip(*(source.rows(unit, stride) for unit in units), strict=True)
    grades = grader.grade(*map(np.concatenate, sides))
    return em.Patterns(grades, np.ones(grades.shape[1], np.int64)).merged()


def merge(first: em.Patterns, second: em.Patterns) -> em.Patterns:
    """Add two sets of counts."""
    both = (np.concatenate(parts, axis=-1) for parts in zip(first, second, strict=True))
    return em.Patterns(*both).merged()


def tally_other_pairs(
    unit: int, *, grader: Grader, sizes: Any, size: int, labels: Labels, rng: Any
) -> np.ndarray:
    """Tally random pairs, and in the first unit the reviewed non-matches and matches too."""
    # Pairs are drawn from a pool of rows that fits the cache.
    pools = [rng.integers(max(rows, 1), size=_RANDOM_ROWS, dtype=np.uint32) for rows in sizes]
    left, right = rng.choice(pools[0], size), rng.choice(pools[-1], size)
    if len(sizes) == 1:
        left, right = np.maximum(left, right)[left != right], np.minimum(left, right)[left != right]
    groups = [(left, right)]
    for chosen in (~labels.match & (unit == 0), labels.match & (unit == 0)):
        groups.append(
            (labels.left[chosen].astype(np.uint32), labels.right[chosen].astype(np.uint32))
        )
    return np.stack([em.tally(grader.grade(*group)) for group in groups])


def _fit(patterns: em.Patterns, tallies: np.ndarray, *, training: em.TrainingSetup) -> Any:
    return em.fit(patterns, tallies[0], tallies[1:], training)
