"""The job of a whole fit: a chain of half-steps, and what the driver does between them."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from shoal import pipeline
from shoal.pipeline import Job
from shoal.tasks._jit import aligned
from shoal.tasks.factors import halfstep
from shoal.tasks.factors._recompute import gram_of
from shoal.tasks.factors.data import checks
from shoal.tasks.factors.data.features import Regression
from shoal.tasks.factors.fit.matrix import Blocks, Matrix
from shoal.tasks.factors.halfstep import Fixed, Problem, Solved
from shoal.tasks.factors.kernels.arrays import padded_width
from shoal.tasks.factors.settings import Settings

#: Every pair in this module has the users' part first. Half-step n, from 0, solves for part n % 2.
KINDS = ("user", "item")


class State(NamedTuple):
    """Where a fit stands between two half-steps."""

    half_steps: int
    #: None stands for zeros.
    factors: tuple[Any, Any]
    #: The loss after each iteration.
    losses: tuple[float, ...] = ()


class Fitted(NamedTuple):
    """The result of `alternate`."""

    factors: tuple[np.ndarray, ...]
    #: What turns a side's features into its prior, or None.
    weights: tuple[np.ndarray | None, ...]
    losses: tuple[float, ...]


class _Side(NamedTuple):
    """What never changes while one side is solved for, again and again."""

    blocks: Blocks
    problem: Problem
    features: Any


def alternate(
    matrix: Matrix,
    start: State,
    settings: Settings,
    features: tuple[Any, Any] = (None, None),
    save: Callable[[State], Job] | None = None,
) -> Job:
    """Return the job of a fit, from checked input. With `save`, no stage is saved."""
    steps = settings.cg_steps if settings.solver == "cg" else None
    sides = []
    for kind, blocks, own, others in zip(
        KINDS, matrix.sides, features, matrix.shape[::-1], strict=True
    ):
        weight = settings.regularization_of(kind)
        problem = checks.describe_problem(matrix.extremes, settings.factors, weight, steps, others)
        sides.append(_Side(blocks, problem, own))
    latest = (start.half_steps - 1) % 2
    # Over the same blocks as when these were solved for, so that a resumed fit has the same bits.
    gram = gram_of(
        start.factors[latest].astype(settings.dtype, copy=False), sides[latest].blocks.ranges
    )
    gram = gram.unsaved() if save else gram
    return gram.then(partial(_begin, sides, start, settings, save)).with_facts(
        users=matrix.shape[0], items=matrix.shape[1], interactions=len(matrix.seen.columns)
    )


def _begin(
    sides: list[_Side], start: State, settings: Settings, save: Any, measured: Solved
) -> Job | Fitted:
    # Made in the run, because it changes as the run goes, and a job may be run again.
    training = _Training(sides, start, settings, save)
    return training.go_on(training.hold_latest(measured.gram))


class _Training:
    """Holds one array of factors for each side, and overwrites each block as its result comes.

    No other block reads those rows meanwhile. New arrays would pile up, since a run keeps the
    shared inputs of its last stages.
    """

    def __init__(self, sides: list[_Side], start: State, settings: Settings, save: Any) -> None:
        self._sides, self._settings, self._save = sides, settings, save
        self._done, self._losses = start.half_steps, start.losses
        width, counts = padded_width(settings.factors), (x.blocks.ranges[-1][1] for x in sides)
        self._padded = [aligned((count, width), settings.dtype) for count in counts]
        self._factors: Any = tuple(array[:, : settings.factors] for array in self._padded)
        for own, given in zip(self._factors, start.factors, strict=True):
            if given is not None:
                own[:] = given
        self._regressions = [
            None if side.features is None else Regression(side.features, settings) for side in sides
        ]
        self._weights: list[np.ndarray | None] = [None, None]
        #: For each side, the part of its squares that its features account for.
        self._explained, self._squares = [0.0, 0.0], [0.0, 0.0]
        self._sums = _PairwiseSum()
        self._regress(0)
        self._regress(1)
        # The last two values of `hold_latest`. Each is fixed in one stage and the start of the
        # next, and is sent to workers once as long as it is the same object.
        first = self._padded[self._done % 2]
        self._held: list[Any] = [Fixed(first, first[:0], first[:0], first.dtype)]

    def go_on(self, _: object) -> Job | Fitted:
        """Return the job of the next iteration, or else the result."""
        settings = self._settings
        if self._done % 2 == 0 and self._is_over():
            pipeline.record_iteration(len(self._losses), len(self._losses))
            factors = tuple(map(np.ascontiguousarray, self._factors))
            return Fitted(factors, tuple(self._weights), self._losses)
        total = None if settings.tolerance else settings.iterations
        pipeline.record_iteration(len(self._losses), total)
        start, fixed = self._held
        for side in range(self._done % 2, 2):
            start, fixed = fixed, self._half_step(side, fixed, start)
        return fixed.then(self.go_on)

    def hold_latest(self, gram: np.ndarray) -> Fixed:
        """Prepare the side that was solved for last, and has this Gram matrix, to be held fixed."""
        coming, latest = self._done % 2, (self._done - 1) % 2
        self._squares[latest] = float(np.trace(gram))
        problem = self._sides[coming].problem
        fixed = halfstep.hold_fixed(self._padded[latest], halfstep.base_of(gram, problem), problem)
        self._held = [self._held[-1], fixed._replace(weights=self._weights[coming])]
        return self._held[-1]

    def _half_step(self, number: int, fixed: Any, start: Any) -> Job:
        side = self._sides[number]
        blocks = side.blocks.map(
            halfstep.solve_and_measure,
            f"factors_solve_{KINDS[number]}s",
            problem=side.problem,
            prior=side.features,
            fixed=fixed,
            start=start if side.problem.steps else None,
        )
        blocks = blocks.unsaved() if self._save else blocks
        return blocks.then_each(partial(self._take, number)).then(self._end_half_step)

    def _take(self, side: int, result: tuple[int, Solved]) -> None:
        number, solved = result
        (self._padded[side][slice(*self._sides[side].blocks.ranges[number])],) = solved.blocks
        self._sums.add(number, solved._replace(blocks=[]))

    def _end_half_step(self, _: object) -> Job | Fixed:
        side, solved = self._done % 2, self._sums.take()
        self._regress(side)
        self._done += 1
        if KINDS[side] == "item":
            # The blocks' loss has every cell and the items' squares.
            for_users, for_items = (each.problem.regularization for each in self._sides)
            users = for_users * (self._squares[0] - self._explained[0])
            self._losses += (max(0.0, solved.loss - for_items * self._explained[1] + users),)
            pipeline.record(loss=self._losses[-1])
        fixed = self.hold_latest(solved.gram)
        if self._save is None:
            return fixed
        return self._save(State(self._done, self._factors, self._losses)).then(lambda _: fixed)

    def _regress(self, side: int) -> None:
        if regression := self._regressions[side]:
            self._weights[side], self._explained[side] = regression.fit(self._factors[side])

    def _is_over(self) -> bool:
        tolerance, losses = self._settings.tolerance, self._losses
        settled = len(losses) > 1 and losses[-2] - losses[-1] <= tolerance * losses[-2]
        return len(losses) >= self._settings.iterations or bool(tolerance and settled)


class _PairwiseSum:
    """Joins blocks, as they come, in the pairs that `Job.reduce` would, and so to the same bits."""

    def __init__(self) -> None:
        #: By height and place.
        self._subtrees: dict[tuple[int, int], Solved] = {}

    def add(self, place: int, value: Solved) -> None:
        height = 0
        while sibling := self._subtrees.pop((height, place ^ 1), None):
            value, height, place = value.join(sibling), height + 1, place >> 1
        self._subtrees[height, place] = value

    def take(self) -> Solved:
        return reduce(Solved.join, [self._subtrees.pop(node) for node in sorted(self._subtrees)])
