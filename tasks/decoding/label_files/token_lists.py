"""Labels in a text file, with a token on each line, alone or before a number.

The number is a column (k2, sherpa, WeNet), a score (SentencePiece's .vocab) or a count (fairseq).
"""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

from shoal._errors import InputError

# The token may itself be a space, which some tools then leave out.
_NUMBERED = re.compile(r"(?:(.*?)[ \t]+)?(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?)(?: #fairseq:\w+)?[ \t]*")
_NUMBER_FIRST = re.compile(r"(\d{1,9})[ \t](.+)")
_AS_CSV = re.compile(r".+[,;]\d+")
_DISAMBIGUATION = re.compile(r"#\d+")
# fairseq puts these before a dictionary's own tokens, and trains CTC with the first as the blank.
_FAIRSEQ_FIRST = ["<blank>", "<pad>", "</s>", "<unk>"]


def parse_tokens(text: str, path: Path) -> list[str] | dict[int, str]:
    """Return the labels in column order, or by their columns."""
    lines = text.rstrip("\n").split("\n") if text.strip("\n") else []
    filled = [(place, line) for place, line in enumerate(lines, 1) if line.strip(" \t")]
    matches = [_NUMBERED.fullmatch(line) for _, line in filled]
    if 2 * sum(bool(match and match[1]) for match in matches) > len(filled):
        if None in matches:
            place, line = filled[matches.index(None)]
            raise InputError(f"{path}, line {place}: {line!r:.60} is not a token and a number.")
        return _numbered([((x[1] or "").strip(" \t") or " ", x[2]) for x in matches if x], path)
    reversed_ = [match for _, line in filled if (match := _NUMBER_FIRST.fullmatch(line))]
    if filled and len(reversed_) == len(filled):
        return _by_column(
            [(match[2].strip(" \t") or " ", int(match[1])) for match in reversed_], path
        )
    if 2 * sum(bool(_AS_CSV.fullmatch(line)) for _, line in filled) > len(filled):
        raise InputError(f"{path} looks like CSV. Put a space or a tab between token and column.")
    tokens = [line.strip(" \t") or line[:1] for line in lines]
    if tokens[-1:] in ([" "], ["\t"]) and {"|", "▁", "<space>"}.intersection(tokens):
        raise InputError(
            f"{path}, line {len(tokens)} is only white space. Remove it, or give each token its "
            "column if that line is a label."
        )
    if "" in tokens:
        raise InputError(
            f"{path}, line {tokens.index('') + 1} is empty. Remove it, or write <space> or <blank> "
            "there if it stands for one of those."
        )
    return _distinct(tokens, path)


def _numbered(pairs: list[tuple[str, str]], path: Path) -> list[str] | dict[int, str]:
    tokens = _distinct([token for token, _ in pairs], path)
    if not all(re.fullmatch(r"\d{1,18}", number) for _, number in pairs):
        return tokens
    numbers = [int(number) for _, number in pairs]
    if not any(numbers) and len(numbers) > 1:
        return tokens  # The scores of a model that has none.
    are_columns = len(set(numbers)) == len(numbers) and max(numbers) <= len(numbers)
    # Counts fall, but for the zeros and ones of tokens that were added by hand.
    falling = sum(left >= right for left, right in pairwise(numbers))
    if (are_columns and 0 in numbers) or 2 * falling < len(numbers) or "<blk>" in tokens:
        return _by_column(list(zip(tokens, numbers, strict=True)), path)
    return _FAIRSEQ_FIRST + tokens


def _by_column(pairs: list[tuple[str, int]], path: Path) -> dict[int, str]:
    labels: dict[int, str] = {}
    for token, column in pairs:
        if labels.setdefault(column, token) != token:
            raise InputError(
                f"{path} gives column {column} to both {labels[column]!r} and {token!r}."
            )
    # k2's graphs use the symbols from #0 on, which the network has no columns for.
    while labels and "#0" in labels.values() and _DISAMBIGUATION.fullmatch(labels[max(labels)]):
        del labels[max(labels)]
    return labels


def _distinct(tokens: list[str], path: Path) -> list[str]:
    if repeated := [token for token, count in Counter(tokens).items() if count > 1]:
        raise InputError(f"{path} lists {repeated[0]!r} twice.")
    return tokens
