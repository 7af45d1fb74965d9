"""Decoding a corpus with an encoder-decoder network, as a Job with one item for each utterance."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import partial
from typing import Any, NamedTuple

from shoal import pipeline
from shoal._errors import InputError
from shoal.tasks.decoding._attention.search import AttentionSearch, Encoded
from shoal.tasks.decoding.io.corpus import Corpus
from shoal.tasks.decoding.lm.model import NgramModel
from shoal.tasks.decoding.results import Transcript

Label = int | str


class _Input(NamedTuple):
    id: Any
    value: Any

    def __repr__(self) -> str:
        return f"utterance {self.id!r}"


def attention(
    inputs: Any,
    labels: Any,
    network: Callable[[], Callable[[Any], Encoded]],
    *,
    start: Label | Sequence[Label],
    end: Label,
    beam_width: int = 20,
    n_best: int | None = 1,
    ctc_weight: float = 0.0,
    lm: NgramModel | str | os.PathLike[str] | None = None,
    lm_unit: str | None = None,
    lm_weight: float = 0.3,
    min_ratio: float = 0.0,
    max_ratio: float = 1.0,
    max_length: int | None = None,
    blank: Label | None = None,
    separator: Label | None = None,
    language: str | None = None,
    cost: Callable[[Any], float] | Iterable[float] | None = None,
) -> pipeline.Job:
    """Decode with an attention network, alone or jointly with its CTC head.

    A step scores ``(1 - ctc_weight) * attention + ctc_weight * CTC + lm_weight * LM``, and texts
    are ranked by their mean step score, with `end` as a step. CTC's term is the change in the
    log-probability that its output starts with the hypothesis. Only `end` and the attention's best
    ``1.5 * beam_width`` labels are scored. The search stops once `beam_width` hypotheses have ended
    with a better mean than any that goes on.

    Parameters
    ----------
    inputs : list, dict or Corpus
        Whatever the network takes for an utterance, such as a path or features.
    labels
        The network's output labels, in any form that `ctc` takes.
    network : function
        Called with no arguments, once in each process. It loads the model, and returns a function
        that takes one of `inputs` and returns an `Encoded`.
    start : label or column, or a list of them
        What every hypothesis begins with. It is not part of the text.
    end : label or column
        The end of a sentence.
    beam_width, n_best : int
        The most hypotheses to keep, and the most texts to return, or None for all that end.
    ctc_weight : float
        From 0 to 1.
    lm, lm_unit : optional
        An n-gram model, and what it counts, as for `ctc`. A model of the labels themselves scores
        every label, even if they are letters. Others do not see punctuation that they lack.
    lm_weight : float
        The weight of `lm` and of `Encoded.lm_step`.
    min_ratio, max_ratio : float
        The fewest and the most labels in a hypothesis, as ratios of `Encoded.frames`, rounded up.
    max_length : int, optional
        The most labels, however long the input.
    blank, separator, language : optional
        As for `ctc`. A blank is looked for only with `ctc_weight`.
    cost : sequence or function of an input, optional
        Each utterance's relative time, so that the longest start first.

    Returns
    -------
    Job
        Of a list with a `Transcript` for each utterance, in input order.
    """
    if not callable(network):
        raise InputError(f"network must be a function that loads the model, not {network!r:.60}.")
    named = _named(inputs)
    search = AttentionSearch(
        labels,
        start=start,
        end=end,
        beam_width=beam_width,
        n_best=n_best,
        ctc_weight=ctc_weight,
        lm=lm,
        lm_unit=lm_unit,
        lm_weight=lm_weight,
        min_ratio=min_ratio,
        max_ratio=max_ratio,
        max_length=max_length,
        blank=blank,
        separator=separator,
        language=language,
    )
    job = pipeline.map(
        _decode,
        named,
        shared={"search": search},
        setup=partial(_load, network),
        cost=[cost(each.value) for each in named] if callable(cost) else cost,
        name="decode_attention",
    )
    return job.with_facts(utterances=len(named), search="joint" if ctc_weight else "attention")


def _named(inputs: Any) -> list[_Input]:
    if isinstance(inputs, Corpus):
        return [_Input(sample.id, sample) for sample in inputs]
    if isinstance(inputs, Mapping):
        return [_Input(*pair) for pair in inputs.items()]
    if not isinstance(inputs, Iterable) or isinstance(inputs, str | bytes | Set):
        raise InputError(f"inputs must be a list, a dict or a Corpus, not {inputs!r:.60}.")
    return [_Input(*pair) for pair in enumerate(inputs)]


def _load(network: Callable[[], Any]) -> dict[str, Any]:
    if not callable(encode := network()):
        kind = type(encode).__name__
        raise InputError(f"network() must return a function of one input, not a {kind}.")
    return {"encode": encode}


def _decode(item: _Input, search: AttentionSearch, encode: Callable[[Any], Any]) -> Transcript:
    return search.decode(item.id, encode(item.value))
