"""Grading pairs on the workers.

Pairs are screened by their sketches, which hold no text. What that leaves unsettled is scored in
turns of a few comparisons, so that a worker maps only their values.
"""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shoal import pipeline
from shoal.tasks.linkage._link import refine, train
from shoal.tasks.linkage._link.labels import Labels
from shoal.tasks.linkage._link.parts.block import Indexed
from shoal.tasks.linkage._link.parts.encode import merged, pick, together
from shoal.tasks.linkage.blocking.pairs import Unit
from shoal.tasks.linkage.comparisons.definitions import Comparison, steps_of
from shoal.tasks.linkage.comparisons.prefilter import Screener
from shoal.tasks.linkage.encoding.tables import Size
from shoal.tasks.linkage.model import em
from shoal.tasks.linkage.model.fellegi_sunter import Odds
from shoal.tasks.linkage.scoring import Scored, Sieve

# The distinct values whose text a worker maps at once, unless one comparison alone has more.
_VALUES_AT_ONCE = 4_000_000


def in_turns(comparisons: Sequence[Comparison], values: Mapping[int, int]) -> list[tuple[int, ...]]:
    """Group the numbers of the comparisons that score text, those with the fewest values first."""
    turns: list[tuple[int, ...]] = []
    # The others are equal or not, which screening settles.
    scoring = [number for number, each in enumerate(comparisons) if steps_of(each)]
    for number in sorted(scoring, key=values.__getitem__):
        fits = turns and sum(values[x] for x in (*turns[-1], number)) <= _VALUES_AT_ONCE
        turns.append((*turns.pop(), number) if fits else (number,))
    return turns


class Grading:
    """The stages that grade the candidates of one `Indexed`."""

    def __init__(
        self,
        encoded: pipeline.Job,
        indexed: pipeline.Job,
        units: list[Unit],
        turns: list[tuple[int, ...]],
    ) -> None:
        self._indexed, self._units = indexed, units
        self._screener = together(pick(encoded, "sketches"), _screener, name="linkage_screener")
        self._fields = [pick(encoded, "fields", numbers) for numbers in turns]

    def learn(self, labels: Labels, training: em.TrainingSetup, seed: int) -> pipeline.Job:
        """Return a job of the `Fitted` that `train.learn` would give."""
        shared = {"indexed": self._indexed, "screener": self._screener, "stride": training.stride}
        strides = train.strides_of(self._units, training.stride)
        sampled = pipeline.map(_screen_sample, strides, shared=shared, name="linkage_count")
        patterns = self._settled(sampled).map(_patterns).reduce(train.merge)

        size = Size(training.sizes)
        draws, count = train.draws_for(size)
        given = [*[None] * draws, labels.rows]
        shared = {"screener": self._screener, "size": size, "count": count}
        others = pipeline.map(
            _screen_others, given, shared=shared, seed=seed, name="linkage_sample"
        )

        def fit(patterns: em.Patterns, grades: list[np.ndarray]) -> refine.Fitted:
            at_random = np.sum([*map(em.tally, grades[:draws])], axis=0)
            reviewed = [em.tally(grades[draws][:, labels.match == x]) for x in (False, True)]
            tallies = np.stack([at_random, *reviewed])
            return refine.prepare(patterns, tallies, grades[draws], labels, training)

        return patterns.then(fit, self._settled(others).map(_grades))

    def match(self, odds: Odds | pipeline.Job, floor: float, with_grades: bool) -> pipeline.Job:
        """Return a job of what `find_pairs` would give for each unit."""
        limit = {"odds": odds, "floor": floor}
        shared = {"indexed": self._indexed, "screener": self._screener, **limit}
        hopeful = pipeline.map(_screen_unit, self._units, shared=shared, name="linkage_match")
        shared = {**limit, "with_grades": with_grades}
        return self._settled(hopeful).map(Scored.reaching, shared=shared)

    def grade(self, left: np.ndarray, right: np.ndarray) -> pipeline.Job:
        """Return a job of one item, which is what `Grader.grade` would give."""
        shared = {"screener": self._screener}
        screened = pipeline.map(_screen, [(left, right)], shared=shared, name="linkage_explain")
        return self._settled(screened).map(_grades)

    def _settled(self, pairs: pipeline.Job) -> pipeline.Job:
        name = pairs.name
        for turn, fields in enumerate(self._fields):
            # A stage waits for its shared inputs, and so for the end of the turn before.
            counts = pairs.map(_count, name=f"{name} {turn} waits").unsaved()
            shared = {"fields": fields, "ended": counts.reduce(operator.add) if turn else 0}
            pairs = pairs.map(_settle, shared=shared, name=f"{name} {turn}" if turn else name)
        return pairs


def _screener(picked: list[Any]) -> Screener:
    return Screener.of([own for _, own in sorted(merged(picked).items())])


def _screened(screener: list[Screener], left: np.ndarray, right: np.ndarray) -> Scored:
    return Scored.unweighed(left, right, screener[0].screen(left, right))


def _screen(rows: tuple[np.ndarray, np.ndarray], *, screener: list[Screener]) -> Scored:
    return _screened(screener, *rows)


def _screen_sample(
    units: list[Unit], *, indexed: list[Indexed], screener: list[Screener], stride: int
) -> Scored:
    return _screened(screener, *train.sampled_pairs(units, indexed[0].source, stride))


def _screen_others(
    given: Any, *, screener: list[Screener], size: Size, count: int, rng: Any
) -> Scored:
    return _screened(screener, *(given or train.random_pairs(size.rows, count, rng)))


def _screen_unit(
    unit: Unit,
    *,
    indexed: list[Indexed],
    screener: list[Screener],
    odds: Odds | Sieve,
    floor: float,
) -> Scored:
    left, right = indexed[0].source.rows(unit)
    pipeline.count(pairs=len(left))
    return _screened(screener, left, right).reaching(odds, floor)


def _settle(pairs: Scored, *, fields: list[Any], ended: int) -> Scored:
    grades = np.array(pairs.grades)
    for number, own in merged(fields).items():
        own.settle(grades[number], pairs.left, pairs.right)
    return pairs._replace(grades=grades, weights=np.zeros(0))


def _count(pairs: Scored) -> int:
    return len(pairs.left)


def _patterns(pairs: Scored) -> em.Patterns:
    return train.patterns_of(pairs.grades)


def _grades(pairs: Scored) -> np.ndarray:
    return pairs.grades
