"""The work of one task: the draws of one receiver, which no other receiver's draws affect."""

from typing import Any, NamedTuple

import numpy as np

from shoal import pipeline
from shoal.tasks._jit import frozen
from shoal.tasks.hawkes import kernels
from shoal.tasks.hawkes.model import Basis, Priors

#: A gamma draw of small shape can be 0, which has no logarithm.
_TINY = 1e-100
#: What a draw can hold, and its dimensions after `draw`.
SAMPLED = {
    "adjacency": ("sender", "receiver"),
    "weights": ("sender", "receiver"),
    "background": ("receiver",),
    "mu": ("sender", "receiver"),
    "tau": ("sender", "receiver"),
    "mixture": ("sender", "receiver", "basis"),
    "log_likelihood": ("receiver",),
}


class History(NamedTuple):
    """All recordings, one after another, each in time order. A bin's time is its number."""

    times: np.ndarray
    senders: np.ndarray
    counts: np.ndarray
    #: Where each recording begins in those arrays.
    beginnings: np.ndarray
    #: Each process's number of events.
    totals: np.ndarray
    duration: float
    #: Positions in those arrays, sorted by process, and where each process's begin.
    by_process: np.ndarray
    bounds: np.ndarray

    def cells_of(self, process: int) -> np.ndarray:
        return self.by_process[self.bounds[process] : self.bounds[process + 1]]


class Column(NamedTuple):
    """A receiver's parameters. Arrays have a row for each sender."""

    chain: int
    receiver: int
    background: float
    weights: np.ndarray
    adjacency: np.ndarray
    impulse: Any
    #: Each edge's prior probability.
    prior: np.ndarray


class Draws(NamedTuple):
    #: Arrays with a row for each draw.
    values: dict[str, np.ndarray]
    #: The sum over the draws of each edge's conditional probability.
    chances: np.ndarray
    last: Column


class _Receiver:
    """A receiver's links to earlier events, and its rates under the column that it was given."""

    def __init__(self, column: Column, history: History) -> None:
        self.history, impulse, size = history, column.impulse, len(history.totals)
        targets = history.cells_of(column.receiver)
        floors = history.beginnings[history.beginnings.searchsorted(targets, "right") - 1]
        if isinstance(impulse, Basis):
            reach, basis = impulse.shapes.shape[1] + 1.0, impulse.shapes.T
        else:
            reach, basis = impulse.max_lag, np.zeros((0, 2))
        events = map(frozen, (history.times, history.senders, history.counts))
        self.starts, self.rows, self.features = kernels.link(
            *events, frozen(targets), floors, size, reach, frozen(basis)
        )
        self.counts, self.rates = history.counts[targets], np.empty(len(targets))
        self.shape(impulse)

    def shape(self, impulse: Any) -> None:
        """Evaluate the impulse on every link."""
        binned = isinstance(impulse, Basis)
        parameters = impulse.mixture if binned else np.column_stack([impulse.mu, impulse.tau])
        self.values, *self._merged = kernels.excite(
            self.starts, self.rows, self.features, frozen(parameters), binned
        )

    def rate(self, column: Column) -> tuple[Any, ...]:
        """Bring the rates up to date, and return the arguments that did it."""
        weights, on = frozen(column.weights), column.adjacency.copy()
        arguments = (*self._merged, weights, on, column.background, self.rates)
        kernels.rates_of(*arguments)
        return arguments

    def sweep(self, column: Column, uniforms: np.ndarray) -> Draws:
        drawn, chances = np.empty(uniforms.shape, bool), np.zeros(uniforms.shape[1])
        likelihoods = np.full(len(uniforms), -column.background * self.history.duration)
        given = (self.counts, frozen(self.history.totals), frozen(column.prior), uniforms)
        kernels.sweep(*self.rate(column), *given, drawn, chances, likelihoods)
        values = {"adjacency": drawn, "log_likelihood": likelihoods}
        return Draws(values, chances, column._replace(adjacency=drawn[-1]))

    def by_sender(self, values: np.ndarray) -> np.ndarray:
        linked = self.starts[1:] > self.starts[:-1]
        sums = np.zeros((len(linked), values.shape[1]))
        sums[linked] = np.add.reduceat(values, self.starts[:-1][linked])
        return sums


