"""What a search returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Word(NamedTuple):
    """A word, from `start` up to `end`: in frames, or in seconds if the frame rate is known.

    `confidence` is the product, over its labels, of each one's highest probability.
    """

    text: str
    start: float
    end: float
    confidence: float


@dataclass(frozen=True, kw_only=True)
class Hypothesis:
    """One text for an utterance.

    Attributes
    ----------
    text : str
        Words between single spaces, in the labels' own case.
    score : float
        What texts are ranked by: the sum of the next three. The attention search divides that sum
        by its number of steps.
    acoustic_score : float
        The natural logarithm of the text's probability, summed over the paths that were kept.
    lm_score : float
        What the language model adds, with its weights.
    hotword_score : float
        The sum of the weights of the hotwords in the text.
    words : tuple of Word
        Empty unless word times were asked for.
    tokens : tuple of int
        From the attention search, the labels' columns, without `start` and `end`.
    """

    text: str
    score: float
    acoustic_score: float
    lm_score: float = 0.0
    hotword_score: float = 0.0
    words: tuple[Word, ...] = field(default=(), repr=False)
    tokens: tuple[int, ...] = field(default=(), repr=False)


@dataclass(frozen=True, kw_only=True)
class Transcript(Hypothesis):
    """An utterance's best hypothesis.

    Attributes
    ----------
    id
        The utterance's key, file name without its suffix, or position.
    beams : tuple of Hypothesis
        Up to `n_best` distinct texts, starting with this one.
    """

    id: Any
    beams: tuple[Hypothesis, ...] = field(repr=False)


def make_transcript(name: Any, beams: Sequence[Hypothesis]) -> Transcript:
    return Transcript(id=name, beams=tuple(beams), **vars(beams[0]))
