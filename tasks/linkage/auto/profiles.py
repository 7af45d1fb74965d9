"""What a column's values look like, and how columns bear on one another."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal.tasks.linkage.encoding.cleaning import cleaned_dates
from shoal.tasks.linkage.encoding.tables import Column, spread

_SAMPLE_VALUES = 1_000


def equal_pairs(codes: np.ndarray) -> int:
    """Count the pairs of equal numbers."""
    sizes = np.bincount(pd.factorize(codes)[0])
    return int((sizes * (sizes - 1) // 2).sum())


@dataclass(frozen=True, eq=False)
class Profile:
    """A cleaned column, with measures of it that are taken on first use."""

    name: Hashable
    column: Column
    #: Values that were made missing.
    placeholders: tuple[str, ...] = ()
    #: The column's name in the right table, if it differs.
    right: Hashable = None
    clean: str = "text"
    #: Some of the values as they were written.
    written: tuple[str, ...] = ()

    @property
    def right_name(self) -> Hashable:
        """Its name in the right table."""
        return self.name if self.right is None else self.right

    @cached_property
    def codes(self) -> np.ndarray:
        """The value numbers of all records."""
        return self.column.pooled()

    @cached_property
    def counts(self) -> np.ndarray:
        """The records that have each value."""
        return self.column.counts()

    @cached_property
    def sample(self) -> pa.Array:
        """The values of some records, with nulls: the same records in every profile."""
        codes = self.codes[spread(len(self.codes), _SAMPLE_VALUES)]
        return self.column.values.take(pa.array(codes, mask=codes < 0))

    @cached_property
    def texts(self) -> list[str | None]:
        """The sample as a list."""
        return self.sample.to_pylist()

    @cached_property
    def is_handle(self) -> bool:
        """Whether it is text that is written without spaces, such as e-mail addresses."""
        spaced = sum(" " in value for value in self.written)
        return self.digits < 0.4 and spaced < 0.1 * len(self.written)

    @cached_property
    def filled(self) -> float:
        """The share of records that have a value, in the table where it is lower."""
        return min(float((side >= 0).sum()) / max(len(side), 1) for side in self.column[:2])

    @cached_property
    def length(self) -> float:
        """The mean number of characters."""
        return pc.mean(pc.utf8_length(self.sample)).as_py() or 0.0

    @cached_property
    def words(self) -> float:
        """The mean number of words."""
        return 1 + (pc.mean(pc.count_substring(self.sample, " ")).as_py() or 0.0)

    @cached_property
    def digits(self) -> float:
        """The share of characters that are digits."""
        digits = pc.mean(pc.count_substring_regex(self.sample, r"\d")).as_py() or 0.0
        return digits / max(self.length, 1)

    @cached_property
    def mean_repeats(self) -> float:
        """The mean number of other records that share a record's value."""
        present = self.codes[self.codes >= 0]
        return 2 * equal_pairs(present) / max(len(present), 1)

    @cached_property
    def chance(self) -> float:
        """The chance that two records with a value have the same one."""
        return self.mean_repeats / max(int((self.codes >= 0).sum()) - 1, 1)

    @cached_property
    def valid_dates(self) -> float:
        """The share of values that are real dates, in a column that is cleaned as dates."""
        return float(np.mean(~cleaned_dates(self.sample.drop_null()).isna()))

    def of_side(self, side: int) -> "Profile":
        """Return the profile of the left table's values, or with 1 of the right one's."""
        codes = self.column.right if side else self.column.left
        return replace(self, column=Column(codes, codes, self.column.values))

    def stands_beside(self, other: "Profile") -> bool:
        """Say whether most records with a value here have one in `other` too."""
        here = self.codes >= 0
        return 2 * int((other.codes[here] >= 0).sum()) >= int(here.sum())

    def predicts(self, other: "Profile") -> float:
        """Say how far agreeing here brings agreement on `other`: 0 is chance, and 1 always."""
        both = (self.codes >= 0) & (other.codes >= 0)
        mine, theirs = self.codes[both].astype(np.int64), other.codes[both]
        agreeing = equal_pairs(mine)
        if not agreeing or other.chance == 1:
            return 0.0
        share = equal_pairs(mine * len(other.column.values) + theirs) / agreeing
        return (share - other.chance) / (1 - other.chance)

    def contains(self, other: "Profile") -> bool:
        """Say whether the words of `other` usually stand in this column's longer value."""
        if self.length <= other.length:
            return False
        return _share(self, other, lambda whole, part: f" {part} " in f" {whole} ") > 0.6

    def borrows_from(self, other: "Profile") -> bool:
        """Say whether a word of `other` often stands anywhere in this column's value."""

        def borrows(whole: str, part: str) -> bool:
            return any(len(word) > 2 and word in whole for word in part.split())

        return self.length > other.length and _share(self, other, borrows) > 0.3


def _share(first: Profile, second: Profile, holds: Callable[[str, str], bool]) -> float:
    """Return the share of sampled records with both values for which something holds."""
    values = zip(first.texts, second.texts, strict=True)
    found = [holds(a, b) for a, b in values if a and b]
    return sum(found) / max(len(found), 1)
