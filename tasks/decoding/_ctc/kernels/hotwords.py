"""The words that a user names: a lexicon to keep to, and hotwords to favour.

Hotwords are matched over the text's bytes, with a space at each end unless their script has none,
by the automaton of Aho and Corasick (1975). So matches may overlap, and one that fails falls back
to one that may still hold.
"""

from typing import Any, NamedTuple

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks.decoding.lm.kernels import ABSENT, ROOT, probe

#: A state of the automaton. `reward` is for the hotwords that end here. `advance` is lent towards
#: the best unfinished one, so that it stays in the beam, and is taken back when the state is left.
MATCH = np.dtype([("fallback", "i8"), ("reward", "f8"), ("advance", "f8")], align=True)
SPACE = ord(" ")


class Guide(NamedTuple):
    """A trie of all the named words, and the hotwords' automaton."""

    #: Where a word starts in the trie: ROOT, or ABSENT if no word is named.
    root: int
    #: Whether other words are forbidden.
    closed: bool
    words: np.ndarray
    outlooks: np.ndarray
    #: The automaton's state at the start of a text, which is ROOT if there are no hotwords.
    start: int
    edges: np.ndarray
    matches: np.ndarray


@kernel(allocates=False)
def follow(edges: Any, matches: Any, state: int, byte: int) -> int:
    """Return the automaton's state after one more byte."""
    while True:
        target = edges[probe(edges, state, byte)].target
        if target != ABSENT or state == ROOT:
            return ROOT if target == ABSENT else target
        state = matches[state].fallback
