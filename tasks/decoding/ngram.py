"""The word model that a user holds."""

import os
from dataclasses import dataclass

from shoal.cluster.errors import InputError
from shoal.tasks.decoding.arpa import read_arpa, word_id
from shoal.tasks.decoding.ngram_kernel import ABSENT, ROOT, Tables, score_word


@dataclass(frozen=True, eq=False, repr=False)
class NgramModel:
    """A back-off n-gram model of words. Make one with `NgramModel.load`.

    Attributes
    ----------
    counts : tuple of int
        The number of 1-grams, of 2-grams, and so on.
    """

    _tables: Tables
    counts: tuple[int, ...]
    _vocabulary: str

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "NgramModel":
        """Read an ARPA file of any order, plain or gzipped.

        Raises
        ------
        InputError
            If the file is missing or damaged. The message names the line.
        """
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"path must name an ARPA file, not be a {type(path).__name__}.")
        return cls(*read_arpa(path))

    @property
    def order(self) -> int:
        """The number of words in the longest n-grams."""
        return len(self.counts)

    def score(self, sentence: str, *, bos: bool = True, eos: bool = True) -> float:
        """Return the log10 probability of a sentence, as KenLM's `Model.score` does.

        Parameters
        ----------
        sentence : str
            Words between spaces, in the model's own case. Unknown ones count as ``<unk>``.
        bos, eos : bool
            Whether to begin after ``<s>``, and whether to end with ``</s>``.
        """
        tables = self._tables
        words = [self._id(word.decode()) for word in sentence.encode(errors="replace").split()]
        words = [tables.unknown if word == ABSENT else word for word in words]
        if eos and tables.end != ABSENT:
            words.append(tables.end)
        total, context = 0.0, tables.start if bos else ROOT
        for word in words:
            log10p, context = score_word(tables.ngrams, tables.contexts, context, word)
            total += log10p
        return total

    def __contains__(self, word: str) -> bool:
        return self._id(word) != ABSENT

    def __repr__(self) -> str:
        return f"<NgramModel: order {self.order}, {sum(self.counts):,} n-grams>"

    def _id(self, word: str) -> int:
        return word_id(self._tables.lexicon, self._tables.is_word, word)
