"""What describes a network, and the checks that turn it into arrays of full size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError, real_number
from shoal.pipeline import exact
from shoal.tasks.hawkes.limits import check_processes

_RULES: dict[str, Callable[[np.ndarray], Any]] = {
    "finite": lambda values: True,
    "above 0": lambda values: values > 0,
    "at least 0": lambda values: values >= 0,
    "from 0 to 1": lambda values: (values >= 0) & (values <= 1),
    "0 or 1": lambda values: (values == 0) | (values == 1),
    "whole and at least 0": lambda values: (values >= 0) & (values == np.floor(values)),
}


class LogisticNormal(NamedTuple):
    """An impulse in continuous time: logit(lag / max_lag) is normal, with the precision `tau`.

    Parameters
    ----------
    max_lag
        How long an event's effect lasts, in the unit of the times.
    mu, tau
        The mean and the precision: numbers, or [sender, receiver] matrices.
    """

    max_lag: float
    mu: Any = 0.0
    tau: Any = 1.0


class Basis(NamedTuple):
    """An impulse in bins: a mixture of shapes, scaled to an area of 1.

    Parameters
    ----------
    shapes
        A row for each shape, over lags of 1, 2, ... bins.
    dt
        The width of a bin.
    mixture
        A share for each shape, or [sender, receiver, shape]. By default the shares are equal.
    """

    shapes: Any
    dt: float = 1.0
    mixture: Any = 1.0


class Network(NamedTuple):
    """A model of K processes. Matrices are [sender, receiver], and a number fills one.

    Parameters
    ----------
    background
        K rates.
    weights
        The events that one event is expected to cause along each edge.
    impulse
        How those are spread over time.
    adjacency
        Which edges exist.

    Notes
    -----
    Process j has the rate ``background[j]``, plus ``adjacency[i, j] * weights[i, j] * x[i, j]`` for
    each sender i, where x adds up an impulse of unit area after each earlier event of i. No event
    excites one in another recording, at the same time or in the same bin.

    Rows and columns go by position, in the order of the data's processes. A Series or DataFrame
    with the same names in another order is refused.
    """

    background: Any
    weights: Any
    impulse: LogisticNormal | Basis
    adjacency: Any = True


class Priors(NamedTuple):
    """The sampler's priors. Each pair is a gamma distribution's (shape, rate).

    Parameters
    ----------
    edge
        The probability of an edge: a number or a matrix. 0 and 1 fix it.
    weight
        For each edge's weight.
    background
        By default exponential, with the data's mean rate of events for a process as its mean.
    mixture
        For a `Basis`: the Dirichlet concentration of each shape.
    mu, mu_strength, tau
        For a `LogisticNormal`: the mean of mu, the number of events that this belief is worth, and
        the prior of the precision.
    """

    edge: Any = 0.5
    weight: tuple[float, float] = (2.0, 10.0)
    background: tuple[float, float] | None = None
    mixture: float = 1.0
    mu: float = 0.0
    mu_strength: float = 1.0
    tau: tuple[float, float] = (2.0, 2.0)


def numbers(name: str, given: Any, rule: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Return an argument as finite floats that keep a rule. One number fills `shape`."""
    given = exact.unmasked(given, name)
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if shape is not None and values.shape not in ((), shape):
        raise InputError(f"{name} must have the shape {shape}, not {values.shape}.")
    wrong = ~(np.isfinite(values) & _RULES[rule](values))
    if wrong.any():
        place = np.argwhere(wrong)[0].tolist()
        raise InputError(f"{name}{place or ''} is {values[tuple(place)]}, and must be {rule}.")
    return values if shape is None else np.broadcast_to(values, shape)


def checked_network(network: Any) -> Network:
    if not isinstance(network, Network):
        raise InputError(f"network must be a hawkes.Network, not a {type(network).__name__}.")
    background = numbers("background", network.background, "above 0")
    if background.ndim != 1:
        raise InputError("background must be a list of rates, with one for each process.")
    check_processes(len(background))
    square = (len(background), len(background))
    return Network(
        background,
        numbers("weights", network.weights, "at least 0", square),
        _checked_impulse(network.impulse, square),
        numbers("adjacency", network.adjacency, "0 or 1", square).astype(bool),
    )


def _checked_impulse(impulse: Any, square: tuple[int, int]) -> LogisticNormal | Basis:
    if isinstance(impulse, LogisticNormal):
        return LogisticNormal(
            real_number("max_lag", impulse.max_lag, 0, exclusive=True),
            numbers("mu", impulse.mu, "finite", square),
            numbers("tau", impulse.tau, "above 0", square),
        )
    if not isinstance(impulse, Basis):
        kind = type(impulse).__name__
        raise InputError(f"The impulse must be a LogisticNormal or a Basis, not a {kind}.")
    dt = real_number("dt", impulse.dt, 0, exclusive=True)
    shapes = np.atleast_2d(numbers("shapes", impulse.shapes, "at least 0"))
    if shapes.ndim != 2 or not shapes.size or not shapes.any(axis=1).all():
        raise InputError("shapes must be (shapes, lags), with something above 0 in each row.")
    full = (*square, len(shapes))
    mixture = numbers("mixture", impulse.mixture, "at least 0")
    if mixture.shape not in ((), full[2:], full) or not np.atleast_1d(mixture).any(axis=-1).all():
        raise InputError(
            f"mixture must be {full[2:]} or {full}, with a share above 0 for each edge."
        )
    mixture = np.broadcast_to(mixture, full)
    shapes = shapes / (dt * shapes.sum(axis=1, keepdims=True))
    return Basis(shapes, dt, mixture / mixture.sum(axis=2, keepdims=True))


def checked_priors(priors: Any, size: int, mean_rate: float) -> Priors:
    if not isinstance(priors, Priors):
        raise InputError(f"priors must be a hawkes.Priors, not a {type(priors).__name__}.")

    def gamma(name: str, pair: Any) -> tuple[float, float]:
        values = numbers(f"priors.{name}", pair, "above 0")
        if values.shape != (2,):
            raise InputError(f"priors.{name} must be a (shape, rate) pair, not {pair!r}.")
        return float(values[0]), float(values[1])

    background = (1, 1 / mean_rate) if priors.background is None else priors.background
    return Priors(
        numbers("priors.edge", priors.edge, "from 0 to 1", (size, size)),
        gamma("weight", priors.weight),
        gamma("background", background),
        real_number("priors.mixture", priors.mixture, 0, exclusive=True),
        real_number("priors.mu", priors.mu),
        real_number("priors.mu_strength", priors.mu_strength, 0, exclusive=True),
        gamma("tau", priors.tau),
    )
