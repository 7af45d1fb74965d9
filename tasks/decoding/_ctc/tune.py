"""The search for the language model's weights, as one graph."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, product
from typing import TYPE_CHECKING, Any

import numpy as np

from shoal import pipeline
from shoal._errors import InputError
from shoal.tasks.decoding._ctc.lm_scorer import checked_weight
from shoal.tasks.decoding._ctc.search import Search, check_options
from shoal.tasks.decoding.error_rate import count_errors, paired
from shoal.tasks.decoding.io.emissions import Utterance, checked_input
from shoal.tasks.decoding.scripts import spaced

if TYPE_CHECKING:
    import xarray as xr

ALPHAS = (0.2, 0.35, 0.5, 0.65, 0.8, 1.0, 1.25)
BETAS = (-1.0, 0.0, 0.75, 1.5, 2.25, 3.0, 4.0)
_MOST_VALUES = 200
_NOT_TUNED = ("alpha", "beta", "word_times", "frame_rate")


@dataclass(frozen=True, eq=False)
class Tuning:
    """The weights with the lowest word error rate, the first in the grid if several tie.

    Attributes
    ----------
    alpha, beta, wer : float
    grid : xarray.DataArray
        The word error rate for every pair, with the dimensions ``alpha`` and ``beta``.
    """

    alpha: float
    beta: float
    wer: float
    grid: xr.DataArray = field(repr=False)


def tune(
    emissions: Any,
    labels: Any,
    truths: Any,
    *,
    lm: Any,
    alphas: Iterable[float] = ALPHAS,
    betas: Iterable[float] = BETAS,
    blank: int | str | None = None,
    separator: int | str | None = None,
    language: str | None = None,
    lengths: Any = None,
    **options: Any,
) -> pipeline.Job:
    """Decode a development set with every pair of `alphas` and `betas`, and score each pair.

    An utterance is read once for all the pairs, and only counts of errors come back. With a model
    of pieces or characters, each character of a script without spaces, such as Chinese, counts as
    a word.

    Parameters
    ----------
    emissions, labels, lm, blank, separator, language, lengths, **options
        As for `ctc`.
    truths : sequence of str, mapping or Corpus
        The right texts, in the utterances' order or by their ids.
    alphas, betas : sequence of float
        At most 200 of each.

    Returns
    -------
    Job
        Of a `Tuning`.
    """
    alphas, betas = _axis("alphas", alphas, 0), _axis("betas", betas, None)
    if lm is None:
        raise InputError("alpha and beta weigh a language model, so tune needs lm.")
    check_options("tune", options, _NOT_TUNED)
    utterances, alphabet = checked_input(emissions, labels, blank, separator, lengths, language)
    pairs = paired(truths, {utterance.id: "" for utterance in utterances})
    texts = {name: getattr(truth, "text", truth) for name, truth, _ in pairs}
    search = Search(alphabet, utterances, lm=lm, **options)
    texts = {name: _in_words(text, search) for name, text in texts.items()}
    if not (words := count_errors(texts, dict.fromkeys(texts, "")).length):
        raise InputError("The truths hold no words, so there is nothing to tune.")
    job = pipeline.map(
        _errors_on_grid,
        utterances,
        list(texts.values()),
        shared={"search": search, "grid": [*product(alphas, betas)]},
        cost=[utterance.cost for utterance in utterances],
        name="tune_weights",
        releases_gil=True,
    )
    best = job.reduce(operator.add).then(partial(_summary, alphas, betas, words))
    return best.with_facts(utterances=len(utterances), pairs=len(alphas) * len(betas))


def _axis(name: str, values: Any, minimum: float | None) -> list[float]:
    listed = list(islice(values, _MOST_VALUES + 1)) if isinstance(values, Iterable) else [values]
    if len(listed) > _MOST_VALUES:
        raise InputError(
            f"{name} has over {_MOST_VALUES} values, and each pair decodes the whole set. Search a "
            "coarse grid, and then a fine one around its best."
        )
    if not listed:
        raise InputError(f"{name} is empty. Give at least one value.")
    return list(
        dict.fromkeys(checked_weight(f"Each of {name}", value, minimum) for value in listed)
    )


def _errors_on_grid(
    utterance: Utterance, truth: str, search: Search, grid: list[tuple[float, float]]
) -> np.ndarray:
    frames = utterance.load()
    texts = [search.weighted(*weights).decode(utterance.id, frames).text for weights in grid]
    errors = {text: count_errors(truth, _in_words(text, search)).errors for text in set(texts)}
    return np.array([errors[text] for text in texts])


def _in_words(text: Any, search: Search) -> Any:
    """Uncut, a Chinese sentence is one word, and nearly all weights would tie."""
    return spaced(text) if search.tokens is not None and isinstance(text, str) else text


def _summary(alphas: list[float], betas: list[float], words: int, errors: np.ndarray) -> Tuning:
    import xarray as xr

    rates = errors.reshape(len(alphas), len(betas)) / words
    row, column = divmod(int(rates.argmin()), len(betas))
    grid = xr.DataArray(rates, {"alpha": alphas, "beta": betas}, ("alpha", "beta"), name="wer")
    return Tuning(alphas[row], betas[column], float(rates[row, column]), grid)
