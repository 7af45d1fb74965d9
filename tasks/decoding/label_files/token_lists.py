"""Labels in a text file, with a token on each line, alone or before a number.

The number is a column (k2, sherpa, WeNet), a score (SentencePiece's .vocab) or a count (fairseq).
"""

import re
from collections import Counter
from itertools import compress, pairwise
from pathlib import Path

from shoal._errors import InputError

# The token may itself be a space, which some tools then leave out.
_NUMBERED = re.compile(r"(?:(.*?)[ \t]+)?(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?)(?: #fairseq:\w+)?[ \t]*")
_NUMBER_FIRST = re.compile(r"(\d{1,9})[ \t](.+)")
_AS_CSV = re.compile(r".+[,;]\d+")
_DISAMBIGUATION = re.compile(r"#\d+")
# fairseq puts these before a dictionary's own tokens, and trains CTC with the first as the blank.
_FAIRSEQ_FIRST = ["<blank>", "<pad>", "</s>", "<unk>"]
_SEPARATORS = {"|", "▁", "<space>"}
# WeNet lists it among the first tokens, and again as the last.
_MAY_REPEAT = "<sos/eos>"


def parse_tokens(text: str, path: Path) -> list[str] | dict[int, str]:
    """Return the labels in column order, or by their columns."""
    lines = text.rstrip("\n").split("\n") if text.strip("\n") else []
    filled = [(place, line) for place, line in enumerate(lines, 1) if line.strip(" \t")]
    matches = [_NUMBERED.fullmatch(line) for _, line in filled]
    if 2 * sum(bool(match and match[1]) for match in matches) > len(filled):
        if None in matches:
            place, line = filled[matches.index(None)]
            raise InputError(f"{path}, line {place}: {line!r:.60} is not a token and a number.")
        tokens = _trimmed([x[1] or " " for x in matches if x])
        return _numbered(_distinct(tokens, path), [x[2] for x in matches if x], path)
    reversed_ = [match for _, line in filled if (match := _NUMBER_FIRST.fullmatch(line))]
    if filled and len(reversed_) == len(filled):
        tokens = _trimmed([match[2] for match in reversed_])
        return _by_column(tokens, [int(match[1]) for match in reversed_], path)
    if 2 * sum(bool(_AS_CSV.fullmatch(line)) for _, line in filled) > len(filled):
        raise InputError(f"{path} looks like CSV. Put a space or a tab between token and column.")
    tokens = _trimmed(lines)
    if tokens[-1:] == [" "] and _SEPARATORS.intersection(tokens):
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


def _trimmed(fields: list[str]) -> list[str]:
    """Drop the white space around tokens, but for a space that marks the start of a word."""
    bare = [field.strip(" \t") or " " * bool(field) for field in fields]
    spaced = [re.match(r" [^ \t]", field) is not None for field in fields]
    starts = list(compress(bare, spaced))
    is_layout = all(spaced) or any(re.fullmatch(r"<\w+>|\[\w+\]", token) for token in starts)
    has_marks = any(re.match(r"[▁Ġ].|##\w", token) for token in bare)
    # Letters that come with a separator need no marks.
    are_letters = all(len(x) == 1 for x in starts) and not {" ", *_SEPARATORS}.isdisjoint(bare)
    if is_layout or has_marks or are_letters:
        return bare
    return [" " * space + token for space, token in zip(spaced, bare, strict=True)]


def _numbered(tokens: list[str], fields: list[str], path: Path) -> list[str] | dict[int, str]:
    if not all(re.fullmatch(r"\d{1,18}", field) for field in fields):
        return tokens
    numbers = [*map(int, fields)]
    if not any(numbers) and len(numbers) > 1:
        return tokens  # The scores of a model that has none.
    are_columns = len(set(numbers)) == len(numbers) and max(numbers) <= len(numbers)
    # Counts fall, but for the zeros and ones of tokens that were added by hand.
    falling = sum(left >= right for left, right in pairwise(numbers))
    if (are_columns and 0 in numbers) or 2 * falling < len(numbers) or "<blk>" in tokens:
        return _by_column(tokens, numbers, path)
    return _FAIRSEQ_FIRST + tokens


def _by_column(tokens: list[str], columns: list[int], path: Path) -> dict[int, str]:
    labels: dict[int, str] = {}
    for token, column in zip(tokens, columns, strict=True):
        if labels.setdefault(column, token) != token:
            raise InputError(
                f"{path} gives column {column} to both {labels[column]!r} and {token!r}."
            )
    # k2's graphs use the symbols from #0 on, which the network has no columns for.
    while labels and "#0" in labels.values() and _DISAMBIGUATION.fullmatch(labels[max(labels)]):
        del labels[max(labels)]
    # The graphs of WeNet and EESEN also put <eps> before the blank, which shifts every column.
    if labels.get(0) == "<eps>" and labels.get(1) in ("<blank>", "<blk>"):
        return {column - 1: token for column, token in labels.items() if column}
    return labels


def _distinct(tokens: list[str], path: Path) -> list[str]:
    if repeated := [x for x, count in Counter(tokens).items() if count > 1 and x != _MAY_REPEAT]:
        raise InputError(f"{path} lists {repeated[0]!r} twice.")
    return tokens
