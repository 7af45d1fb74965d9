"""One receiver's likelihood and draws.

A row is one of the receiver's events, or a bin in which it has some. A link joins a row to a sender
that was active shortly before. Links are sorted by sender and then by row, and sender i has those
from `starts[i]` to `starts[i + 1]`. So a sweep costs the links, and not rows times senders.
"""

import math

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import prefetch

Array = np.ndarray
#: A rate that falls to this share of itself in one subtraction has lost too many digits.
_CANCELLED = 1e-9


@kernel
def link(
    times: Array,
    senders: Array,
    counts: Array,
    targets: Array,
    floors: Array,
    size: int,
    reach: float,
    basis: Array,
) -> tuple[Array, Array, Array]:
    """Return `starts`, `rows` and features for the events `targets`, looking back to `floors`.

    With a (lags, bases) `basis`, a link's features are its sender's filtered counts. With no lags
    in it, each earlier event is a link of its own, with the logit of its lag and that one's slope.
    """
    binned = len(basis) > 0
    starts, latest = np.zeros(size + 1, np.int64), np.zeros(size, np.int64)
    ends = np.zeros(size, np.int64)
    rows, features = np.zeros(0, np.int64), np.zeros((0, basis.shape[1]))
    for filling in range(2):  # The first pass only counts.
        for row in range(len(targets)):
            ahead = targets[min(row + 8, len(targets) - 1)]  # Targets lie far apart in memory.
            prefetch(times, ahead)
            prefetch(times, max(ahead - 8, 0))
            prefetch(senders, ahead)
            now, mark = times[targets[row]], filling * len(targets) + row + 1
            for event in range(targets[row] - 1, floors[row] - 1, -1):
                lag, sender = now - times[event], senders[event]
                if lag >= reach:
                    break
                if lag == 0:
                    continue
                if not binned or latest[sender] != mark:
                    latest[sender] = mark
                    ends[sender] += 1
                if filling:
                    place = ends[sender] - 1
                    rows[place] = row
                    if binned:
                        for b in range(basis.shape[1]):
                            features[place, b] += counts[event] * basis[int(lag) - 1, b]
                    else:
                        features[place, 0] = math.log(lag / (reach - lag))
                        features[place, 1] = reach / (lag * (reach - lag))
        if not filling:
            for sender in range(size):
                starts[sender + 1] = starts[sender] + ends[sender]
                ends[sender] = starts[sender]
            rows = np.zeros(starts[size], np.int64)
            features = np.zeros((starts[size], basis.shape[1]))
    return starts, rows, features


@kernel
def excite(
    starts: Array, rows: Array, features: Array, parameters: Array, binned: bool
) -> tuple[Array, Array, Array, Array]:
    """Evaluate the impulse, whose `parameters` are each sender's mixture, or its (mu, tau).

    Returns its (links, parts) values, and then `starts`, `rows` and `x`: the values' sums, with one
    link for each sender and row.
    """
    values = np.zeros((len(rows), features.shape[1] if binned else 1))
    new_starts, new_rows = np.zeros(len(starts), np.int64), np.zeros(len(rows), np.int64)
    x, place = np.zeros(len(rows)), -1
    for sender in range(len(starts) - 1):
        mu, tau = parameters[sender, 0], parameters[sender, -1]
        height, previous = math.sqrt(tau / (2 * math.pi)), -1
        for n in range(starts[sender], starts[sender + 1]):
            place += rows[n] != previous
            previous = new_rows[place] = rows[n]
            for part in range(values.shape[1]):
                if binned:
                    value = parameters[sender, part] * features[n, part]
                else:
                    offset = features[n, 0] - mu
                    value = height * features[n, 1] * math.exp(-tau / 2 * offset * offset)
                values[n, part] = value
                x[place] += value
        new_starts[sender + 1] = place + 1
    return values, new_starts, new_rows, x


