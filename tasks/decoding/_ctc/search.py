"""A CTC search with its settings checked, ready to run on one utterance after another."""

import copy
import inspect
import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from shoal._errors import InputError, real_number, whole_number
from shoal.tasks._jit import frozen
from shoal.tasks.decoding._ctc import lm_scorer
from shoal.tasks.decoding._ctc.hotwords import make_guide
from shoal.tasks.decoding._ctc.kernels.align import BAND, align
from shoal.tasks.decoding._ctc.kernels.frames import best_path
from shoal.tasks.decoding._ctc.kernels.prefixes import MOST_GAIN, UNKNOWN_OFFSET, Scorer, Tokens
from shoal.tasks.decoding._ctc.kernels.pruning import Pruning
from shoal.tasks.decoding._ctc.kernels.search import beam_search, spell_out
from shoal.tasks.decoding._ctc.lm_units import pair_with_model
from shoal.tasks.decoding.io.emissions import Utterance, bad_frame
from shoal.tasks.decoding.lm.kernels import ABSENT, BYTE_BITS, WORD_END
from shoal.tasks.decoding.results import Hypothesis, Transcript, Word, make_transcript
from shoal.tasks.decoding.scripts import unspaced_breaks
from shoal.tasks.decoding.vocabulary import Alphabet

# Few enough to stay in the processor's cache.
_FIRST_NODES = 1 << 12
_WIDEST_BEAM = 100_000
# A step holds every hypothesis with every label that it tries.
_MOST_EXTENSIONS = 50_000_000


