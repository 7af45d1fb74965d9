"""Look-ups in KenLM's hash tables, and the filling of our own from its tries.

An n-gram's key is a hash of its words from the last to the first. So a search of these tables
carries the latest words, its *history*, where a search of our own carries only a context.
"""

from typing import Any, NamedTuple

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks.decoding.lm.kernels import ABSENT, LOG_OF_ZERO, fetch_edge, probe

#: The table of one order: its first cell, its slots, and the cells of each. A slot has two cells
#: of key, then log10p and backoff. The 1-grams have no keys, and are in the order of their words.
LEVEL = np.dtype([("start", "i8"), ("slots", "i8"), ("width", "i8")], align=True)

_AHEAD = 16
#: KenLM adds each suffix that a pruned model lacks, with no backoff and the probability that
#: backing off gives, to within this ratio. Such a *filler* must not count as a context, or
#: hypotheses that merge under the ARPA file would stay apart.
FILLER_ROUNDING = 1e-6
_SIGN = 1 << 31


class Hashed(NamedTuple):
    #: The file up to its words' spellings, in units of four bytes.
    cells: np.ndarray
    levels: np.ndarray
    #: KenLM's number for each word of the lexicon.
    numbers: np.ndarray
    #: The id of <s>, or ABSENT.
    start: int


@kernel(allocates=False)
def add_edges(
    table: Any, sources: np.ndarray, symbols: np.ndarray, targets: np.ndarray, log10p: np.ndarray
) -> None:
    for row in range(len(sources)):
        ahead = min(row + _AHEAD, len(sources) - 1)
        fetch_edge(table, sources[ahead], symbols[ahead])
        edge = table[probe(table, sources[row], symbols[row])]
        edge.source, edge.symbol = sources[row], symbols[row]
        edge.target, edge.log10p = targets[row], log10p[row]


@kernel(allocates=False)
def _with_earlier(key: Any, word: int) -> Any:
    mixed = np.uint64(word + 1) * np.uint64(17894857484156487943)
    return (key * np.uint64(8978948897894561157)) ^ mixed


@kernel(inline=True, allocates=False)
def _find(hashed: Any, length: int, key: Any) -> int:
    """Return the cell of an n-gram's log10p, or ABSENT."""
    level, cells = hashed.levels[length - 1], hashed.cells
    if length == 1:
        return level.start + np.int64(key) * level.width
    slot: Any = np.int64(key % np.uint64(level.slots))
    for _ in range(level.slots):  # A damaged table may have no free slot.
        cell = level.start + slot * level.width
        found = np.uint64(cells[cell]) | np.uint64(cells[cell + 1]) << np.uint64(32)
        if not found:
            break
        if found == key:
            return cell + 2
        slot = slot + 1 if slot + 1 < level.slots else 0
    return ABSENT


@kernel(allocates=False)
def _weight(cell: Any) -> float:
    weight = np.float64(np.uint32(cell).view(np.float32))
    return weight if abs(weight) < np.inf else LOG_OF_ZERO


@kernel(allocates=False)
def _is_filler(hashed: Any, cell: int, shorter: int, length: int, context_key: Any) -> bool:
    """`shorter` is the cell of the n-gram less its first word."""
    context = _find(hashed, length - 1, context_key)
    backoff = 0.0 if context == ABSENT else _weight(hashed.cells[context + 1])
    own, lower = abs(_weight(hashed.cells[cell])), abs(_weight(hashed.cells[shorter]))
    return abs(lower - backoff - own) <= FILLER_ROUNDING * (lower + own)


@kernel(allocates=False)
def score_hashed(hashed: Any, state: Any, word: int) -> float:
    """Return log10 P(word | state), and add the word to the state.

    Its history is KenLM's numbers, the latest first, up to an ABSENT. Its context only names it.
    """
    history, order = state.history, len(hashed.levels)
    number = np.int64(0 if word == ABSENT else hashed.numbers[word])
    key, context_key, matched, backoff = np.uint64(number), np.uint64(0), 0, 0.0
    longest = context = ABSENT
    for length in range(1, order + 1):
        if length > 1:
            earlier = np.int64(history[length - 2])
            if earlier == ABSENT:
                break
            key = _with_earlier(key, earlier)
            context_key = _with_earlier(context_key, earlier) if length > 2 else np.uint64(earlier)
        # KenLM adds every suffix that a pruned model lacks, so the first miss ends the match.
        cell = _find(hashed, length, key) if matched == length - 1 else ABSENT
        if cell != ABSENT:
            if length < order:
                # A clear sign says that it is the suffix of a longer n-gram.
                is_bare = length > 1 and hashed.cells[cell] < _SIGN
                is_bare = is_bare and _weight(hashed.cells[cell + 1]) == 0
                if not (is_bare and _is_filler(hashed, cell, longest, length, context_key)):
                    context = cell
            longest, matched = cell, length
            continue
        cell = _find(hashed, length - 1, context_key)
        if cell != ABSENT:
            backoff += _weight(hashed.cells[cell + 1])
    kept = min(matched, order - 1)
    for place in range(kept - 1, 0, -1):
        history[place] = history[place - 1]
    history[0], state.context = number, context & 0x7FFFFFFF
    if kept < len(history):
        history[kept] = ABSENT
    return backoff - abs(_weight(hashed.cells[longest]))  # KenLM keeps a flag in the sign.