def likelihood(column: Column, *, history: History) -> float:
    receiver = _Receiver(column, history)
    # A sweep in which every edge is certain changes nothing.
    certain = column._replace(prior=column.adjacency.astype(float))
    return receiver.sweep(certain, np.zeros((1, len(column.prior)))).values["log_likelihood"][0]


def sweep_edges(column: Column, *, history: History, draws: int, rng: Any) -> Draws:
    receiver = _Receiver(column, history)
    pipeline.count(edges=draws * len(column.prior))
    return receiver.sweep(column, rng.random((draws, len(column.prior))))


def run_leg(
    column: Column, keep: list[bool], *, history: History, priors: Priors, rng: Any
) -> Draws:
    """Run a whole Gibbs sweep for each entry of `keep`, and return the draws that it marks."""
    receiver = _Receiver(column, history)
    receiver.rate(column)
    kept: dict[str, list[Any]] = {}
    chances = np.zeros(len(column.prior))
    for wanted in keep:
        column = _redraw_parameters(column, receiver, priors, rng)
        receiver.shape(column.impulse)
        # This sums the parents out, so they must be the next thing that is drawn.
        swept = receiver.sweep(column, rng.random((1, len(chances))))
        column = swept.last
        if wanted:
            chances += swept.chances
            state = {**column._asdict(), **column.impulse._asdict()}
            state["log_likelihood"] = swept.values["log_likelihood"][0]
            for name in state.keys() & SAMPLED:
                kept.setdefault(name, []).append(state[name])
    pipeline.count(edges=len(keep) * len(chances))
    return Draws({name: np.array(kept[name]) for name in SAMPLED if name in kept}, chances, column)


def stream(sweep: int, column: Column, keep: list[bool]) -> tuple[int, int, int]:
    """Return the key of the random stream for the leg that begins at `sweep`."""
    return column.chain, column.receiver, sweep


def _redraw_parameters(column: Column, receiver: _Receiver, priors: Priors, rng: Any) -> Column:
    history, events = receiver.history, int(receiver.history.totals[column.receiver])
    children = kernels.adopt(
        receiver.starts,
        receiver.rows,
        receiver.values,
        column.weights * column.adjacency,
        receiver.rates,
        receiver.counts,
        rng.random(events),
    )
    by_part = receiver.by_sender(children)
    caused = by_part.sum(axis=1)
    assert priors.background
    background = _gamma(rng, priors.background, events - caused.sum(), history.duration)
    if isinstance(column.impulse, Basis):
        shares = _gamma(rng, (priors.mixture, 1), by_part, 0)
        impulse: Any = column.impulse._replace(mixture=shares / shares.sum(axis=1, keepdims=True))
    else:
        offsets = receiver.features[:, :1] - priors.mu
        first, second = (receiver.by_sender(children * x)[:, 0] for x in (offsets, offsets**2))
        strength = priors.mu_strength + caused
        tau = _gamma(rng, priors.tau, caused / 2, (second - first**2 / strength).clip(0) / 2)
        mu = priors.mu + first / strength + rng.standard_normal(len(tau)) / np.sqrt(strength * tau)
        impulse = column.impulse._replace(mu=mu, tau=tau)
    weights = _gamma(rng, priors.weight, caused, column.adjacency * history.totals)
    return column._replace(background=float(background), weights=weights, impulse=impulse)


def _gamma(rng: Any, prior: tuple[float, float], more_shape: Any, more_rate: Any) -> Any:
    return np.maximum(rng.standard_gamma(prior[0] + more_shape) / (prior[1] + more_rate), _TINY)
