"""The language model that a user holds."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from shoal._errors import InputError
from shoal.pipeline.io.text import read_bytes, to_utf8
from shoal.tasks._jit import frozen
from shoal.tasks.decoding.lm import folders, saved
from shoal.tasks.decoding.lm.arpa import parse_arpa, word_id
from shoal.tasks.decoding.lm.kenlm import file as kenlm
from shoal.tasks.decoding.lm.kenlm.kernels import Hashed
from shoal.tasks.decoding.lm.kenlm.layout import MAGIC as KENLM_MAGIC
from shoal.tasks.decoding.lm.kernels import ABSENT, LOG_OF_ZERO, Tables
from shoal.tasks.decoding.lm.states import STATE, score_sentence, with_history
from shoal.tasks.decoding.pointers import check_is_fetched

_TAGS = re.compile(r"(?m)^<(?:/?s|unk)>\n", re.IGNORECASE)
_SAMPLE = 1000


class NgramModel:
    """A back-off n-gram model of words, word pieces or characters. Make one with `load`.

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
        hashed: Hashed | None = None,
        file: tuple[str, int] | None = None,
    ) -> None:
        self._tables = Tables._make([*map(frozen, tables[:4]), *tables[4:]])
        self.counts, self._vocabulary = counts, vocabulary
        #: KenLM's hash tables, which then hold the n-grams in place of our own.
        self._hashed = hashed
        #: The path and checksum of the file that is mapped.
        self._file = file

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        mmap: bool = True,
        words: Sequence[str] | str | os.PathLike[str] | None = None,
    ) -> "NgramModel":
        """Open an ARPA file, any of KenLM's binary files, or a file that `save` wrote.

        The kind of file is told by its content. An ARPA file or a KenLM trie is read into memory,
        at 24 to 32 bytes an n-gram, and may be compressed. No file can run code. In a model with no
        ``<unk>``, an unknown word has a log10 probability of -100.

        Parameters
        ----------
        path : str or path
            The file, or a folder that holds one model, such as Hugging Face's ``language_model``.
        mmap : bool
            Map a saved file, or KenLM's default "probing" kind, so that all processes of a machine
            share one copy. Workers then open it by its path, and nothing may write into it.
            Otherwise it is read into memory and sent to them, like an ARPA file.
        words : list of str or path, optional
            The model's words, for a binary file that was built without them. By default they are
            read from ``unigrams.txt`` beside it.

        Raises
        ------
        InputError
            If the file is missing or damaged. For an ARPA file, the message names the line.
        """
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"path must name a model's file, not be a {type(path).__name__}.")
        if os.path.isdir(path):
            path = folders.model_in(path)
        if saved.starts_with(path, saved.MAGIC):
            tables, counts, vocabulary, checksum = saved.read(path, mapped=mmap)
            source = (os.path.abspath(path), checksum) if mmap else None
            return cls(tables, counts, vocabulary, file=source)
        mapped = mmap and saved.starts_with(path, KENLM_MAGIC)
        content = saved.content_of(path, mapped) if mapped else read_bytes(path)
        if content[: len(KENLM_MAGIC)] != KENLM_MAGIC:
            return cls(*parse_arpa(_as_text(bytes(content), path), path))
        candidates = partial(folders.words_for, path, words)
        model = cls(*kenlm.read(np.frombuffer(content, np.uint8), path, candidates))
        if mapped and model._hashed is not None:
            model._file = os.path.abspath(path), saved.checksum_of(memoryview(content))
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model in a form that `load` maps into memory without parsing.

        A model from one of KenLM's "probing" files is written in that form, with its words.
        """
        if self._hashed is None:
            saved.write(path, self._tables, self.counts, self._vocabulary)
        else:
            kenlm.write(path, self._hashed, self._vocabulary)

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
        if self._hashed is not None and self._file:
            return _map_kenlm_again, (*self._file, self._vocabulary)
        if self._hashed is not None:
            return _from_hash_tables, (self._hashed.cells, self._vocabulary)
        if self._file:
            return _map_again, self._file
        return NgramModel, (self._tables, self.counts, self._vocabulary)

    def _digest_form(self) -> tuple[Any, ...]:
        """A checkpoint knows a model by its content, not by its path or how it is held."""
        return *self._tables, self._vocabulary, self._hashed and self._hashed.cells

    def _score(self, sentence: Any, bos: bool, eos: bool) -> tuple[float, int]:
        if not isinstance(sentence, str):
            raise InputError(f"A sentence must be text, not {sentence!r:.60}.")
        text = np.frombuffer(sentence.encode(errors="replace"), np.uint8)
        states = np.empty(1, self._state_type(STATE))
        return score_sentence(self._tables, self._hashed, states, text, bos, eos)

    def _state_type(self, record: np.dtype) -> np.dtype:
        """Return a record that has a context, with whatever else this model's state needs."""
        return record if self._hashed is None else with_history(record, self.order)

    def _id(self, word: str) -> int:
        return word_id(self._tables.lexicon, self._tables.outlooks, word)

    def _words(self) -> list[str]:
        """Return the words, without ``<s>``, ``</s>`` and ``<unk>``."""
        return _TAGS.sub("", self._vocabulary.tobytes().decode(errors="replace")).split("\n")[:-1]

    @cached_property
    def _chances(self) -> dict[str, float]:
        """The 1-gram probability of each single character, and of enough of the other words.

        Each of those also stands for the ones that were passed over.
        """
        words = self._words()
        longer = [word for word in words if len(word) > 1]
        step = len(longer) // _SAMPLE + 1
        weights = {word: 1 for word in words if len(word) == 1} | dict.fromkeys(
            longer[::step], step
        )
        log10p = [self.score(word, bos=False, eos=False) for word in weights]
        chances = 10 ** np.clip(log10p, LOG_OF_ZERO, 0) * [*weights.values()]
        return dict(zip(weights, chances.tolist(), strict=True))

    @cached_property
    def _characters(self) -> str:
        return "".join(sorted(set("".join(self._words()))))


