"""Decoding a corpus, as a Job with one item for each utterance."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import Any

from shoal import pipeline
from shoal.cluster.errors import InputError, real_number, whole_number
from shoal.tasks.decoding.beam_kernel import Pruning
from shoal.tasks.decoding.emissions import Utterance, check_utterance, list_utterances
from shoal.tasks.decoding.labels import Alphabet, make_alphabet
from shoal.tasks.decoding.ngram import NgramModel
from shoal.tasks.decoding.prefix_kernel import Scorer
from shoal.tasks.decoding.scorer import make_scorer
from shoal.tasks.decoding.search import beam_search, greedy_search

# Reading and checking an utterance take about as long as searching this many frames.
_OVERHEAD_FRAMES = 50
_WIDEST_BEAM = 2**30


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """The best text for one utterance.

    Attributes
    ----------
    id
        The utterance's key, file name without ``.npy``, or position.
    text : str
        Words between single spaces, in the labels' own case.
    score : float
        The natural logarithm of the text's probability, summed over the paths that the search
        kept, plus the word model's weighted score. For greedy decoding, that of the one best path.
    """

    id: Any
    text: str
    score: float


def ctc(
    emissions: Any,
    labels: Any,
    *,
    blank: int | str | None = None,
    beam_width: int = 100,
    lm: NgramModel | str | os.PathLike[str] | None = None,
    alpha: float = 0.5,
    beta: float = 1.5,
    separator: int | str | None = None,
    lengths: Any = None,
    label_cutoff: float | None = -5.0,
    beam_threshold: float | None = 10.0,
) -> pipeline.Job:
    """Decode the outputs of a CTC model to text, by prefix beam search.

    Parameters
    ----------
    emissions
        A (frames, labels) array for each utterance, of probabilities, log-probabilities or logits:
        a list or dict of arrays, a 3-d array, an ``.npz`` file or a folder of ``.npy`` files.
    labels
        A list in column order, a dict from label to column, or a JSON file of either.
    blank : int or str, optional
        The blank's column or label. By default it is recognised by its name, such as ``<pad>``,
        or else taken to be a column after the last label.
    beam_width : int
        The most hypotheses to keep. 1 without `lm` is greedy decoding.
    lm : NgramModel or path, optional
        A model of words.
    alpha, beta : float
        Each word adds ``alpha * ln P(word | history) + beta``, as in pyctcdecode.
    separator : int or str, optional
        The column or label between words. By default a space, ``|`` or word pieces' marks.
    lengths : sequence of int, optional
        The true number of frames of each utterance in a padded batch.
    label_cutoff : float or None
        Skip labels with a lower log-probability than this, except a frame's best.
    beam_threshold : float or None
        Drop hypotheses whose log score is this far below the best.

    Returns
    -------
    Job
        Of a list with a `Transcript` for each utterance, in input order.

    Examples
    --------
    >>> import numpy as np
    >>> frames = np.eye(3)[[1, 0, 1, 2]]
    >>> ctc([frames], ["<pad>", "A", "B"]).compute(scheduler="sync")[0].text
    'AAB'
    """
    pruning = _pruning(beam_width, label_cutoff, beam_threshold)
    alpha, beta = real_number("alpha", alpha, 0), real_number("beta", beta)
    utterances = list_utterances(emissions, lengths)
    columns = utterances[0].columns if utterances else None
    alphabet = make_alphabet(labels, blank, separator, columns)
    for utterance in utterances:
        check_utterance(utterance, alphabet)
    if isinstance(lm, str | os.PathLike):
        lm = NgramModel.load(lm)
    if lm is not None and not isinstance(lm, NgramModel):
        raise InputError(f"lm must be an NgramModel or an ARPA file, not a {type(lm).__name__}.")

    greedy = pruning.width == 1 and lm is None
    scorer = None if greedy else make_scorer(alphabet, lm, alpha, beta)
    job = pipeline.map(
        _decode,
        utterances,
        shared={"alphabet": alphabet, "scorer": scorer, "pruning": pruning},
        cost=[utterance.frames + _OVERHEAD_FRAMES for utterance in utterances],
        name="decode_ctc",
        releases_gil=True,
    )
    return job.with_facts(
        utterances=len(utterances),
        frames=sum(utterance.frames for utterance in utterances),
        blank=alphabet.blank,
        search="greedy" if greedy else "beam",
    )


def _pruning(beam_width: Any, label_cutoff: Any, beam_threshold: Any) -> Pruning:
    width = min(whole_number("beam_width", beam_width, 1), _WIDEST_BEAM)
    least_chance = least_ratio = 0.0
    if label_cutoff is not None:
        if (cutoff := real_number("label_cutoff", label_cutoff)) > 0:
            raise InputError(f"label_cutoff is a log-probability, so at most 0, not {cutoff:g}.")
        least_chance = math.exp(cutoff)
    if beam_threshold is not None:
        least_ratio = math.exp(-real_number("beam_threshold", beam_threshold, 0, exclusive=True))
    return Pruning(width, least_chance, least_ratio)


def _decode(
    utterance: Utterance, alphabet: Alphabet, scorer: Scorer | None, pruning: Pruning
) -> Transcript:
    frames, linear = utterance.load()
    if scorer is None:
        path, score = greedy_search(frames, linear)
    else:
        path, score = beam_search(frames, linear, scorer, pruning)
    return Transcript(id=utterance.id, text=alphabet.text(path.tolist()), score=score)