class Search:
    """The arguments are those of `ctc`. The utterances serve only to check that `lm` suits them."""

    #: Set only for a model of pieces or characters.
    tokens: Tokens | None = None

    def __init__(
        self,
        alphabet: Alphabet,
        utterances: Sequence[Utterance] = (),
        *,
        beam_width: Any = 100,
        lm: Any = None,
        lm_unit: Any = None,
        alpha: Any = 0.5,
        beta: Any = 1.5,
        n_best: Any = 1,
        hotwords: Any = None,
        hotword_weight: Any = 10.0,
        lexicon: Any = None,
        word_times: Any = False,
        frame_rate: Any = None,
        label_cutoff: Any = -5.0,
        beam_threshold: Any = 10.0,
    ) -> None:
        width, n_best = beam_sizes(beam_width, n_best)
        least_chance, least_ratio = _thresholds(label_cutoff, beam_threshold)
        self.alpha = lm_scorer.checked_weight("alpha", alpha, 0)
        self.beta = lm_scorer.checked_weight("beta", beta)
        if frame_rate is not None:
            frame_rate = real_number("frame_rate", frame_rate, 0, exclusive=True)
        self.alphabet, self.word_times, self.frame_rate = alphabet, bool(word_times), frame_rate

        self.lm = lm_scorer.as_model(lm)
        fold, tokens = pair_with_model(alphabet, self.lm, lm_unit, utterances)
        if tokens is not None:
            self.tokens = tokens
        self.labels, self.text = lm_scorer.label_table(alphabet, fold)
        self.guide, self.hot = make_guide(
            alphabet, fold, hotwords, hotword_weight, lexicon, lm is not None and tokens is None
        )
        self.greedy = width == 1 and lm is None and lexicon is None and not self.hot.text
        # A lexicon may forbid the likeliest labels, so only the threshold can say which to try.
        least_chance *= lexicon is None
        self.labels["least_chance"] = least_chance
        if self.hot.heaviest:
            self.labels["least_chance"][self._in_hotwords()] *= math.exp(-self.hot.heaviest)
        lowest_chance = float(self.labels["least_chance"].min())
        # A frame's probabilities sum to 1, so few can pass a high cut-off.
        check_extensions(width, min(len(self.labels), int(1 / max(lowest_chance, 1e-9)) + 1))
        self.pruning = Pruning(width, n_best, least_chance, lowest_chance, least_ratio)

    def weighted(self, alpha: float, beta: float) -> "Search":
        """Return the same search with other weights for the language model."""
        if (alpha, beta) not in self._reweighted:
            twin = copy.copy(self)
            twin.alpha, twin.beta = alpha, beta
            self._reweighted[alpha, beta] = twin
        return self._reweighted[alpha, beta]

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is derived, which would carry the arrays of a model that is mapped."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _reweighted(self) -> dict[tuple[float, float], "Search"]:
        return {}

    @cached_property
    def _scorer(self) -> Scorer:
        """Give the labels their bounds, by which the kernel passes over what cannot survive."""
        labels, breaks = self.labels.copy(), self.labels["breaks"]
        most_gain = stray_gain = self.hot.steepest * (labels["stop"] - labels["middle"] + breaks)
        if self.tokens is not None:
            most_gain += max(self.beta, 0) * (1 if len(self.tokens.pieces) else self._characters())
        elif self.lm is not None:
            # Ending an unknown word takes back a penalty of any size.
            most_gain[breaks] += max(self.beta, 0) if self.guide.closed else np.inf
        if self.lm is not None and self.tokens is None and self.guide.root == ABSENT:
            unknown_word = self.alpha * math.log(10) * UNKNOWN_OFFSET + self.beta
            stray_gain = np.where(breaks, unknown_word, UNKNOWN_OFFSET)
        labels["most_factor"] = np.exp(most_gain.clip(-MOST_GAIN, MOST_GAIN))
        labels["most_stray_factor"] = np.exp(stray_gain.clip(-MOST_GAIN, MOST_GAIN))
        labels["most_stray_factor"] *= not self.guide.closed
        first_bytes = self.text.take(labels["middle"], mode="clip").astype(np.int64)
        labels["bit"] = np.where(breaks, WORD_END, 1 << first_bytes % BYTE_BITS)
        return lm_scorer.assemble(
            labels, self.text, self.lm, self.tokens, self.alpha, self.beta, self.guide
        )

    def _characters(self) -> np.ndarray:
        """Count the characters that each label gives a model, with the one before a word."""
        text, bounds = self.text.tobytes(), self.labels[["middle", "stop"]].tolist()
        counts = [len(text[start:stop].decode(errors="surrogateescape")) for start, stop in bounds]
        return 1 + np.array(counts)

    def _in_hotwords(self) -> list[bool]:
        """Tell the labels that a hotword may need, which include the blank."""
        text, bounds = self.text.tobytes(), self.labels[["breaks", "middle", "stop"]].tolist()
        return [b" " * breaks + text[start:stop] in self.hot.text for breaks, start, stop in bounds]

    @property
    def nbytes(self) -> int:
        """What a plan reports as shared."""
        parts = (self.labels, self.text, *self.guide, *self._scorer.model)
        parts += self._scorer.hashed or ()
        return sum(getattr(part, "nbytes", 0) for part in parts)

    def decode(self, name: Any, frames: np.ndarray, frame_rate: float | None = None) -> Transcript:
        """Decode read-only float32 frames, which have a column for each label."""
        frame_rate = frame_rate or self.frame_rate
        if self.greedy:
            return make_transcript(name, [self._best_path(name, frames, frame_rate)])
        bad, endings, paths, spelt = beam_search(frames, self._scorer, self.pruning, _FIRST_NODES)
        if bad >= 0:
            raise bad_frame(name, frames, bad)
        beams, texts, path_start, text_start = [], spelt.tobytes(), 0, 0
        for score, lm_score, hotword_score, _, path_stop, text_stop in endings.tolist():
            hypothesis = Hypothesis(
                text=texts[text_start:text_stop].decode(errors="replace"),
                score=score,
                acoustic_score=score - lm_score - hotword_score,
                lm_score=lm_score,
                hotword_score=hotword_score,
                words=self._words(frames, paths[path_start:path_stop], frame_rate),
            )
            beams.append(hypothesis)
            path_start, text_start = path_stop, text_stop
        return make_transcript(name, beams)

    def _best_path(self, name: Any, frames: np.ndarray, frame_rate: float | None) -> Hypothesis:
        labels, letters = self._scorer.labels, self._scorer.text
        path, chances = np.empty((len(frames), 2), np.int32), np.empty(len(labels), np.float32)
        bad, count, score = best_path(frames, labels, chances, path)
        if bad >= 0:
            raise bad_frame(name, frames, bad)
        path = path[:count]
        sizes = labels["middle"][path[:, 0]] - labels["start"][path[:, 0]]
        spelt = np.empty(count + int(sizes.sum()), np.uint8)
        end = spell_out(path, labels, letters, spelt, 0)
        text = spelt[:end].tobytes().decode(errors="replace")
        words = self._words(frames, path, frame_rate)
        return Hypothesis(text=text, score=score, acoustic_score=score, words=words)

    def _words(self, frames: np.ndarray, path: np.ndarray, rate: float | None) -> tuple[Word, ...]:
        if not self.word_times:
            return ()
        labels = self._scorer.labels
        quiet, spans = frozen(np.flatnonzero(labels["letters"] == 0)), np.zeros((len(path), 3))
        chances, moves = np.empty(len(labels), np.float32), np.empty((len(frames), BAND), np.int8)
        align(frames, labels, quiet, path, chances, np.zeros(2 * len(path) + 1), moves, spans)

        spellings = [self.alphabet.spellings[column] for column in path[:, 0].tolist()]
        firsts = [step for step, text in enumerate(spellings) if not step or text[0] == " "]
        if self.tokens is not None or not self.alphabet.separates_words:
            firsts = sorted({*firsts, *unspaced_breaks(spellings)})
        starts, ends = (spans.T[:2] / rate if rate else spans.T[:2].astype(int)).tolist()
        peaks = spans[:, 2].tolist()
        words = []
        for first, stop in pairwise([*firsts, len(path)]):
            first += spellings[first] == " "
            for text in self.alphabet.text(path[first:stop, 0].tolist()).split(" "):
                if text:
                    confidence = math.prod(peaks[first:stop])
                    words.append(Word(text, starts[first], ends[stop - 1], confidence))
        return tuple(words)


