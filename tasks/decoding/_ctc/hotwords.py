"""Hotwords and a lexicon as users give them, in the form that the kernels take."""

import os
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError
from shoal.tasks._jit import frozen
from shoal.tasks.decoding._ctc.kernels.hotwords import MATCH, SPACE, Guide
from shoal.tasks.decoding._ctc.lm_scorer import checked_weight
from shoal.tasks.decoding.io.transcripts import read_lexicon
from shoal.tasks.decoding.lm.arpa import make_trie
from shoal.tasks.decoding.lm.kernels import ABSENT, ROOT, edge_table, probe
from shoal.tasks.decoding.lm.model import NgramModel
from shoal.tasks.decoding.scripts import is_unspaced
from shoal.tasks.decoding.vocabulary import Alphabet


class Hotwords(NamedTuple):
    """What the pruning must allow for."""

    #: All of them, with their spaces, in the model's case.
    text: bytes
    heaviest: float
    #: The most that one byte can add to a log score.
    steepest: float


def make_guide(
    alphabet: Alphabet,
    fold: Callable[[str], str],
    hotwords: Any,
    weight: Any,
    lexicon: Any,
    has_word_model: bool = False,
) -> tuple[Guide, Hotwords]:
    """Check the user's words against the labels. `fold` puts them in the word model's case."""
    spell = _speller(alphabet, fold)
    patterns = {}
    for phrase, bonus in _weighted(hotwords, checked_weight("hotword_weight", weight)).items():
        spelt = [spell(word) for word in phrase.split()]
        if not spelt or not all(spelt):
            raise InputError(f"The labels cannot spell the hotword {phrase!r}, in any case.")
        patterns[_pattern(alphabet, phrase.split(), spelt, has_word_model)] = bonus
    words = {word for pattern in patterns for word in pattern.split()}
    if lexicon is not None:
        allowed = set(filter(None, map(spell, _lexicon_words(lexicon))))
        if not allowed:
            raise InputError("The labels cannot spell any word of lexicon, in any case.")
        words |= allowed
    trie, outlooks = make_trie(b"".join(word + b"\n" for word in sorted(words)))
    start, edges, matches, steepest = _automaton(patterns)
    root = ROOT if words else ABSENT
    guide = Guide(root, lexicon is not None, trie, outlooks, start, frozen(edges), frozen(matches))
    return guide, Hotwords(b"\n".join(patterns), max([0.0, *patterns.values()]), steepest)


def _pattern(
    alphabet: Alphabet, words: list[str], spelt: list[bytes], has_word_model: bool
) -> bytes:
    """Join a hotword's words, with a space at each end unless it may stand inside a run of text."""
    if not alphabet.separates_words:
        return b"".join(spelt)
    # A model of words shows that the text is cut into words, whatever its script.
    edges = words[0][0], words[-1][-1]
    before, after = (b" " if has_word_model or not is_unspaced(x) else b"" for x in edges)
    return before + b" ".join(spelt) + after


def _speller(alphabet: Alphabet, fold: Callable[[str], str]) -> Callable[[str], bytes]:
    """Return a function that gives a word's bytes as the kernels will see them, or none."""
    known = set("".join(alphabet.spellings))

    def spell(word: str) -> bytes:
        for form in (word, word.upper(), word.lower()):
            if known.issuperset(form):
                return fold(form).encode(errors="surrogateescape")
        for form in (word, word.upper(), word.lower()):
            for normal in (unicodedata.normalize(kind, form) for kind in ("NFC", "NFD")):
                in_bytes = normal.encode(errors="replace").decode("ascii", "surrogateescape")
                if known.issuperset(normal) or known.issuperset(in_bytes):
                    return fold(normal).encode(errors="replace")
        return spell(word.replace("’", "'")) if "’" in word else b""

    return spell


def _weighted(hotwords: Any, weight: float) -> dict[str, float]:
    if hotwords is None:
        return {}
    phrases = _texts("hotwords", hotwords)
    if not isinstance(hotwords, Mapping):
        return dict.fromkeys(phrases, weight)
    return {
        text: checked_weight(f"The weight of hotword {text!r}", hotwords[text]) for text in phrases
    }


def _lexicon_words(lexicon: Any) -> list[str]:
    if isinstance(lexicon, NgramModel):
        return lexicon._words()
    if isinstance(lexicon, str | os.PathLike):
        return read_lexicon(lexicon)
    return [word for entry in _texts("lexicon", lexicon) for word in entry.split()]


def _texts(argument: str, values: Any) -> list[str]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"{argument} must be a list of texts, not {values!r:.60}.")
    texts = list(values)
    if wrong := [text for text in texts if not isinstance(text, str)]:
        raise InputError(f"{argument} must be a list of texts, but holds {wrong[0]!r:.60}.")
    return texts


def _automaton(patterns: dict[bytes, float]) -> tuple[int, np.ndarray, np.ndarray, float]:
    """Return the starting state, the edges, the states, and the most that a byte can add."""
    children: list[dict[int, int]] = [{}]
    rewards, advances = [0.0], [0.0]
    # The search starts in the state after a space, so there must be one.
    for pattern, weight in sorted(({b" ": 0.0} | patterns if patterns else {}).items()):
        state = ROOT
        for depth, byte in enumerate(pattern):
            state = children[state].setdefault(byte, len(children))
            if state == len(children):
                children.append({})
                rewards.append(0.0)
                advances.append(0.0)
            if depth < len(pattern) - 1:
                advances[state] = max(advances[state], weight * depth / (len(pattern) - 1))
        rewards[state] = weight

    edges, fallbacks, steepest = edge_table(len(children)), [ROOT] * len(children), 0.0
    waiting = deque([ROOT])
    while waiting:
        state = waiting.popleft()
        for byte, child in children[state].items():
            edges[probe(edges, state, byte)] = (state, byte, child, 0)
            shorter = fallbacks[state]
            while shorter != ROOT and byte not in children[shorter]:
                shorter = fallbacks[shorter]
            fallbacks[child] = fallback = children[shorter].get(byte, ROOT) if state else ROOT
            rewards[child] += rewards[fallback]
            advances[child] = max(advances[child], advances[fallback])
            steepest = max(steepest, rewards[child] + advances[child] - advances[state])
            waiting.append(child)
    matches = np.array(list(zip(fallbacks, rewards, advances, strict=True)), MATCH)
    return children[ROOT].get(SPACE, ROOT), edges, matches, steepest
