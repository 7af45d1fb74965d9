"""Beam search by output label, over a network that the user supplies."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError, real_number, whole_number
from shoal.tasks.decoding._attention import scorers
from shoal.tasks.decoding._attention.scorers import Network, Part, Step
from shoal.tasks.decoding._ctc import lm_scorer
from shoal.tasks.decoding._ctc.hotwords import make_guide
from shoal.tasks.decoding._ctc.kernels.prefixes import Tokens
from shoal.tasks.decoding._ctc.lm_units import pair_with_model
from shoal.tasks.decoding._ctc.search import beam_sizes, check_extensions
from shoal.tasks.decoding.io.emissions import as_array, check_utterance, make_utterance
from shoal.tasks.decoding.lm.kernels import ABSENT
from shoal.tasks.decoding.results import Hypothesis, Transcript, make_transcript
from shoal.tasks.decoding.vocabulary import column_of, make_alphabet

# The other scores are asked only about the attention's best labels: this many times the beam.
_CANDIDATES = 1.5
_ACOUSTIC, _LANGUAGE = 0, 1


@dataclass(frozen=True)
class Encoded:
    """One utterance, as the user's network has encoded it.

    Parameters
    ----------
    step : function
        ``step(tokens, parents)`` returns logits or log-probabilities for the next label, of shape
        (hypotheses, labels). `tokens` is an int64 array of shape (hypotheses, length), whose rows
        begin with `start`. ``parents[i]`` is the row of the previous call that row ``i`` extends,
        by which to reorder a cache. The first call has one row.
    frames : int
        The input's length, to which `min_ratio` and `max_ratio` apply.
    ctc : array of shape (frames, labels), optional
        The CTC head's emissions, for `ctc_weight`.
    lm_step : function, optional
        A neural language model, called as `step` is, and weighted by `lm_weight`.
    """

    step: Step
    frames: int
    ctc: Any = None
    lm_step: Step | None = None


class _Ended(NamedTuple):
    mean: float
    acoustic: float
    language: float
    tokens: tuple[int, ...]


class AttentionSearch:
    """The arguments are those of `attention`."""

    #: Set only for a model of characters.
    tokens: Tokens | None = None

    def __init__(
        self,
        labels: Any,
        *,
        start: Any,
        end: Any,
        beam_width: Any = 20,
        n_best: Any = 1,
        ctc_weight: Any = 0.0,
        lm: Any = None,
        lm_unit: Any = None,
        lm_weight: Any = 0.3,
        min_ratio: Any = 0.0,
        max_ratio: Any = 1.0,
        max_length: Any = None,
        blank: Any = None,
        separator: Any = None,
        language: Any = None,
    ) -> None:
        self.width, self.n_best = beam_sizes(beam_width, n_best)
        self.ctc_weight = real_number("ctc_weight", ctc_weight, 0)
        if self.ctc_weight > 1:
            raise InputError(f"ctc_weight must be from 0 to 1, not {ctc_weight!r}.")
        self.lm_weight = lm_scorer.checked_weight("lm_weight", lm_weight, 0)
        self.min_ratio = real_number("min_ratio", min_ratio, 0)
        self.max_ratio = real_number("max_ratio", max_ratio, self.min_ratio)
        self.max_length = None if max_length is None else whole_number("max_length", max_length, 1)

        has_blank = self.ctc_weight > 0 or blank is not None
        self.alphabet = alphabet = make_alphabet(
            labels, blank, separator, None, has_blank=has_blank, language=language
        )
        self.columns = len(alphabet.labels) - alphabet.blank_added
        check_extensions(self.width, self.columns)
        names, last = alphabet.labels[: self.columns], self.columns - 1
        prompt = list(start) if isinstance(start, list | tuple | np.ndarray) else [start]
        self.start = tuple(column_of("start", label, names, last) for label in prompt or [start])
        self.end = column_of("end", end, names, last)
        if twice := [x for x in [*prompt, end] if isinstance(x, str) and names.count(x) > 1]:
            message = f"{twice[0]!r} is at several columns, and the first is used. Give its column."
            warnings.warn(message, stacklevel=3)

        self.lm = lm_scorer.as_model(lm)
        self.word_ids: np.ndarray | None = None
        in_case, tokens = pair_with_model(alphabet, self.lm, lm_unit, by_label=True)
        if self.lm is not None and tokens is not None and len(tokens.pieces):
            self.word_ids = tokens.pieces[: self.columns]
            tables = self.lm._tables
            self.word_ids[self.end] = tables.unknown if tables.end == ABSENT else tables.end
        elif self.lm is not None:
            if tokens is not None:
                self.tokens = tokens
            fold = lm_scorer.without_punctuation(alphabet, self.lm, in_case)
            self.labels, self.text = lm_scorer.label_table(alphabet, fold)
            self.guide, _ = make_guide(alphabet, fold, None, 0, None)

    def decode(self, name: Any, encoded: Any) -> Transcript:
        if not isinstance(encoded, Encoded):
            kind = type(encoded).__name__
            raise InputError(f"The network must return a decoding.Encoded, not a {kind}.")
        frames = whole_number(f"The frames of utterance {name!r}", encoded.frames)
        # The slack keeps 0.07 * 100 from counting as more than 7.
        longest = math.ceil(min(self.max_ratio * frames - 1e-9, self.max_length or math.inf))
        shortest = math.ceil(min(self.min_ratio * frames - 1e-9, longest))
        network = Network(encoded.step, "step", self.start, self.columns)
        ended = self._search(network, self._other_parts(name, encoded), shortest, longest)
        beams: dict[str, Hypothesis] = {}
        for mean, acoustic, language, tokens in ended:
            if len(beams) < self.n_best and (text := self.alphabet.text(tokens)) not in beams:
                beams[text] = Hypothesis(
                    text=text, score=mean, acoustic_score=acoustic, lm_score=language, tokens=tokens
                )
        return make_transcript(name, list(beams.values()))

    def _other_parts(self, name: Any, encoded: Encoded) -> list[tuple[Part, float, int]]:
        """Return each score beside the attention's, with its weight and its kind."""
        parts: list[tuple[Part, float, int]] = []
        if self.ctc_weight and self.alphabet.blank is not None:
            if encoded.ctc is None:
                raise InputError("With ctc_weight, the network must return Encoded(ctc=emissions).")
            utterance = make_utterance(name, as_array(encoded.ctc, "Encoded.ctc"))
            check_utterance(utterance, self.alphabet)
            prefixes = scorers.CtcPrefixes(name, utterance.load(), self.alphabet.blank, self.end)
            parts.append((prefixes, self.ctc_weight, _ACOUSTIC))
        models: list[Part] = []
        if encoded.lm_step is not None:
            models.append(Network(encoded.lm_step, "lm_step", self.start, self.columns))
        if self.lm is not None and self.word_ids is not None:
            models.append(scorers.LabelModel(self.lm, self.word_ids))
        elif self.lm is not None:
            scorer = lm_scorer.assemble(
                self.labels, self.text, self.lm, self.tokens, 1.0, 0.0, self.guide
            )
            models.append(scorers.WordModel(scorer, self.end))
        return parts + [(model, self.lm_weight, _LANGUAGE) for model in models if self.lm_weight]

    def _search(
        self, network: Network, others: list[tuple[Part, float, int]], shortest: int, longest: int
    ) -> list[_Ended]:
        """Return the hypotheses that ended, the best first."""
        parts = [(network, 1 - self.ctc_weight, _ACOUSTIC), *others]
        scores: np.ndarray = np.zeros((1, 2))
        ended: list[_Ended] = []
        for length in range(longest + 1):
            candidates = self._candidates(network.scores(), only_end=length == longest)
            grown = np.repeat(scores[:, None], candidates.shape[1], axis=1)
            for part, weight, kind in parts:
                gains = part.gains(candidates)
                grown[:, :, kind] += weight * gains if weight else 0
            totals = grown.sum(axis=2)
            if length < shortest:
                totals[:, -1] = -np.inf
            order = np.argsort(-totals, axis=None, kind="stable")
            rows, columns = np.divmod(order[totals.flat[order] > -np.inf], totals.shape[1])
            ends = columns == totals.shape[1] - 1

            # An ending counts if it would have had a place in the beam.
            for row in rows[: self.width][ends[: self.width]]:
                ended.append(self._ended(network, row, grown[row, -1], length + 1))
            ended.sort(key=lambda each: -each.mean)
            rows, columns = rows[~ends][: self.width], columns[~ends][: self.width]
            if not len(rows) or self._is_settled(ended, totals[rows[0], columns[0]], length + 1):
                break
            scores = grown[rows, columns]
            for part, _, _ in parts:
                part.keep(rows, columns)
        # Where the network or CTC allows no ending, the beam is returned as it stands.
        return ended or [self._ended(network, *row, max(length, 1)) for row in enumerate(scores)]

    def _candidates(self, scores: np.ndarray, only_end: bool) -> np.ndarray:
        """Return each row's best labels, in the labels' order, and then the end."""
        barred = {x for x in (self.end, self.alphabet.blank) if x is not None and x < self.columns}
        count = min(math.ceil(_CANDIDATES * self.width), self.columns - len(barred))
        candidates = np.full((len(scores), 1 if only_end else count + 1), self.end, np.int64)
        if count and not only_end:
            costs = -scores
            costs[:, list(barred)] = np.nan  # Sorts after every other value, even an infinite one.
            candidates[:, :-1] = np.sort(np.argpartition(costs, count - 1, axis=1)[:, :count])
        return candidates

    def _ended(self, network: Network, row: int, scores: np.ndarray, steps: int) -> _Ended:
        acoustic, language = scores.tolist()
        tokens = tuple(network.tokens[row, len(self.start) :].tolist())
        return _Ended((acoustic + language) / steps, acoustic, language, tokens)

    def _is_settled(self, ended: list[_Ended], best_total: float, steps: int) -> bool:
        """Tell whether a beam's worth have ended, all with a better mean than any that goes on."""
        return len(ended) >= self.width and ended[self.width - 1].mean >= best_total / steps
