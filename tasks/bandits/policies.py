"""The work of one task: from a batch of queries to each arm's evidence, its score and a choice."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtri, softmax

from shoal import pipeline
from shoal.tasks._jit import frozen
from shoal.tasks.bandits import kernels, random_kernels
from shoal.tasks.bandits.neighbours import Neighbourhood

LINEAR = ("lingreedy", "linucb", "lints")
POLICIES = ("greedy", "ucb1", "thompson", "softmax", *LINEAR)


class Policy(NamedTuple):
    name: str
    alpha: float
    epsilon: float
    tau: float
    regularization: float
    #: Each arm's probability for a query without neighbours.
    fallback: np.ndarray


class Log(NamedTuple):
    contexts: np.ndarray
    #: Positions in the list of arms.
    arms: np.ndarray
    rewards: np.ndarray


class Overall(NamedTuple):
    """What `summarise` gave for each arm, stacked: the evidence is from the whole log."""

    first: np.ndarray
    second: np.ndarray

    def evidence(self, queries: np.ndarray, policy: Policy) -> tuple[Any, ...]:
        """Return (queries, arms) means and widths, or sums and counts; and who has no evidence."""
        lonely = np.zeros(len(queries), bool)
        if policy.name not in LINEAR:
            return *(np.tile(values, (len(queries), 1)) for values in self), lonely
        # An arm at a time, so that arms with equal histories tie exactly.
        means = np.column_stack([queries @ beta for beta in self.first])
        if policy.name == "lingreedy":
            return means, None, lonely
        widths = [np.linalg.norm(queries @ root, axis=1) for root in self.second]
        return means, np.column_stack(widths), lonely


class Nearby(NamedTuple):
    """The evidence for a query is from its neighbours in the log."""

    log: Log
    neighbourhood: Neighbourhood

    def evidence(self, queries: np.ndarray, policy: Policy) -> tuple[Any, ...]:
        log, shape = self.log, (len(queries), len(policy.fallback))
        askers, rows = self.neighbourhood.of(queries, log.contexts)
        cells = askers * shape[1] + log.arms[rows]
        counts = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
        lonely = ~counts.any(axis=1)
        if policy.name not in LINEAR:
            return np.bincount(cells, log.rewards[rows], counts.size).reshape(shape), counts, lonely
        order = np.argsort(cells.astype(np.min_scalar_type(counts.size)), kind="stable")
        starts = np.append(0, counts.cumsum())
        means, widths = np.empty(shape), np.empty(shape)
        given = map(frozen, (queries, starts, rows[order], log.contexts, log.rewards))
        kernels.ridge(*given, policy.regularization, means, widths)
        return means, widths, lonely


def summarise(contexts: np.ndarray, rewards: np.ndarray, *, policy: Policy) -> tuple[Any, Any]:
    """Return an arm's beta and a root of M^-1, or its sum and count."""
    if policy.name not in LINEAR:
        return rewards.sum(), len(rewards)
    size = contexts.shape[1]
    # By QR, since X'X loses the regularization beside features as large as timestamps.
    penalty = np.sqrt(policy.regularization) * np.eye(size, size + 1)
    rows = np.vstack([np.column_stack([contexts, rewards]), penalty])
    triangle = np.asarray(np.linalg.qr(rows, mode="r"))
    root = solve_triangular(triangle[:size, :size], np.eye(size))
    return root @ triangle[:size, size], root


def decide(
    first_row: int, queries: np.ndarray, *, model: Overall | Nearby, policy: Policy, key: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the position of each query's arm, and the (queries, arms) scores."""
    states = random_kernels.streams(np.uint64(key), first_row, len(queries))
    explore, pick, draw = random_kernels.uniforms(states, 3).T
    first, second, lonely = model.evidence(queries, policy)
    scores = _scores(policy, first, second, states)
    chosen = _drawn(scores, draw) if policy.name == "softmax" else scores.argmax(axis=1)
    chosen = np.where(explore < policy.epsilon, (pick * scores.shape[1]).astype(np.int64), chosen)
    chosen[lonely], scores[lonely] = _drawn(policy.fallback[None], pick[lonely]), np.nan
    pipeline.count(queries=len(queries))
    return chosen, scores


def _scores(policy: Policy, first: Any, second: Any, states: np.ndarray) -> np.ndarray:
    if policy.name == "lingreedy":
        return first
    if policy.name == "linucb":
        return first + policy.alpha * second
    if policy.name == "lints":
        # For a beta drawn from N(beta, alpha^2 M^-1), x.beta is this one normal variable.
        normals = ndtri(random_kernels.uniforms(states, first.shape[1]))
        return first + policy.alpha * second * normals
    sums, counts = first, second
    if policy.name == "thompson":
        wins = random_kernels.gammas(states, 1.0 + sums)
        return wins / (wins + random_kernels.gammas(states, 1.0 + counts - sums))
    means = sums / counts.clip(1)
    if policy.name == "softmax":
        return softmax(means / policy.tau, axis=1)
    if policy.name == "ucb1":
        bonus = np.sqrt(2 * np.log(counts.sum(axis=1, keepdims=True).clip(1)) / counts.clip(1))
        return np.where(counts > 0, means + policy.alpha * bonus, np.inf)
    return means


def _drawn(chances: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    bounds = chances.cumsum(axis=1)
    return (bounds[:, :-1] <= uniforms[:, None] * bounds[:, -1:]).sum(axis=1)