@kernel
def rates_of(
    starts: Array, rows: Array, x: Array, weights: Array, on: Array, background: float, rates: Array
) -> None:
    """Fill `rates` with the rate at each row, from the senders that are `on`."""
    for row in range(len(rates)):
        rates[row] = background
    for sender in range(len(on)):
        if on[sender]:
            for n in range(starts[sender], starts[sender + 1]):
                rates[rows[n]] += weights[sender] * x[n]


@kernel
def sweep(
    starts: Array,
    rows: Array,
    x: Array,
    weights: Array,
    on: Array,
    background: float,
    rates: Array,
    counts: Array,
    totals: Array,
    prior: Array,
    uniforms: Array,
    drawn: Array,
    chances: Array,
    log_likelihoods: Array,
) -> None:
    """Redraw each edge of `on` in turn, once for each row of `uniforms`, keeping `rates` true.

    Fills `drawn`, adds each edge's conditional probability to `chances`, and adds the terms that
    depend on the edges to `log_likelihoods`.
    """
    for draw in range(len(uniforms)):
        for sender in range(len(on)):
            chance, weight = prior[sender], weights[sender]
            if on[sender]:
                on[sender] = cancelled = False
                for n in range(starts[sender], starts[sender + 1]):
                    before = rates[rows[n]]
                    rates[rows[n]] = after = max(before - weight * x[n], background)
                    cancelled |= after < _CANCELLED * before
                if cancelled:
                    rates_of(starts, rows, x, weights, on, background, rates)
            if 0 < chance < 1:
                odds = math.log(chance / (1 - chance)) - weight * totals[sender]
                product = 1.0  # One logarithm serves many links.
                for n in range(starts[sender], starts[sender + 1]):
                    ratio = 1 + weight * x[n] / rates[rows[n]]
                    if counts[rows[n]] != 1:
                        odds += counts[rows[n]] * math.log(ratio)
                    elif product * ratio < 1e300:
                        product *= ratio
                    else:
                        odds, product = odds + math.log(product), ratio
                chance = 1 / (1 + math.exp(-odds - math.log(product)))
            chances[sender] += chance
            drawn[draw, sender] = on[sender] = uniforms[draw, sender] < chance
            if on[sender]:
                log_likelihoods[draw] -= weight * totals[sender]
                for n in range(starts[sender], starts[sender + 1]):
                    rates[rows[n]] += weight * x[n]
        # Afresh, so that rounding errors do not add up over the sweeps.
        rates_of(starts, rows, x, weights, on, background, rates)
        for row in range(len(rates)):
            log_likelihoods[draw] += counts[row] * math.log(rates[row])


@kernel
def adopt(
    starts: Array,
    rows: Array,
    values: Array,
    strengths: Array,
    rates: Array,
    counts: Array,
    uniforms: Array,
) -> Array:
    """Give each event a parent, and return the children of each (link, part) of `values`.

    A row's rate is a line that its links' shares cover in turn, with the background's last. Its
    events are uniform points on that line, drawn from the lowest up.
    """
    children = np.zeros(values.shape)
    points, covered = np.zeros(len(rates)), np.zeros(len(rates))
    left, used = np.zeros(len(rates)), len(rates)
    for row in range(len(rates)):
        left[row] = counts[row]
        points[row] = rates[row] * (1 - uniforms[row] ** (1 / counts[row]))
    for sender in range(len(strengths)):
        if strengths[sender] == 0:
            continue
        for n in range(starts[sender], starts[sender + 1]):
            row = rows[n]
            for part in range(values.shape[1]):
                covered[row] += strengths[sender] * values[n, part]
                while left[row] > 0 and points[row] < covered[row]:
                    children[n, part] += 1
                    left[row] -= 1
                    if left[row] > 0:
                        step = 1 - uniforms[used] ** (1 / left[row])
                        points[row] += (rates[row] - points[row]) * step
                        used += 1
    return children
