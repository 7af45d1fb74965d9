"""KenLM's tries, copied into the tables of `lm.kernels`.

The trie reads an n-gram backwards: an entry holds its first word, and hangs under the entry of the
rest. Each order is an array of records of a few bits, sorted by parent and then by word, in which
an entry points to its first child.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shoal.tasks.decoding.lm.kenlm import layout
from shoal.tasks.decoding.lm.kenlm.kernels import FILLER_ROUNDING, add_edges
from shoal.tasks.decoding.lm.kenlm.layout import Cursor, Header
from shoal.tasks.decoding.lm.kernels import ABSENT, CONTEXT, LOG_OF_ZERO, edge_table

_UNIGRAM = np.dtype([("log10p", "<f4"), ("backoff", "<f4"), ("first_child", "<i8")])
_QUANTISER_VERSION, _MOST_QUANTISED_BITS = 2, 25


class _Packed(NamedTuple):
    """The records of one order above the first."""

    content: np.ndarray
    #: The bits of the word, of two weights and of the pointer.
    widths: tuple[int, int, int, int]
    #: If it is quantised, the values for which the codes of log10p and of backoff stand.
    centres: tuple[np.ndarray, np.ndarray] | None
    #: For each value of a pointer's high bits, the first record that has it.
    high_starts: np.ndarray

    def field(self, place: int, count: int) -> np.ndarray:
        bits = np.arange(count) * sum(self.widths) + sum(self.widths[:place])
        at_each_byte = np.ndarray(len(self.content) - 7, "<i8", self.content, strides=(1,))
        return at_each_byte[bits >> 3] >> (bits & 7) & (1 << self.widths[place]) - 1

    def weights(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        first, second = (self.field(place, count).astype(np.uint32) for place in (1, 2))
        if self.centres is None:  # A log-probability is stored without its sign.
            return -first.view(np.float32), second.view(np.float32)
        return self.centres[0][second], self.centres[1][first]

    def first_children(self, count: int) -> np.ndarray:
        high = np.searchsorted(self.high_starts, np.arange(count + 1), "right") - 1
        return high << self.widths[3] | self.field(3, count + 1)


class Trie:
    """Takes its parts from the cursor, which is left at the words."""

    def __init__(self, cursor: Cursor, header: Header) -> None:
        self._cursor, self._counts = cursor, header.counts
        counts = header.counts
        self.word_count = int(cursor.take("<u8", 1)[0]) + 1
        self._hashes = cursor.take("<u8", counts[0])[: self.word_count - 1]
        cursor.check(self.word_count == counts[0])
        is_quantised = header.kind in (layout.QUANTISED, layout.QUANTISED_COMPRESSED)
        centres = [*self._centres()] if is_quantised else [None] * len(counts[1:])
        self._unigrams = cursor.take(_UNIGRAM, counts[0] + 2)
        self._is_compressed = header.kind >= layout.COMPRESSED
        self._packed = [self._order(*each) for each in enumerate(centres, 1)]

    def numbers(self) -> dict[int, int]:
        """Return the number of each word, by its hash."""
        return {key: number for number, key in enumerate(self._hashes.tolist(), 1)}

    def tables(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the n-grams and the contexts. `ids` has our id for each of KenLM's words."""
        counts, check = self._counts, self._cursor.check
        ngrams, contexts = edge_table(sum(counts)), np.zeros(1 + sum(counts[:-1]), CONTEXT)
        # These describe the order below, which at first holds only the empty n-gram.
        keys = prefixes = last_words = np.zeros(1, np.int64)
        below, first = 0, 1
        lower, fillers, suspects = np.zeros(1), np.zeros(len(contexts), bool), []
        for order, (words, parents, log10p, backoff) in enumerate(self._entries(), 1):
            if order == 1:
                prefixes, last_words = parents, ids
            else:
                # An n-gram less its last word hangs under its parent less that word.
                wanted = prefixes[parents] * counts[0] + words
                prefixes, last_words = np.searchsorted(keys, wanted), last_words[parents]
                check((prefixes < len(keys)).all() and (keys[prefixes] == wanted).all())
            keys = parents * counts[0] + words
            check((words < counts[0]).all() and (np.diff(keys) > 0).all())
            check((log10p < np.inf).all() and (backoff < np.inf).all())
            targets, log10p = below + parents, _finite(log10p)
            bare = np.flatnonzero((backoff == 0) & (1 < order < len(counts)))
            shorter, found = lower[parents[bare]], log10p[bare]
            error = abs(shorter + contexts["backoff"][below + prefixes[bare]] - found)
            bare = bare[error <= FILLER_ROUNDING * abs(shorter + found)]
            # One that only looks like a filler may be the context of a true n-gram.
            fillers[np.delete(below + prefixes, bare)] = False
            fillers[first + bare], lower = True, log10p
            suspects.append((first + bare, below + prefixes[bare]))
            if order < len(counts):
                own = contexts[first : first + len(words)]
                own["backoff"], own["shorter"] = _finite(backoff), targets
                targets = first + np.arange(len(words))
            add_edges(ngrams, below + prefixes, last_words, targets, log10p)
            below, first = first, first + len(words)
        _pass_over(fillers, suspects, ngrams, contexts)
        return ngrams, contexts

    def _entries(self) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield each order's first words, parents, log-probabilities and backoffs."""
        above, unigrams = self._counts[0], self._unigrams[: self._counts[0]]
        yield np.arange(above), np.zeros(above, np.int64), unigrams["log10p"], unigrams["backoff"]
        starts = self._unigrams["first_child"][: above + 1]
        for packed, count in zip(self._packed, self._counts[1:], strict=True):
            is_within = starts[0] == 0 and starts[-1] == count
            self._cursor.check(is_within and (starts[:-1] <= starts[1:]).all())
            parents = np.repeat(np.arange(above), np.diff(starts))
            yield packed.field(0, count), parents, *packed.weights(count)
            starts, above = packed.first_children(count), count

    def _centres(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        take = self._cursor.take
        version, *bits = take(np.uint8, 8)[:3].tolist()
        self._cursor.check(version == _QUANTISER_VERSION and max(bits) <= _MOST_QUANTISED_BITS)
        for _ in self._counts[2:]:
            yield take("<f4", 1 << bits[0]), take("<f4", 1 << bits[1])
        yield take("<f4", 1 << bits[0]), np.zeros(1, np.float32)

    def _order(self, index: int, centres: tuple[np.ndarray, np.ndarray] | None) -> _Packed:
        count, is_top = self._counts[index], index == len(self._counts) - 1
        children = 0 if is_top else self._counts[index + 1]
        pointer_bits, high_starts = children.bit_length(), np.zeros(1, np.int64)
        self._cursor.check(children < 2**57)
        if self._is_compressed and not is_top:
            pointer_bits, high_starts = self._compressed_pointers(count, children)
        first, second = 31, 0 if is_top else 32
        if centres is not None:
            second, first = (len(values).bit_length() - 1 for values in centres)
        widths = (self._counts[0].bit_length(), first, second, pointer_bits)
        content = self._cursor.take(np.uint8, ((count + 1) * sum(widths) + 7) // 8 + 8)
        return _Packed(content, widths, centres, high_starts)

    def _compressed_pointers(self, count: int, children: int) -> tuple[int, np.ndarray]:
        """Return the bits that a pointer keeps in its record, and the table of the rest."""
        cursor, bits = self._cursor, children.bit_length()
        padding = -cursor.offset % 8
        version, most = cursor.take(np.uint8, 8 + padding)[:2].tolist()
        cursor.check(version == 0)
        # The split is not stored. It is the one that makes the file smallest.
        splits = range(min(bits, most) + 1)
        high = min(splits, key=lambda n: (children >> bits - n) * 64 - (count + 1) * n)
        high_starts = cursor.take("<i8", (children >> bits - high) + 1)
        cursor.take(np.uint8, 7 - padding)
        return bits - high, high_starts


def _pass_over(
    fillers: np.ndarray,
    suspects: list[tuple[np.ndarray, np.ndarray]],
    ngrams: np.ndarray,
    contexts: np.ndarray,
) -> None:
    """Lead past fillers to their suffixes. `suspects` has each order's, with their contexts."""
    for ids, prefixes in reversed(suspects):
        fillers[prefixes[~fillers[ids]]] = False
    if not fillers.any():
        return
    stand_ins = np.arange(len(contexts), dtype=np.int32)
    for ids in (ids[fillers[ids]] for ids, _ in suspects):
        stand_ins[ids] = stand_ins[contexts["shorter"][ids]]
    contexts["shorter"] = stand_ins[contexts["shorter"]]
    ngrams["target"] = np.where(ngrams["target"] == ABSENT, ABSENT, stand_ins[ngrams["target"]])


def _finite(weights: np.ndarray) -> np.ndarray:
    return np.where(weights == -np.inf, np.float32(LOG_OF_ZERO), weights)
