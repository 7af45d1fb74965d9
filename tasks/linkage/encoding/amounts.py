"""Numbers that are written with a currency or a unit."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from shoal.pipeline.io.tables import MISSING_WORDS, amounts, to_numbers

_SIGNS = r"[$£€¥₹\s]"
_CURRENCIES = "usd|eur|gbp|jpy|cny|rmb|inr|cad|aud|nzd|chf|sek|nok|dkk|pln|brl|mxn|zar|kr|zł"
# The spellings of each unit, and its size in the first unit of its quantity.
_QUANTITIES: dict[str, dict[str, float]] = {
    "mass": {
        "g gram grams": 1,
        "mg": 1e-3,
        "kg kilo kilos kilogram kilograms": 1e3,
        "oz ounce ounces": 28.349523125,
        "lb lbs pound pounds": 453.59237,
    },
    "length": {
        "m metre metres meter meters": 1,
        "mm": 1e-3,
        "cm": 1e-2,
        "km": 1e3,
        'in inch inches "': 0.0254,
        "ft foot feet": 0.3048,
        "mi mile miles": 1609.344,
    },
    "volume": {"l litre litres liter liters": 1, "ml": 1e-3, "cl": 1e-2},
    "storage": {"kb": 1, "mb": 1e3, "gb": 1e6, "tb": 1e9},
    "time": {"s sec secs seconds": 1, "min mins minute minutes": 60, "h hr hrs hour hours": 3600},
    "share": {"%": 1},
}
_UNITS = {
    spelling: (quantity, size)
    for quantity, units in _QUANTITIES.items()
    for spellings, size in units.items()
    for spelling in spellings.split()
}
_FIGURE = r"[+\-−]?[.,]?\d[\d.,'’]*(?:e[+-]?\d+)?"
_AMOUNT = re.compile(
    rf"^(?:{_CURRENCIES}|[a-z]{{1,2}}(?=\$))?{_SIGNS}*(?P<figure>{_FIGURE}(?:\s\d[\d.,]*)*){_SIGNS}*"
    rf"(?:{_CURRENCIES}|(?P<unit>{'|'.join(_UNITS)})\.?)?$",
    re.IGNORECASE,
)
# Converting a unit leaves a rounding error, which must not part equal amounts.
_DIGITS = 12


def is_amount(text: str) -> bool:
    """Say whether text is a number, with or without a currency or a unit."""
    return bool(_AMOUNT.match(text)) or _is_money(text)


def _is_money(text: str) -> bool:
    """Tell what only the table reader takes, such as -$5 or (5.00). (212) is more often a code."""
    return amounts.is_amount(text) and not amounts.LABEL.fullmatch(text)


def has_unit(amount: str) -> bool:
    """Say whether an amount has more than its figure: a currency or a unit."""
    return not re.fullmatch(_FIGURE, amount.replace(" ", ""), re.IGNORECASE)


def to_amounts(sides: list[pd.Series], names: tuple[str, ...], lenient: bool) -> list[np.ndarray]:
    """Return a column of each table as floats in its commonest unit, with NaN if missing.

    A unit of another quantity is missing, and so with `lenient` is text that is no amount.
    """
    figures, units = zip(*(_split(side, lenient) for side in sides), strict=True)
    numbers = [to_numbers(side, name) for side, name in zip(figures, names, strict=False)]
    if (written := pd.concat(units).dropna()).empty:
        return numbers
    quantity, usual = _UNITS[written.mode().iloc[0]]
    sizes = {unit: size / usual for unit, (own, size) in _UNITS.items() if own == quantity}
    for values, own in zip(numbers, units, strict=True):
        factors = own.map(sizes).to_numpy(float, na_value=np.nan)
        other = np.flatnonzero(own.notna().to_numpy() & (factors != 1))
        if len(other):  # A column of floats is the caller's own.
            values[other] = _rounded(values[other] * factors[other])
    if quantity == "share" and any((abs(values) > 1).any() for values in numbers):
        return list(map(_as_percentages, numbers, units))
    return numbers


def _as_percentages(values: np.ndarray, units: pd.Series) -> np.ndarray:
    """Where one table shows 54%, another may have 54 or 0.54."""
    is_bare = units.isna().to_numpy()
    if not (abs(bare := values[is_bare]) > 1).any() and (bare % 1 > 0).any():
        values = values.copy()
        values[is_bare] = _rounded(bare * 100)
    return values


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{x:.{_DIGITS}g}") for x in values]


def _split(side: pd.Series, lenient: bool) -> tuple[pd.Series, pd.Series]:
    """Return the figures, without spaces and currencies, and their units."""
    units = pd.Series(None, range(len(side)), "string")
    if pd.api.types.is_numeric_dtype(side):
        return side, units
    written = side.astype("string").str.strip()
    text = written.str.replace(_SIGNS, "", regex=True)
    is_plain = text.str.fullmatch(_FIGURE, case=False) | text.isin(["", *MISSING_WORDS])
    odd = np.flatnonzero(~is_plain.to_numpy(bool, na_value=True))
    parts = written.iloc[odd].str.extract(_AMOUNT)
    money = [n for n in np.flatnonzero(parts["figure"].isna()) if _is_money(written.iloc[odd[n]])]
    if money:
        cells = written.iloc[odd[money]].tolist()
        parts.iloc[money, 0] = amounts.taken_apart(pa.array(cells)).figures.to_pylist()
        parts.iloc[money, 1] = ["%" if "%" in cell else None for cell in cells]
    figures = parts["figure"].str.replace(_SIGNS, "", regex=True)
    text.iloc[odd] = (figures if lenient else figures.fillna(text.iloc[odd])).to_numpy()
    units.iloc[odd] = parts["unit"].str.lower().to_numpy()
    text = text.mask(text.eq("").fillna(False))
    text.attrs = side.attrs  # They hold what the file says of its decimal mark.
    return text, units
