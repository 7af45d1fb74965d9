"""Scripts that are written without spaces between words."""

import re
from collections.abc import Iterator, Sequence

# Chinese characters and Japanese kana, each of which is a syllable or more.
_SYLLABLES = (
    "\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
)
# Thai, Lao, Tibetan, Burmese and Khmer.
_LETTERS = "\u0e00-\u109f\u1780-\u17ff"
_SYLLABLE, _UNSPACED = re.compile(f"[{_SYLLABLES}]"), re.compile(f"[{_SYLLABLES}{_LETTERS}]")
_GAP = re.compile(f"(?<={_UNSPACED.pattern}) (?={_UNSPACED.pattern})")


def is_unspaced(character: str) -> bool:
    return bool(_UNSPACED.match(character))


def spaced(text: str) -> str:
    """Return a text in which each character of such a script is a word."""
    return _UNSPACED.sub(r" \g<0> ", text)


def run_on(text: str) -> str:
    """Return a text without the spaces that a corpus may put between such characters."""
    return text if text.isascii() else _GAP.sub("", text)


def unspaced_breaks(spellings: Sequence[str]) -> Iterator[int]:
    """Yield the place of each label that has a Chinese character or a kana beside its start."""
    for place in range(1, len(spellings)):
        if _SYLLABLE.search(spellings[place - 1][-1:] + spellings[place][:1]):
            yield place
