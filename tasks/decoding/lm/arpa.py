"""Read an ARPA file into the tables of `lm.kernels`."""

import re
from itertools import islice
from typing import NamedTuple

import numpy as np

from shoal._errors import InputError
from shoal.tasks._jit import frozen
from shoal.tasks.decoding.lm import arpa_kernels
from shoal.tasks.decoding.lm.kernels import (
    ABSENT,
    CONTEXT,
    ROOT,
    WORD_END,
    Tables,
    edge_table,
    probe,
    spell,
)

_PROBLEMS = {
    arpa_kernels.BAD_NUMBER: "does not start with a log10 probability",
    arpa_kernels.POSITIVE: "has a log10 probability above zero",
    arpa_kernels.WRONG_FIELDS: "is not a probability, {order} word(s) and an optional backoff",
    arpa_kernels.UNKNOWN_WORD: "has a word that is not among the 1-grams",
    arpa_kernels.NO_CONTEXT: "extends an n-gram that the file lacks",
    arpa_kernels.REPEATED: "repeats an n-gram",
    arpa_kernels.TOO_MANY: "is beyond the {count} {order}-grams that the header declares",
}
_COUNT = re.compile(rb"(?m)^[ \t]*ngram[ \t]+(\d{1,9})[ \t]*=[ \t]*(\d{1,18})[ \t]*$")
_SECOND_FIELD = re.compile(rb"\n[\0-\t\v- ]*+[^\0- ]++[\0-\t\v- ]++([^\0- ]+)")
MOST_IDS = 2**31 - 1
_HIGHEST_ORDER, _LONGEST_WORD = 100, 2**16


class _Section(NamedTuple):
    order: int
    declared: int
    start: int
    stop: int


def parse_arpa(content: bytes, path: object) -> tuple[Tables, tuple[int, ...], np.ndarray]:
    """Return a model's tables, its number of n-grams of each order, and its words, one a line."""
    sections = _sections(content, path)
    counts = tuple(section.declared for section in sections)
    words = _words(content, sections[0], path)
    vocabulary = b"\n".join([*words, b""])
    if max(sum(counts), len(vocabulary)) >= MOST_IDS:
        raise InputError(f"{path} is too large: prune it to under 2 billion n-grams.")

    lexicon, outlooks = make_trie(vocabulary)
    ngrams, contexts = edge_table(sum(counts)), np.zeros(1 + sum(counts[:-1]), CONTEXT)
    index, lines = edge_table(2 * len(words)), np.empty(arpa_kernels.BLOCK, arpa_kernels.LINE)
    arpa_kernels.index_words(np.frombuffer(vocabulary, np.uint8), lexicon, index)
    text = np.frombuffer(content, np.uint8)
    for order, count, start, stop in sections:
        first_context = 1 + sum(counts[: order - 1]) if order < len(counts) else ABSENT
        hashes = np.empty((len(lines), order, 2), np.int64)
        problem, position, added = arpa_kernels.read_section(
            text[start:stop], count, first_context, index, ngrams, contexts, lines, hashes
        )
        if problem != arpa_kernels.FINE:
            reason = _PROBLEMS[problem].format(order=order, count=count)
            raise InputError(f"{path}, {_line_at(content, start + position)} {reason}.")
        if added != count:
            raise InputError(f"{path} declares {count} {order}-grams, but holds {added}.")

    tables = make_tables(lexicon, outlooks, ngrams, contexts)
    return tables, counts, np.frombuffer(vocabulary, np.uint8)


def make_tables(
    lexicon: np.ndarray, outlooks: np.ndarray, ngrams: np.ndarray, contexts: np.ndarray
) -> Tables:
    start, end, unknown = (
        word_id(lexicon, outlooks, name, name.upper()) for name in ("<s>", "</s>", "<unk>")
    )
    start = max(ROOT, int(ngrams[probe(ngrams, ROOT, start)]["target"]))
    return Tables(lexicon, outlooks, frozen(ngrams), frozen(contexts), start, end, unknown)


