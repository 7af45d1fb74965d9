"""The word model that a user holds."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from shoal._errors import InputError
from shoal.tasks._jit import frozen
from shoal.tasks.decoding.lm import saved
from shoal.tasks.decoding.lm.arpa import read_arpa, word_id
from shoal.tasks.decoding.lm.kernels import ABSENT, Tables, score_sentence

_TAGS = re.compile(r"(?m)^<(?:/?s|unk)>\n", re.IGNORECASE)


class NgramModel:
    """A back-off n-gram model of words. Make one with `NgramModel.load`.

    Attributes
    ----------
    counts : tuple of int
        The number of 1-grams, of 2-grams, and so on.
    """

    def __init__(
        self,
        tables: Tables,
        counts: tuple[int, ...],
        vocabulary: np.ndarray,
        file: tuple[str, int] | None = None,
    ) -> None:
        self._tables = Tables._make([*map(frozen, tables[:4]), *tables[4:]])
        self.counts, self._vocabulary = counts, vocabulary
        #: The path and checksum of the file that is mapped.
        self._file = file

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, mmap: bool = True) -> "NgramModel":
        """Read an ARPA file, plain or compressed, or open a file that `save` wrote.

        Parameters
        ----------
        path : str or path
        mmap : bool
            Map a saved file, so that all processes of a machine share one copy. Workers then open
            it by its path. Otherwise it is read into memory and sent to them, like an ARPA file.

        Raises
        ------
        InputError
            If the file is missing or damaged. For an ARPA file, the message names the line.
        """
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"path must name a model's file, not be a {type(path).__name__}.")
        if not saved.is_saved(path):
            return cls(*read_arpa(path))
        tables, counts, vocabulary, checksum = saved.read(path, mapped=mmap)
        return cls(tables, counts, vocabulary, (os.path.abspath(path), checksum) if mmap else None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model in a form that `load` maps into memory without parsing."""
        saved.write(path, self._tables, self.counts, self._vocabulary)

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
        return self._score(sentence, bool(bos), bool(eos))[0]

    def perplexity(self, sentences: str | Iterable[Any]) -> float:
        """Return the perplexity of a sentence, or of many together, such as a `Corpus`.

        Each word counts, unknown ones too, and so does each sentence's end.
        """
        if isinstance(sentences, Mapping):
            sentences = sentences.values()
        elif isinstance(sentences, str) or not isinstance(sentences, Iterable):
            sentences = [sentences]
        total, count = 0.0, 0
        for sentence in sentences:
            log10p, scored = self._score(getattr(sentence, "text", sentence), True, True)
            total, count = total + log10p, count + scored
        if not count:
            raise InputError("sentences holds no words, so there is no perplexity.")
        with np.errstate(over="ignore"):
            return float(np.power(10.0, -total / count))

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self._id(word) != ABSENT

    def __repr__(self) -> str:
        return f"<NgramModel: order {self.order}, {sum(self.counts):,} n-grams>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._file:
            return _map_again, self._file
        return NgramModel, (self._tables, self.counts, self._vocabulary)

    def _score(self, sentence: Any, bos: bool, eos: bool) -> tuple[float, int]:
        if not isinstance(sentence, str):
            raise InputError(f"A sentence must be text, not {sentence!r:.60}.")
        text = np.frombuffer(sentence.encode(errors="replace"), np.uint8)
        return score_sentence(self._tables, text, bos, eos)

    def _id(self, word: str) -> int:
        return word_id(self._tables.lexicon, self._tables.outlooks, word)

    def _words(self) -> list[str]:
        """Return the words, without ``<s>``, ``</s>`` and ``<unk>``."""
        return _TAGS.sub("", self._vocabulary.tobytes().decode(errors="replace")).split("\n")[:-1]

    @cached_property
    def _characters(self) -> str:
        return "".join(sorted(set("".join(self._words()))))


def _map_again(path: str, checksum: int) -> NgramModel:
    if not saved.is_saved(path):
        raise InputError(
            f"A worker cannot find the model {path}. Put it where every worker sees it, or send it "
            "to them: NgramModel.load(path, mmap=False)."
        )
    found = saved.read(path, mapped=True, checked=checksum)
    if found.checksum != checksum:
        raise InputError(f"The model {path} has changed since it was loaded. Load it again.")
    return NgramModel(found.tables, found.counts, found.vocabulary, (path, checksum))
