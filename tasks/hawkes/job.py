"""The jobs: a task for each receiver, which is a column of the matrices."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from shoal import pipeline
from shoal._errors import whole_number
from shoal.pipeline import Job
from shoal.tasks.hawkes import columns, limits, model
from shoal.tasks.hawkes.columns import Column, Draws, History
from shoal.tasks.hawkes.model import Basis, LogisticNormal, Network, Priors
from shoal.tasks.hawkes.recordings import check_order, history_of

#: The sweeps in one task of `sample`, and so between checkpoints. Random streams depend on it.
_LEG = 100


def log_likelihood(data: Any, network: Network) -> Job:
    """Find how likely the data is under a network.

    Each event is charged its whole weight, even just before the end. For counts, the terms in
    log(count!) and log(dt) are left out.

    Parameters
    ----------
    data, network
        As for `resample`.

    Returns
    -------
    Job
        Of a DataArray with each receiver's log-likelihood. Their sum is the whole.
    """
    network, history, names = _checked(data, network)
    job = pipeline.map(
        columns.likelihood,
        _columns(network, network.adjacency),
        shared={"history": history},
        cost=history.totals + 1,
        name="hawkes_likelihood",
        releases_gil=True,
    )
    return job.then(partial(_by_receiver, names))


def resample(data: Any, network: Network, *, prior: Any = 0.5, draws: int = 1, seed: int) -> Job:
    """Redraw the adjacency by Gibbs sweeps, with the network's other parameters held fixed.

    Parameters
    ----------
    data
        `Events` for a `LogisticNormal`, or (bins, processes) counts for a `Basis`. Or a list of
        such recordings.
    network
        The sweeps start from its adjacency.
    prior
        The probability of an edge: a number or a [sender, receiver] matrix. 0 and 1 fix it.
    draws
        The number of sweeps.
    seed
        In a sampler of your own, pass another at each call.

    Returns
    -------
    Job
        Of an xarray.Dataset with `adjacency` (draw, sender, receiver), `log_likelihood` (draw,
        receiver) and `edge_probability` (sender, receiver).
    """
    draws = whole_number("draws", draws, 1)
    network, history, names = _checked(data, network)
    _check_run(draws, draws, len(names))
    check_order(names, prior=prior)
    job = pipeline.map(
        columns.sweep_edges,
        _columns(network, model.numbers("prior", prior, "from 0 to 1", network.weights.shape)),
        shared={"history": history, "draws": draws},
        cost=history.totals + 1,
        seed=whole_number("seed", seed),
        name="hawkes_edges",
        releases_gil=True,
    )
    return job.then(partial(_gather, names, 1, draws, ("adjacency",))).then(_only_chain)


def sample(
    data: Any,
    start: LogisticNormal | Basis | Network,
    *,
    draws: int = 500,
    burn: int = 200,
    thin: int = 1,
    chains: int = 1,
    priors: Priors | None = None,
    seed: int,
) -> Job:
    """Draw from the posterior of the edges, weights, background rates and impulses.

    Parameters
    ----------
    data
        As for `resample`.
    start
        An impulse, which fixes `max_lag`, or the shapes and `dt`. Or a whole network to start from.
    draws, burn, thin, chains
        Each chain drops `burn` sweeps, and then keeps every `thin`-th until it has `draws`.
    priors
        By default, `Priors()`.
    seed
        Fixes every draw.

    Returns
    -------
    Job
        Of an xarray.Dataset with `adjacency`, `weights`, `background`, `log_likelihood`, and `mu`
        and `tau` or `mixture`, each by chain and draw; and `edge_probability` (sender, receiver).

    Notes
    -----
    A sweep gives each event a parent, draws the background, the impulses and the weights, and then
    draws each edge in turn with the parents summed out. An absent edge's weight and impulse are
    drawn from the prior. `edge_probability` averages each draw's probability, and so is steadier
    than the mean of `adjacency`.

    A task runs 100 sweeps of one receiver in one chain. A checkpoint resumes from the last such
    task, also if you ask for more `draws`. Time and memory grow with the events, and with the pairs
    of them that lie within one impulse of each other.
    """
    draws, thin = whole_number("draws", draws, 1), whole_number("thin", thin, 1)
    burn, chains = whole_number("burn", burn), whole_number("chains", chains, 1)
    seed = whole_number("seed", seed)
    limits.check_size("Too many chains", chains, limits.MOST_CHAINS, "Ask for fewer")
    if isinstance(start, Network):
        network, history, names = _checked(data, start)
    else:
        history, names = history_of(data, start, None)
        # With every edge, and half of the events put down to the background.
        background = (history.totals + 1) / 2 / (history.duration or 1)
        network = model.checked_network(Network(background, 0.5 / max(len(names), 1), start))
    _check_run(burn + thin * draws, chains * draws, len(names))
    most = history.totals.max(initial=0)
    limits.check_size("Too many events in a process", most, limits.MOST_EVENTS, "Check the counts")
    mean_rate = (history.totals.sum() + 1) / (history.duration * len(names) or 1)
    check_order(names, edge=getattr(priors, "edge", None))
    priors = model.checked_priors(Priors() if priors is None else priors, len(names), mean_rate)
    first = _columns(network, priors.edge)
    states: Any = [column._replace(chain=chain) for chain in range(chains) for column in first]
    keep = [False] * burn + ([False] * (thin - 1) + [True]) * draws
    shared, legs = {"history": history, "priors": priors._replace(edge=None)}, []
    for sweep in range(0, len(keep), _LEG):
        leg = pipeline.map(
            columns.run_leg,
            states,
            [keep[sweep : sweep + _LEG]] * (chains * len(names)),
            shared=shared,
            cost=np.tile(history.totals + 1, chains),
            seed=seed,
            key=partial(columns.stream, sweep),
            name="hawkes_sweeps",
        )
        states = leg.then(_last_states)
        legs.append(leg)
    shape = ("mixture",) if isinstance(network.impulse, Basis) else ("mu", "tau")
    variables = ("adjacency", "weights", "background", *shape)
    return legs[0].then(partial(_gather, names, chains, draws, variables), *legs[1:])


def _checked(data: Any, given: Any) -> tuple[Network, History, pd.Index]:
    network = model.checked_network(given)
    history, names = history_of(data, network.impulse, len(network.background))
    check_order(names, **given._asdict(), **given.impulse._asdict() | {"shapes": None})
    return network, history, names


def _check_run(sweeps: int, kept: int, size: int) -> None:
    limits.check_size("Too many sweeps", sweeps, limits.MOST_SWEEPS, "Ask for fewer")
    what = "Too many values in the draws (chains * draws * processes**2)"
    limits.check_size(what, kept * size**2, limits.MOST_CELLS, "Keep fewer draws")


def _columns(network: Network, prior: np.ndarray) -> list[Column]:
    impulse, found = network.impulse, []
    for j, background in enumerate(network.background.tolist()):
        if isinstance(impulse, Basis):
            own: Any = impulse._replace(mixture=impulse.mixture[:, j])
        else:
            own = impulse._replace(mu=impulse.mu[:, j], tau=impulse.tau[:, j])
        weights, adjacency = network.weights[:, j], network.adjacency[:, j]
        found.append(Column(0, j, background, weights, adjacency, own, prior[:, j]))
    return found


def _last_states(leg: list[Draws]) -> list[Column]:
    return [draws.last for draws in leg]


def _by_receiver(names: pd.Index, values: list[float]) -> xr.DataArray:
    coordinates = {"receiver": names.to_numpy()}
    return xr.DataArray(np.array(values, float), coordinates, "receiver", "log_likelihood")


def _only_chain(samples: xr.Dataset) -> xr.Dataset:
    return samples.squeeze("chain", drop=True)


def _gather(
    names: pd.Index, chains: int, draws: int, variables: tuple[str, ...], *legs: list[Draws]
) -> xr.Dataset:
    size, data = len(names), {}
    by_column = list(zip(*legs, strict=True))
    for name in (*variables, "log_likelihood"):
        dims = columns.SAMPLED[name]
        parts = [[leg.values[name] for leg in column if leg.values] for column in by_column]
        if size:
            values = np.array([np.concatenate(column) for column in parts])
            values = values.reshape(chains, size, *values.shape[1:])
            values = np.moveaxis(values, 1, 2 + dims.index("receiver"))
        else:
            values = np.zeros((chains, draws, *[0] * len(dims)))
        data[name] = (("chain", "draw", *dims), values)
    chances = np.array([sum(leg.chances for leg in column) for column in by_column])
    probability = chances.reshape(chains, size, size).sum(axis=0).T / (chains * draws)
    data["edge_probability"] = (("sender", "receiver"), probability)
    labels = names.to_numpy()
    steps = {"chain": np.arange(chains), "draw": np.arange(draws)}
    return xr.Dataset(data, {**steps, "sender": labels, "receiver": labels})