def _as_text(content: bytes, path: object) -> bytes:
    check_is_fetched(content, path)
    try:
        return to_utf8(content, path)
    except InputError:
        if b"\\data\\" in content:
            raise
        raise InputError(
            f"{path} is not an ARPA file, a KenLM binary file or a model that shoal saved. "
            "If it is an archive, such as a .nemo file, unpack it."
        ) from None


def _map_again(path: str, checksum: int) -> NgramModel:
    _check_is_there(path)
    found = saved.read(path, mapped=True, checked=checksum)
    _check_is_unchanged(path, found.checksum == checksum)
    return NgramModel(found.tables, found.counts, found.vocabulary, file=(path, checksum))


def _map_kenlm_again(path: str, checksum: int, vocabulary: np.ndarray) -> NgramModel:
    _check_is_there(path)
    content = saved.content_of(path, mapped=True)
    _check_is_unchanged(path, saved.checksum_of(content) == checksum)
    parts = kenlm.reopen(np.frombuffer(content, np.uint8), path, vocabulary)
    return NgramModel(*parts, file=(path, checksum))


def _from_hash_tables(cells: np.ndarray, vocabulary: np.ndarray) -> NgramModel:
    return NgramModel(*kenlm.reopen(cells.view(np.uint8), "The model", vocabulary))


def _check_is_there(path: str) -> None:
    if not saved.starts_with(path, saved.MAGIC, KENLM_MAGIC):
        raise InputError(
            f"A worker cannot find the model {path}. Put it where every worker sees it, or send it "
            "to them: NgramModel.load(path, mmap=False)."
        )


def _check_is_unchanged(path: str, is_unchanged: bool) -> None:
    if not is_unchanged:
        raise InputError(f"The model {path} has changed since it was loaded. Load it again.")