def _words(content: bytes, unigrams: _Section, path: object) -> list[bytes]:
    """Return the 1-grams' words. One beyond their count is enough for the kernel to refuse."""
    found = _SECOND_FIELD.finditer(content, unigrams.start, unigrams.stop)
    words = [match[1] for match in islice(found, unigrams.declared + 1)]
    # The trie starts with room for every byte, at 28 bytes each.
    if len(longest := max(words, key=len, default=b"")) > _LONGEST_WORD:
        line = _line_at(content, content.find(longest[:_LONGEST_WORD]))
        raise InputError(f"{path}, {line} has a word of over {_LONGEST_WORD:,} bytes.")
    return words


def word_id(lexicon: np.ndarray, outlooks: np.ndarray, *spellings: str) -> int:
    """Return the id of the first of the spellings that is a word, or ABSENT."""
    for spelling in spellings:
        text = np.frombuffer(spelling.encode(errors="replace"), np.uint8)
        node = spell(lexicon, ROOT, text, 0, len(text))
        if node != ABSENT and outlooks[node] & WORD_END:
            return node
    return ABSENT


def make_trie(vocabulary: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return the trie of words that each end with a line feed, and its nodes' outlooks."""
    text = np.frombuffer(vocabulary, np.uint8)
    nodes = len(text) + 1
    for _ in range(2):  # The first pass counts the nodes, so that the second can fit them closely.
        lexicon, outlooks = edge_table(nodes), np.zeros(nodes, np.uint32)
        nodes = arpa_kernels.fill_lexicon(text, lexicon, outlooks)
    return frozen(lexicon), frozen(outlooks)


def _sections(content: bytes, path: object) -> list[_Section]:
    header = _find_line(content, b"\\data\\", 0)
    body = _find_line(content, b"\\1-grams:", max(header, 0))
    if header < 0 or body < 0:
        raise InputError(f"{path} is not an ARPA file: it needs a \\data\\ line, then \\1-grams:.")
    lines = islice(_COUNT.finditer(content, header, body), _HIGHEST_ORDER + 1)
    declared = [(int(line[1]), int(line[2])) for line in lines]
    if len(declared) > _HIGHEST_ORDER:
        raise InputError(
            f"{path} counts n-grams of over {_HIGHEST_ORDER} orders, which is the limit."
        )
    orders = [order for order, _ in declared]
    if not declared or orders != list(range(1, len(orders) + 1)) or not declared[0][1]:
        raise InputError(f"{path} must count its n-grams in order, from 'ngram 1=COUNT' upwards.")
    sections = []
    for order, count in declared:
        start = body + len(b"\\%d-grams:" % order)
        following = f"\\{order + 1}-grams:" if order < len(declared) else "\\end\\"
        body = _find_line(content, following.encode(), start)
        if body < 0:
            raise InputError(f"{path} has no {following} line. Was it cut short?")
        # The counts size the tables, so a damaged one must not be believed.
        if count * (2 * order + 2) > body - start:
            raise InputError(f"{path} declares {count} {order}-grams, but holds fewer.")
        sections.append(_Section(order, count, start, body))
    return sections


def _find_line(content: bytes, marker: bytes, position: int) -> int:
    """Return where a marker next starts a line, after any indentation, or -1."""
    while (position := content.find(marker, position)) >= 0:
        before = content[max(0, position - 80) : position].rstrip(b" \t")
        if not before or before.endswith(b"\n"):
            break
        position += 1
    return position


def _line_at(content: bytes, position: int) -> str:
    start = content.rfind(b"\n", 0, position) + 1
    line = content[start : start + 80].partition(b"\n")[0].decode(errors="replace")
    number = content.count(b"\n", 0, start) + 1
    return f"line {number}: {line!r}"
