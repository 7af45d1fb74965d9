"""Comparing whole records, in which a value counts whatever column it stands in.

That is done if phrases hold much of the evidence, or if two tables have rows with nothing but a
phrase. These comparisons are secondary: they get their weights from look-alikes or from labels.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import pyarrow.compute as pc

from shoal.tasks.linkage.auto import columns
from shoal.tasks.linkage.auto.profiles import Profile
from shoal.tasks.linkage.comparisons.definitions import Comparison, String
from shoal.tasks.linkage.encoding.tables import Tables

_MOST_COLUMNS = 12
_LEAST_WITH_CODES = 0.1
# A column that only one table has is read if the other has this share of its words, where a word
# may be this many times rarer.
_LEAST_ECHOED, _RARER = 0.3, 5


def unpaired_text(sample: Tables, names: Sequence[Hashable]) -> list[list[Profile]]:
    """Return each table's columns of short text, among those with these names."""
    found = []
    for side in map(Tables, sample.frames):
        own = [x for x in names if x in side.left and not columns.holds_containers(side.left[x])]
        profiles = (columns.profile_of((name, None), side) for name in own[: 3 * _MOST_COLUMNS])
        found.append([x for x in profiles if x.digits < 0.5 and 2 < x.length <= columns.LONG_TEXT])
    return found


def whole_records(texts: Sequence[Profile], unpaired: list[list[Profile]]) -> list[Comparison]:
    """Return comparisons of the words in these columns, and of the codes if there are any."""
    texts = sorted(texts, key=lambda each: -each.filled)[:_MOST_COLUMNS]
    ours, theirs = [each.name for each in texts], [each.right_name for each in texts]
    if any(unpaired):
        ours += _echoed(unpaired[0], [*(each.of_side(1) for each in texts), *unpaired[1]])
        theirs += _echoed(unpaired[1], [*(each.of_side(0) for each in texts), *unpaired[0]])
    if not ours or not theirs:
        return []
    source: Any = {"column": ours, "right": None if theirs == ours else theirs, "clean": "text"}
    methods = ["tfidf", "containment", "rarest_word"][len(ours) == len(theirs) == 1 :]
    if max(map(_share_with_codes, texts), default=0) > _LEAST_WITH_CODES:
        methods += ["codes", "rarest_code"]
    return [String(**source, method=method, label=f"record {method}") for method in methods]


def _words(profiles: Sequence[Profile]) -> Counter[str]:
    """Count the words in the columns' samples."""
    return Counter(
        word for each in profiles for text in each.texts if text for word in text.split()
    )


def _echoed(unpaired: Sequence[Profile], others: Sequence[Profile]) -> list[Hashable]:
    """Return the columns whose words stand in the other table too. The rest would be noise."""
    echoes, names = _words(others), []
    for profile in unpaired:
        words = _words([profile])
        echoed = sum(min(count, _RARER * echoes[word]) for word, count in words.items())
        if echoed > _LEAST_ECHOED * words.total():
            names.append(profile.name)
    return names[:_MOST_COLUMNS]


def _share_with_codes(profile: Profile) -> float:
    """Return the share of records with a digit among words."""
    has_digit = pc.match_substring_regex(profile.sample, r"\d").fill_null(False)
    return (profile.words > 2) * (pc.mean(has_digit).as_py() or 0.0)
