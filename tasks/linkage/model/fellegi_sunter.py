"""The Fellegi-Sunter model.

For each level of each comparison, m is its chance among matches, and u its chance among other
pairs. A pair's log2 odds of matching are the prior's plus the sum of its levels' log2(m / u).
Equal values use their own frequency as u, so a rare name counts for more than a common one.
Look-alikes and labels can adjust the weights.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from shoal._atomic import atomic_write
from shoal._errors import InputError, one_of, real_number, whole_number
from shoal.tasks._jit import frozen
from shoal.tasks.linkage.comparisons.definitions import labelled
from shoal.tasks.linkage.documents import check_version, read_document
from shoal.tasks.linkage.kernels.pairs import DIFFERENT, GRADES, UNSETTLED, add_weights
from shoal.tasks.linkage.model.shape import Shape
from shoal.tasks.linkage.settings import Functions, Settings, from_plain, to_plain

_FORMAT, _VERSION = "shoal.linkage.model", 2
_PLAIN = ("lifts", "prior", "records", "converged", "iterations", "one_to_one")


class Relatives(NamedTuple):
    """Pairs that agree as matches do, but for some comparisons, where they agree only by chance."""

    #: The positions of those comparisons.
    apart: tuple[int, ...]
    #: The log2 of the matches for each such pair.
    prior: float


class Odds(NamedTuple):
    """A model as the kernels read it: log2 odds of the prior, and for (comparisons, grades)."""

    prior: float
    weights: np.ndarray
    relatives: Relatives | None = None

    def of(self, grades: np.ndarray) -> np.ndarray:
        """Return the log2 odds of each column of grades: at most that, if some are unsettled."""
        odds = self.against_unrelated(grades)
        if self.relatives is None:
            return odds
        return -np.logaddexp2(-odds, -self.against_relatives(grades))

    def against_unrelated(self, grades: np.ndarray) -> np.ndarray:
        """Return the log2 odds of a match against a pair that has nothing in common."""
        return add_weights(grades, frozen(self.weights), self.prior)

    def against_relatives(self, grades: np.ndarray) -> np.ndarray:
        """Return the log2 odds of a match against relatives."""
        assert self.relatives
        apart = list(self.relatives.apart)
        return add_weights(grades[apart], frozen(self.weights[apart]), self.relatives.prior)


@dataclass(frozen=True, eq=False)
class Model:
    """What `link` learned. It holds no value from the tables, except placeholders.

    Attributes
    ----------
    settings
        The comparisons and blocking rules.
    m, u
        For each comparison, the chance of each level among matches and among other pairs, from
        "different" up to "equal".
    lifts
        For each comparison, the weight added to that which an equal value has from its frequency.
        None if frequencies play no part.
    prior
        The chance that two records taken at random match. With `one_to_one` or a `shape`, two
        records that have no other match.
    records
        How many records it learned from.
    converged
        Whether EM stopped because its estimates had settled.
    iterations
        The rounds of EM that ran.
    one_to_one
        Whether it learned that a record has at most one match.
    relatives
        If many pairs share much and are still two people: the positions of the comparisons that
        tell them `apart`, and the `prior` log2 odds of a match against such a pair.
    shape
        If pairs that share a record are rivals: for each table, the share of records that are
        `partnered`, and what a first match multiplies the odds of `repeats` by, up to 1.
    adjustments
        For each comparison, what look-alikes or labels have added to the weight of each level.
    slopes
        For each comparison, how much of its `lifts` and frequencies counts. None means all.

    Notes
    -----
    u comes from random pairs. For equal values it is the value's frequency in the tables at hand,
    to the nearest power of two. If those are smaller than the tables that the model learned from,
    their frequencies are blended with the average that it saw. m comes from EM over the candidate
    pairs, or over a sample of them if there are more than 600,000. The prior is EM's expected
    matches, over all possible pairs.

    A column that has no other beside it in 70% of its close pairs decides alone. Equal values then
    get 0.95, the top cut 0.75, and lower cuts less. Its m is not learned, and is given as u.

    If a record has over 10 partners on average, and over 0.3% of all pairs match, a few entities
    fill much of the table. Frequencies are then not used, and the matches are taken out of u.
    """

    settings: Settings = field(repr=False)
    m: Sequence[np.ndarray] = field(repr=False)
    u: Sequence[np.ndarray] = field(repr=False)
    lifts: Sequence[float] | None = field(repr=False)
    prior: float
    records: int
    converged: bool
    iterations: int
    one_to_one: bool = False
    relatives: Relatives | None = None
    shape: Shape | None = None
    adjustments: Sequence[np.ndarray] | None = field(default=None, repr=False)
    slopes: Sequence[float] | None = field(default=None, repr=False)

    @property
    def level_weights(self) -> list[np.ndarray]:
        """For each comparison, the weight of each level, from "different" up to "equal"."""
        added = self.adjustments or [np.zeros(len(m)) for m in self.m]
        return [np.log2(m / u) + more for m, u, more in zip(self.m, self.u, added, strict=True)]

    @property
    def weights(self) -> pd.DataFrame:
        """A row for each `comparison` and `level`: `m`, `u` and `weight`.

        A weight is log2(m / u) and any adjustment. The "equal" row is an average, since each value
        has a u of its own.
        """
        numbers = zip(self.m, self.u, self.level_weights, strict=True)
        rows = [
            (label, *level)
            for (label, each), own in zip(
                labelled(self.settings.comparisons).items(), numbers, strict=True
            )
            for level in zip(each.levels, *(column[::-1] for column in own), strict=True)
        ]
        return pd.DataFrame(rows, columns=["comparison", "level", "m", "u", "weight"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, in version 2 of the format "shoal.linkage.model"."""
        weights = self.weights
        weights = weights[["level", "m", "u"]]
        if self.adjustments:
            weights["adjustment"] = np.concatenate([each[::-1] for each in self.adjustments])
        levels = weights.to_dict("records")
        ends = np.cumsum([len(m) for m in self.m])
        plain = {
            "format": _FORMAT,
            "version": _VERSION,
            **to_plain(self.settings),
            "levels": [levels[end - len(m) : end] for end, m in zip(ends, self.m, strict=True)],
            **{name: getattr(self, name) for name in _PLAIN},
            "relatives": self.relatives and self.relatives._asdict(),
            "shape": self.shape and self.shape._asdict(),
            "slopes": self.slopes,
        }
        with atomic_write(path) as file:
            file.write(json.dumps(plain, indent=1, ensure_ascii=False).encode() + b"\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, functions: Functions = None) -> "Model":
        """Read what `save` wrote, which can hold no code.

        Parameters
        ----------
        path
            The file.
        functions
            The function of each `Custom` comparison, by the name that the file gives.
        """
        plain = read_document(path, "a linkage model", only_json=True)
        if not isinstance(plain, dict) or plain.get("format") != _FORMAT:
            raise InputError(f"{path} is not a linkage model: it lacks the format {_FORMAT!r}.")
        check_version(plain.get("version"), _VERSION, path)
        settings = from_plain(plain, path, functions)
        try:
            if not settings.comparisons or not settings.blocking:
                raise InputError("it needs comparisons and blocking rules.")
            m, u = (_chances(plain["levels"], name, settings) for name in "mu")
            relatives = _relatives(plain["relatives"], len(m))
            model = cls(settings, m, u, relatives=relatives, **{x: plain[x] for x in _PLAIN})
            model = replace(model, shape=_shape(plain.get("shape")), slopes=plain.get("slopes"))
            if "adjustment" in plain["levels"][0][0]:
                model = replace(model, adjustments=_by_level(plain["levels"], "adjustment"))
            _check_numbers(model)
        except (KeyError, TypeError, ValueError) as error:
            problem = f"it lacks {error}." if isinstance(error, KeyError) else error
            raise InputError(f"The model {path} is damaged: {problem}") from None
        return model


def odds_of(model: Model) -> Odds:
    """Return a model's weights for every grade."""
    weights = weigh(model.m, model.u, model.lifts)
    if model.slopes is not None:
        averages = weigh(model.m, model.u, None)
        weights = averages + np.array(model.slopes)[:, None] * (weights - averages)
    for row, added in zip(weights, model.adjustments or [], strict=False):
        row[DIFFERENT:] += added.take(np.arange(GRADES - DIFFERENT), mode="clip")
        row[UNSETTLED] = row[: len(added)].max()
    return Odds(to_weight(model.prior), weights, model.relatives)


def with_weights(model: Model, weights: Sequence[np.ndarray]) -> Model:
    """Return a model whose levels have these weights."""
    levels = zip(weights, model.m, model.u, strict=True)
    return replace(model, adjustments=[own - np.log2(m / u) for own, m, u in levels])


def weigh(
    m: Sequence[np.ndarray], u: Sequence[np.ndarray], lifts: Sequence[float] | None
) -> np.ndarray:
    """Return (comparisons, grades) log2 odds. An unsettled pair gets the best that it could."""
    weights = np.zeros((len(m), GRADES))
    for number, (row, among_matches, among_others) in enumerate(zip(weights, m, u, strict=True)):
        equal = len(among_matches)
        row[DIFFERENT : equal + 1] = np.log2(among_matches / among_others)
        row[equal:] = row[equal]
        if lifts is not None:
            row[equal:] = np.log2(among_matches[-1]) + lifts[number] + np.arange(GRADES - equal)
        row[UNSETTLED] = row[:equal].max()
    return weights


def to_weight(probability: Any) -> Any:
    """Turn probabilities into log2 odds."""
    return logit(probability) / np.log(2)


def to_probability(weight: Any) -> Any:
    """Turn log2 odds into probabilities."""
    return expit(weight * np.log(2))


def _check_numbers(model: Model) -> None:
    for name in ("records", "iterations"):
        whole_number(name, getattr(model, name))
    for name in ("converged", "one_to_one"):
        one_of(name, getattr(model, name), [False, True])
    if real_number("prior", model.prior, 0, exclusive=True) >= 1:
        raise InputError("its prior must be under 1.")
    for name, numbers in [("lift", model.lifts), ("slope", model.slopes)]:
        if numbers is not None and len([real_number(f"A {name}", x) for x in numbers]) != len(
            model.m
        ):
            raise InputError(f"it needs one {name} for each comparison.")


def _shape(plain: Any) -> Shape | None:
    if plain is None:
        return None
    shares = [tuple(real_number(name, x, 0) for x in plain[name]) for name in Shape._fields]
    shape = Shape(*shares)
    if len(shape.repeats) not in (1, 2) or not all(0 < x <= 1 for x in shape.repeats):
        raise InputError("its shape needs repeats over 0, and at most 1, for one table or two.")
    return shape


def _relatives(plain: Any, comparisons: int) -> Relatives | None:
    if plain is None:
        return None
    apart = tuple(whole_number("A comparison's position", each) for each in plain["apart"])
    if not apart or max(apart) >= comparisons:
        raise InputError("its relatives name no comparison that it has.")
    return Relatives(apart, real_number("The relatives' prior", plain["prior"]))


def _by_level(levels: Any, name: str) -> list[np.ndarray]:
    return [np.array([real_number(name, x[name]) for x in reversed(each)]) for each in levels]


def _chances(levels: Any, name: str, settings: Settings) -> list[np.ndarray]:
    found = _by_level(levels, name)
    if [len(each) for each in found] != [len(each.levels) for each in settings.comparisons]:
        raise InputError("its levels are not those of its comparisons.")
    if not all(((each >= 1e-300) & (each <= 1)).all() for each in found):
        raise InputError(f"each {name} must be over 0, and at most 1.")
    return found
