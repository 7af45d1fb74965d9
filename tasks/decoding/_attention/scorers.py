"""The scores that join the attention's. Each follows one beam, a step at a time.

`gains` takes a row of candidate labels for each hypothesis, and returns what each would add to the
log score. `keep` then names the (row, column) of each candidate that makes the next beam.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from shoal._errors import InputError
from shoal.tasks.decoding._attention.kernels import extend_masses, score_labels, score_words
from shoal.tasks.decoding._ctc.kernels.frames import survey, weigh
from shoal.tasks.decoding._ctc.kernels.prefixes import Scorer, plant
from shoal.tasks.decoding.io.emissions import as_array, as_frames, bad_frame
from shoal.tasks.decoding.lm.model import NgramModel
from shoal.tasks.decoding.lm.states import STATE, begin_sentence

Step = Callable[[np.ndarray, np.ndarray], Any]


class Part(Protocol):
    def gains(self, candidates: np.ndarray) -> np.ndarray: ...

    def keep(self, rows: np.ndarray, columns: np.ndarray) -> None: ...


class Network:
    """A user's step function, with the tokens and the parents that it is to be given."""

    def __init__(self, step: Step, name: str, start: tuple[int, ...], labels: int) -> None:
        self._step, self._name, self._labels = step, name, labels
        self.tokens, self._parents = np.array([start], np.int64), np.zeros(1, np.int64)
        self._scores: np.ndarray | None = None

    def scores(self) -> np.ndarray:
        """Return each hypothesis's log-probabilities for the next label. It asks once a step."""
        if self._scores is None:
            logits = as_array(self._step(self.tokens.copy(), self._parents.copy()), self._name)
            wanted = (len(self.tokens), self._labels)
            if logits.shape != wanted or logits.dtype.kind not in "fiu":
                raise InputError(
                    f"{self._name} returned {logits.dtype} of shape {logits.shape}, but must "
                    f"return scores for the next label alone: (hypotheses, labels), here {wanted}."
                )
            logits = logits.astype(np.result_type(logits, np.float32), copy=False)
            top = logits.max(axis=1, keepdims=True)
            if not (top < np.inf).all():
                raise InputError(f"{self._name} returned NaN or +inf after {self.tokens[0]}.")
            shifted = logits - np.where(top > -np.inf, top, 0)
            # A row's sum is at least 1, unless the row allows no label at all.
            shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True).clip(1))
            self._scores = shifted
        return self._scores

    def gains(self, candidates: np.ndarray) -> np.ndarray:
        self._candidates = candidates
        return np.take_along_axis(self.scores(), candidates, axis=1).astype(np.float64)

    def keep(self, rows: np.ndarray, columns: np.ndarray) -> None:
        self.tokens = np.column_stack([self.tokens[rows], self._candidates[rows, columns]])
        self._parents, self._scores = rows.astype(np.int64), None


class CtcPrefixes:
    """The probability that CTC's output starts with a prefix (Watanabe et al., 2017)."""

    def __init__(self, name: Any, emissions: np.ndarray, blank: int, end: int) -> None:
        frames = as_frames(emissions)
        length, linear = survey(frames)
        chances = np.empty((length, frames.shape[1]), np.float32)
        totals = np.array([weigh(frames, frame, linear, chances[frame]) for frame in range(length)])
        if not np.isfinite(totals).all():
            raise bad_frame(name, frames, int(np.isfinite(totals).argmin()))
        #: A row for each label, so that the candidates' rows are gathered quickly.
        self._chances = np.ascontiguousarray((chances[totals > 0] / totals[totals > 0, None]).T)
        self._end, self._blank = end, self._log_chances(blank)
        only_blanks = np.concatenate([[0.0], np.cumsum(self._blank)])
        #: (hypotheses, all paths or those that end in a blank, frames so far)
        self._masses = np.array([[only_blanks, only_blanks]])
        self._last, self._totals = np.array([-1]), np.zeros(1)

    def gains(self, candidates: np.ndarray) -> np.ndarray:
        before = self._masses[:, :, :-1]
        top = before.max(axis=2, keepdims=True, initial=-np.inf)
        top[top == -np.inf] = 0
        # Summing over the frame at which the label starts is one product for all the candidates.
        sums = np.exp(before - top) @ self._chances[candidates].transpose(0, 2, 1)
        with np.errstate(divide="ignore"):
            either = np.log(sums) + top
        totals = np.where(candidates == self._last[:, None], either[:, 1], either[:, 0])
        totals = np.where(candidates == self._end, self._masses[:, :1, -1], totals)
        self._candidates, self._next_totals = candidates, totals
        return totals - self._totals[:, None]

    def keep(self, rows: np.ndarray, columns: np.ndarray) -> None:
        labels = self._candidates[rows, columns]
        masses = np.empty((len(rows), *self._masses.shape[1:]))
        for row, label, child in zip(rows, labels, masses, strict=True):
            inflow = self._masses[row, int(label == self._last[row])]
            extend_masses(self._log_chances(label), self._blank, inflow, child)
        self._masses, self._last, self._totals = masses, labels, self._next_totals[rows, columns]

    def _log_chances(self, label: int) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self._chances[label])


class WordModel:
    """An n-gram model of words or characters, scoring each as it ends, as in the CTC search."""

    def __init__(self, scorer: Scorer, end: int) -> None:
        self._scorer, self._end, self._nodes = scorer, end, np.empty(1, scorer.no_nodes.dtype)
        plant(self._nodes[0], scorer)

    def gains(self, candidates: np.ndarray) -> np.ndarray:
        nodes = np.empty(len(candidates) + candidates.size, self._nodes.dtype)
        gains = np.empty(candidates.shape)
        nodes[: len(candidates)] = self._nodes
        score_words(nodes, candidates, self._end, self._scorer, gains)
        self._children = nodes[len(candidates) :].reshape(candidates.shape)
        return gains

    def keep(self, rows: np.ndarray, columns: np.ndarray) -> None:
        self._nodes = self._children[rows, columns]


class LabelModel:
    """An n-gram model whose words are the labels. `words` holds each label's id in it."""

    def __init__(self, lm: NgramModel, words: np.ndarray) -> None:
        self._model, self._words = (lm._tables, lm._hashed), words
        self._states = np.empty(1, lm._state_type(STATE))
        begin_sentence(*self._model, self._states[0], True)

    def gains(self, candidates: np.ndarray) -> np.ndarray:
        gains, states = np.empty(candidates.size), self._states.repeat(candidates.shape[1])
        score_labels(*self._model, states, self._words[candidates].ravel(), gains)
        self._following = states.reshape(candidates.shape)
        return gains.reshape(candidates.shape)

    def keep(self, rows: np.ndarray, columns: np.ndarray) -> None:
        self._states = self._following[rows, columns]
