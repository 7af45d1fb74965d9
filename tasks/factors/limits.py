"""Sizes that are refused before they fill the memory."""

from shoal._errors import InputError, whole_number
from shoal.cluster import machine

#: Each block of rows returns a square of this side.
MOST_FACTORS = 4096
MOST_CG_STEPS = 100_000
#: Rows or columns beyond the number of entries are empty, but take room all the same.
_MOST_EMPTY = 100_000_000
_MOST_PADDING = 100_000


def check_shape(name: str, shape: tuple[int, int], entries: int) -> None:
    if max(shape) >= 2**31:
        raise InputError(f"{name} has the shape {shape}. The limit each way is 2**31.")
    if max(shape) > entries + _MOST_EMPTY:
        raise InputError(
            f"{name} has the shape {shape}, but only {entries:,} entries. If its positions are "
            "ids, pass a table of them instead: see factors.interactions."
        )


def check_factors(rows: int, factors: int, itemsize: int) -> None:
    _check_fits(rows * factors * itemsize, f"{factors:,} factors for each of {rows:,} rows", "")


def check_lists(users: int, n: int, items: int) -> None:
    whole_number("n", n, maximum=items + _MOST_PADDING)
    _check_fits(users * n * 12, f"{users:,} lists of {n:,}", " Ask for some users at a time.")


def _check_fits(size: int, what: str, advice: str) -> None:
    if size > 1e8 and size > (memory := machine.memory()):
        raise InputError(
            f"{what} take {size / 1e9:,.1f} GB, but this machine has {memory / 1e9:,.1f}.{advice}"
        )
