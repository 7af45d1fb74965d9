"""What kind of value each comparison reads, where that bears on what agreement means."""

import re
from collections.abc import Sequence

from shoal.pipeline.io.tables import MISSING_WORDS
from shoal.pipeline.io.tables.dates import is_date
from shoal.tasks.linkage.comparisons.definitions import Comparison, Date, columns_of
from shoal.tasks.linkage.encoding.tables import Tables

DATE, WORDS, STREET, OTHER = "date", "words", "street", "other"

_FIRST_ROWS, _SAMPLED_VALUES = 2000, 60
_HOUSE_NUMBER_FIRST = re.compile(r"\d{1,5}[a-zA-Z]?,? .*[^\W\d]{2}.* ")


def kinds_of(comparisons: Sequence[Comparison], tables: Tables) -> tuple[str, ...]:
    """Say whether each comparison reads dates, words, street addresses or something else."""
    return tuple(_kind(comparison, tables) for comparison in comparisons)


def _kind(comparison: Comparison, tables: Tables) -> str:
    if isinstance(comparison, Date):
        return DATE
    values = tables.series(*columns_of(comparison)[0])[0].iloc[:_FIRST_ROWS].dropna()
    texts = [str(value).strip() for value in values.iloc[:_SAMPLED_VALUES].tolist()]
    texts = [text for text in texts if text not in MISSING_WORDS]
    if values.dtype.kind == "M" or sum(map(is_date, texts)) > 0.7 * len(texts):
        return DATE
    if sum(bool(_HOUSE_NUMBER_FIRST.match(text)) for text in texts) > 0.7 * len(texts):
        return STREET
    without_digits = sum(not any(map(str.isdigit, text)) for text in texts)
    return WORDS if without_digits > 0.9 * len(texts) else OTHER
