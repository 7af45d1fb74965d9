"""KenLM's hash tables, its default kind of file, which are searched where they lie.

They cannot be copied into our own tables, since an entry has only a hash of its words.
"""

import numpy as np

from shoal.tasks._jit import frozen
from shoal.tasks.decoding.lm.kenlm import layout
from shoal.tasks.decoding.lm.kenlm.kernels import LEVEL, Hashed
from shoal.tasks.decoding.lm.kenlm.layout import Cursor, Header

_WORD = np.dtype([("hash", "<u8"), ("number", "<u4")])
_CELL, _KEY_CELLS = 4, 2


class Probing:
    """Takes its parts from the cursor, which is left at the words."""

    def __init__(self, cursor: Cursor, header: Header) -> None:
        counts = header.counts
        cursor.check(header.multiplier >= 1)
        # KenLM multiplies in single precision.
        scaled = np.float32(header.multiplier) * np.array(counts, np.uint64).astype(np.float32)
        slots = [max(count + 1, int(n)) for count, n in zip(counts, scaled, strict=True)]
        version, self.word_count = cursor.take("<u4", 2).tolist()
        self._words = cursor.take(_WORD, slots[0])
        cursor.check(version == 0 and 0 < self.word_count <= counts[0] + 1)
        cursor.check(self._words["number"].max() < self.word_count)

        # A rest cost, which serves only to score parts of sentences, may follow the backoff.
        weights = 3 if header.kind == layout.REST_PROBING else 2
        shapes = [(counts[0] + 1, 0, weights), *((n, _KEY_CELLS, weights) for n in slots[1:-1])]
        levels = []
        for rows, keys, values in [*shapes, (slots[-1], _KEY_CELLS, 1)]:
            levels.append((cursor.offset // _CELL, rows, keys + values))
            table = cursor.take("<f4", rows * (keys + values)).reshape(rows, -1)
            with np.errstate(invalid="ignore"):
                cursor.check(not any(np.isnan(x.max()) for x in table.T[keys : keys + 2]))
        self._levels, self._cells = np.array(levels, LEVEL), cursor.content[: cursor.offset]

    def numbers(self) -> dict[int, int]:
        """Return the number of each word, by its hash."""
        return dict(self._words.tolist())

    def hashed(self, ids: np.ndarray, nodes: int, start: int) -> Hashed:
        """`ids` has our id for each of KenLM's words: one of the lexicon's `nodes`, or beyond."""
        numbers, spelt = np.zeros(nodes, np.int32), np.flatnonzero(ids < nodes)
        numbers[ids[spelt]] = spelt
        cells = frozen(self._cells.view("<u4"))
        return Hashed(cells, frozen(self._levels), frozen(numbers), start)
