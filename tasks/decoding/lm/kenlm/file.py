"""Open one of KenLM's binary files, of any kind."""

import os
import warnings
from collections.abc import Callable

import numpy as np

from shoal._atomic import atomic_write
from shoal._errors import InputError
from shoal.tasks.decoding.lm.arpa import MOST_IDS, make_tables, make_trie, word_id
from shoal.tasks.decoding.lm.arpa_kernels import find_words
from shoal.tasks.decoding.lm.kenlm import layout
from shoal.tasks.decoding.lm.kenlm.kernels import Hashed
from shoal.tasks.decoding.lm.kenlm.probing import Probing
from shoal.tasks.decoding.lm.kenlm.trie import Trie
from shoal.tasks.decoding.lm.kernels import CONTEXT, Tables, edge_table

Parts = tuple[Tables, tuple[int, ...], np.ndarray, Hashed | None]


def read(content: np.ndarray, path: object, candidates: Callable[[], list[bytes]]) -> Parts:
    """Return a model's tables, counts and words, and KenLM's own tables if it has to keep them.

    `candidates` is asked for words only if the file lacks their spellings.
    """
    cursor, header, body = _open(content, path)
    if header.has_words:
        return _parts(header, body, layout.read_words(cursor, body.word_count), path)
    words = layout.match_words(body.numbers(), body.word_count, candidates())
    lacking = words.count(layout.UNKNOWN) - 1
    if not set(words) - {layout.UNKNOWN, b"<s>", b"</s>"}:
        raise InputError(f"None of the words given for {path} is in it. Are they in its case?")
    if lacking:
        warnings.warn(
            f"The list of words for {path} lacks {lacking:,} of the model's {len(words):,}. "
            "They will count as unknown.",
            stacklevel=3,
        )
    return _parts(header, body, words, path)


def reopen(content: np.ndarray, path: object, vocabulary: np.ndarray) -> Parts:
    """Do as `read` did before, when it returned this vocabulary."""
    _, header, body = _open(content, path)
    return _parts(header, body, vocabulary.tobytes().split(b"\n")[:-1], path)


def write(path: str | os.PathLike[str], hashed: Hashed, vocabulary: np.ndarray) -> None:
    """Write hash tables as KenLM does, with their words."""
    content = hashed.cells.view(np.uint8).data
    with atomic_write(path) as file:
        file.write(bytes(content[: layout.HAS_WORDS_AT]) + b"\1")
        file.write(content[layout.HAS_WORDS_AT + 1 :])
        file.write(vocabulary.tobytes().replace(b"\n", b"\0"))


def _open(content: np.ndarray, path: object) -> tuple[layout.Cursor, layout.Header, Trie | Probing]:
    cursor = layout.Cursor(content, path)
    header = layout.read_header(cursor)
    return cursor, header, (Trie if header.kind >= layout.TRIE else Probing)(cursor, header)


def _parts(header: layout.Header, body: Trie | Probing, words: list[bytes], path: object) -> Parts:
    text = b"\n".join([*words, b""])
    if len(text) + len(words) >= MOST_IDS or (
        isinstance(body, Trie) and sum(header.counts) >= MOST_IDS
    ):
        raise InputError(f"{path} is too large: prune it to under 2 billion n-grams.")
    vocabulary, (lexicon, outlooks) = np.frombuffer(text, np.uint8), make_trie(text)
    spelt = np.empty(len(words), np.int64)
    find_words(vocabulary, lexicon, spelt)
    # A word with no spelling of its own gets an id that no text leads to.
    ids, (nodes, firsts) = len(outlooks) + np.arange(len(words)), np.unique(spelt, True)
    ids[firsts] = nodes
    if isinstance(body, Trie):
        return make_tables(lexicon, outlooks, *body.tables(ids)), header.counts, vocabulary, None
    tables = make_tables(lexicon, outlooks, edge_table(0), np.zeros(1, CONTEXT))
    hashed = body.hashed(ids, len(outlooks), word_id(lexicon, outlooks, "<s>"))
    return tables, header.counts, vocabulary, hashed
