"""The types of a text file's columns, which the table reader leaves as text."""

import pandas as pd

from shoal.pipeline import InputError
from shoal.pipeline.data.tables import MISSING_WORDS, to_numbers

# Leading zeros, or more digits than a float holds, make a code and not a quantity.
_CODE = r"0\d+|[+-]?\d{16,}"
_THOUSANDS = r"[+-]?\d{1,3}(?:,\d{3})*"
_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?"


def typed(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the table with missing words as missing, and with its numbers and ISO dates read."""
    return pd.DataFrame({name: _typed(column) for name, column in cells.items()})


def _typed(column: pd.Series) -> pd.Series:
    text = column.mask(column.isin(MISSING_WORDS)).astype("string")
    if text.str.fullmatch(_CODE).any():
        return text
    if text.str.fullmatch(_ISO_DATE).all():
        times = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        # A few dates are left as text, to be quoted as they were written.
        return times if times.count() == text.count() and times.nunique() > 2 else text
    # Whether 1,234 is a thousand or a fraction makes no difference to what is distinct.
    plain = text.str.replace(",", "") if text.str.fullmatch(_THOUSANDS).all() else text
    infinite = plain.str.fullmatch(r"[+-]?inf(?:inity)?", case=False).fillna(False).astype(bool)
    try:
        numbers = pd.Series(to_numbers(plain.mask(infinite), "The table"), text.index)
    except InputError:
        return text
    numbers[infinite] = [float(word) for word in plain[infinite]]
    is_whole = (numbers == numbers.round()) & (numbers.abs() < 2**53)
    return numbers.astype("int64") if is_whole.all() else numbers
