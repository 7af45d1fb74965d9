"""The types of a text file's columns, which the table reader leaves as text."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.pipeline.io.tables.amounts import is_amount, may_be_codes
from shoal.pipeline.io.tables.dates import is_date, to_iso, to_moments
from shoal.pipeline.io.tables.numbers import matches, plain_numbers, present_text, to_numbers

# Leading zeros, or more digits than a float holds, make a code and not a quantity.
_CODE = r"0\d+|[+-]?\d{16,}"
_THOUSANDS = r"[+-]?\d{1,3}(?:[.,]\d{3})*"
# It has a letter that no number has, nor "infinity".
_WORD = r"(?is).*[a-dghj-mo-su-xz].*"
_SAMPLE_CELLS = 100
# A shorter column spends its time in Python, where threads only get in each other's way.
_ROWS_FOR_THREADS = 50_000


def typed(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the table with missing words as missing, and with its numbers and dates read."""
    if len(cells) < _ROWS_FOR_THREADS:
        return pd.DataFrame({name: _typed(column) for name, column in cells.items()})
    with ThreadPoolExecutor(min(pa.cpu_count(), 8)) as threads:
        # The context may hold the reader's settings.
        begun = {name: threads.submit(copy_context().run, _typed, x) for name, x in cells.items()}
    return pd.DataFrame({name: each.result() for name, each in begun.items()}, copy=False)


def _typed(column: pd.Series) -> Any:
    # By Arrow's functions, since pandas spends milliseconds on each of a wide table's columns.
    if (numbers := plain_numbers(column)) is not None:
        whole = pa.array(column.array[numbers == numbers.round()].astype("string[pyarrow]"))
        return _as_pandas(present_text(column)) if _has_codes(whole) else _narrowed(numbers)
    text = present_text(column)
    if _has_codes(text):
        return _as_pandas(text)
    sample = text[:_SAMPLE_CELLS]
    if not all(map(is_amount, sample.filter(matches(sample, _WORD)).to_pylist())):
        return _times_or_text(text)
    if may_be_codes(text):
        return _as_pandas(text)
    try:
        return _narrowed(_numbers(column, text))
    except InputError:
        return _times_or_text(text)


def _has_codes(text: Any) -> bool:
    # Few cells pass the quick tests, and the pattern is slow.
    may_be = pc.or_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 15))
    return bool(pc.any(matches(text.filter(may_be), _CODE)).as_py())


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    is_whole = (numbers == numbers.round()) & (abs(numbers) < 2**53)
    return numbers.astype(np.int64) if is_whole.all() else numbers


def _numbers(column: pd.Series, text: Any) -> np.ndarray:
    infinite = np.asarray(matches(text, r"(?i)[+-]?inf(?:inity)?").fill_null(False))
    try:
        numbers = to_numbers(column.mask(infinite) if infinite.any() else column, "")
    except InputError:
        if not pc.all(matches(text, _THOUSANDS)).as_py():
            raise
        # Whether 1,234 is a thousand or a fraction makes no difference to what is distinct.
        return to_numbers(pc.replace_substring_regex(text, "[.,]", "").to_pandas(), "")
    numbers[infinite] = [float(word) for word in text.filter(pa.array(infinite)).to_pylist()]
    return numbers


def _times_or_text(text: Any) -> Any:
    if not all(map(is_date, text.drop_null()[:20].to_pylist())):
        return _as_pandas(text)
    codes, distinct = pd.factorize(_as_pandas(text))
    # Nor does it matter whether the day or the month comes first.
    spelled, _ = to_iso(pa.array(distinct.tolist(), pa.large_string()))
    times = to_moments(spelled)
    # One or two dates are left as text, to be quoted as they were written.
    if times.hasnans or times.nunique() <= 2:
        return _as_pandas(text)
    return times.take(codes, fill_value=pd.NaT)


def _as_pandas(text: Any) -> Any:
    return pd.StringDtype("pyarrow").__from_arrow__(text)
