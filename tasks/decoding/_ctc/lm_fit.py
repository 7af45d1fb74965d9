"""Which unit a language model counts, by how much of its probability each unit explains.

Tokens are weighed by their 1-gram probabilities, not counted. So neither a tail of rare foreign
words nor a small corpus changes the answer.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

from shoal.tasks.decoding._ctc.lm_scorer import Fold
from shoal.tasks.decoding.lm.model import NgramModel
from shoal.tasks.decoding.scripts import is_unspaced
from shoal.tasks.decoding.vocabulary import SEPARATORS, Alphabet, is_byte, is_tag

#: Shares of the probability. The right unit leaves out only a corpus's stray tokens,
NEARLY_ALL = 0.98
#: a model of which labels explain less than half belongs to other labels,
MOST = 0.5
#: and a tenth is too much to be strays.
SOME = 0.1
#: Fewer words than this, even if each is one letter, are not an alphabet.
LEAST_ALPHABET = 20
# The log10 probability of a token between words. A rarer bar or underscore is punctuation.
_LEAST_BOUNDARY = -3
#: NeMo writes the piece in column n as the character n + 100.
NEMO_OFFSET = 100
FOLDS: tuple[Fold, ...] = (str, str.upper, str.lower)
_PIECE_MARKS = ("▁", "Ġ", "##")


class Fit:
    """A model beside the labels that it is to score."""

    def __init__(self, alphabet: Alphabet, lm: NgramModel) -> None:
        self.alphabet, self.lm = alphabet, lm
        #: What each label of text spells.
        self.texts = {x: y for x, y in zip(alphabet.labels, alphabet.spellings, strict=True) if y}
        #: The characters that labels hold whole. Spare bytes could spell those of any language.
        self.letters = set("".join(text for name, text in self.texts.items() if not is_byte(name)))
        chances = {word: p for word, p in lm._chances.items() if not is_tag(word)}
        total = sum(chances.values())
        self.chances = {word: chance / total for word, chance in chances.items()}

    def share(self, explains: Callable[[str], bool]) -> float:
        return sum(chance for word, chance in self.chances.items() if explains(word))

    def unit(self) -> str | None:
        """Return the unit, or None if none wins clearly.

        Any token could be a word, so the narrower units are tried first.
        """
        if self._is_nemo():
            return "nemo"
        are_labels = self.as_pieces[1] >= NEARLY_ALL
        if self.share(_is_marked) > (0 if are_labels else SOME):
            return "piece"
        characters = self.share(self._is_character)
        if characters >= NEARLY_ALL:
            return self._unless_words("character")
        if are_labels:  # Such as phonemes.
            starts_words = any(text[0] == " " and text.strip() for text in self.texts.values())
            return "word" if starts_words and not self.boundary else self._unless_words("piece")
        # The likeliest long token may stand between words, under a name that is not known here.
        longer = (chance for word, chance in self.chances.items() if not self._is_character(word))
        may_be_characters = characters + max(longer, default=0) >= NEARLY_ALL
        return None if may_be_characters and len(self.chances) >= LEAST_ALPHABET else "word"

    @cached_property
    def as_pieces(self) -> tuple[Fold, float]:
        """The case in which the labels are most of the model's tokens, and their share."""
        return self._best_case(lambda fold: {*map(fold, self.texts)}.__contains__)

    @cached_property
    def as_characters(self) -> tuple[Fold, float]:
        """The same for the labels' characters."""
        return self._best_case(self.spells)

    def spells(self, fold: Fold) -> Callable[[str], bool]:
        letters = set(fold("".join(self.letters)))
        return lambda word: letters.issuperset(word) or word == self.boundary

    @cached_property
    def unspaced(self) -> float:
        """The share of scripts that are written without spaces."""
        return self.share(is_unspaced)

    @cached_property
    def boundary(self) -> str | None:
        """The token that a model of characters has between words, if any."""
        own = [name for name, text in self.texts.items() if text == " "]
        usual = [fold(name) for name in [*SEPARATORS, "_"] for fold in (str, str.upper)]
        for name in filter(self.lm.__contains__, [*own, *usual]):
            if self.lm.score(name, bos=False, eos=False) > _LEAST_BOUNDARY:
                return name
        return None

    def _best_case(self, test: Callable[[Fold], Callable[[str], bool]]) -> tuple[Fold, float]:
        return max(((fold, self.share(test(fold))) for fold in FOLDS), key=lambda pair: pair[1])

    def _is_character(self, word: str) -> bool:
        if len(word) == 1 or word == self.boundary:
            return True
        # Models of Chinese characters keep foreign words whole.
        return self.unspaced > MOST and not any(map(is_unspaced, word))

    def _is_nemo(self) -> bool:
        """Tell codes that run through Unicode from the offset on from the letters of a language."""
        if not all(len(word) == 1 and ord(word) >= NEMO_OFFSET for word in self.chances):
            return False
        scripts = defaultdict[str, float](float)
        for word, chance in self.chances.items():
            script = "CJK" if is_unspaced(word) else unicodedata.name(word, "").partition(" ")[0]
            scripts[script] += chance * (word.isalpha() and script != "LATIN")
        # The first codes are Latin letters, but text in those has a, b or c, which come before.
        is_text = max(scripts.values(), default=0) > MOST
        return not is_text and not all(map(self.spells(self.as_characters[0]), self.chances))

    def _unless_words(self, unit: str) -> str | None:
        """Tokens with nothing between them may each be a word, if the labels separate words."""
        if self.boundary or self.unspaced > MOST or not self.alphabet.separates_words:
            return unit
        return "word" if len(self.chances) < LEAST_ALPHABET else None


def _is_marked(word: str) -> bool:
    return word.startswith(_PIECE_MARKS) and word not in _PIECE_MARKS