def check_options(taker: str, options: Iterable[str], barred: Iterable[str]) -> None:
    """Refuse the names that are not options of a `Search`, or are `barred`."""
    known = [name for name in [*inspect.signature(Search).parameters][2:] if name not in barred]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"{taker} takes no option {unknown[0]}. It takes {', '.join(known)}.")


def beam_sizes(beam_width: Any, n_best: Any) -> tuple[int, int]:
    """Return the beam's width and the number of texts wanted, or refuse them."""
    width = whole_number("beam_width", beam_width, 1)
    if width > _WIDEST_BEAM:
        raise InputError(
            f"beam_width is {width:,}, and the limit is {_WIDEST_BEAM:,}. Beyond a few thousand, "
            "a wider beam only takes longer."
        )
    wanted = width if n_best is None else whole_number("n_best", n_best, 1)
    if wanted > width:
        raise InputError(f"n_best is {wanted}, but beam_width is only {width}. Widen the beam.")
    return width, wanted


def check_extensions(width: int, labels: int) -> None:
    """Refuse a beam that is too wide for the number of labels that a step may try."""
    if width * labels > _MOST_EXTENSIONS:
        raise InputError(
            f"A step may try {labels:,} labels on each of {width:,} hypotheses, and the limit is "
            f"{_MOST_EXTENSIONS:,} in all. Lower beam_width to {_MOST_EXTENSIONS // labels:,}."
        )


def _thresholds(label_cutoff: Any, beam_threshold: Any) -> tuple[float, float]:
    least_chance = least_ratio = 0.0
    if label_cutoff is not None:
        if (cutoff := real_number("label_cutoff", label_cutoff)) > 0:
            raise InputError(f"label_cutoff is a log-probability, so at most 0, not {cutoff:g}.")
        least_chance = math.exp(cutoff)
    if beam_threshold is not None:
        least_ratio = math.exp(-real_number("beam_threshold", beam_threshold, 0, exclusive=True))
    return least_chance, least_ratio
