"""What is asked of a table, and what each of its files holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from shoal.pipeline.io.tables.cell_types import TEXT
from shoal.pipeline.io.tables.names import matched


class Request(NamedTuple):
    """What is asked of a table."""

    columns: tuple[str, ...] | None = None
    #: The types of some columns, or the one of all.
    types: Mapping[str, pa.DataType] | pa.DataType | None = None
    header: bool | None = True
    batch_bytes: int = 0

    @property
    def named(self) -> list[Sequence[str]]:
        return [self.columns or (), list(self.types) if isinstance(self.types, Mapping) else ()]

    def is_among(self, names: Sequence[str]) -> bool:
        return all(len(matched(asked, names)) == len(asked) for asked in self.named)

    def chosen(self, names: Sequence[str]) -> dict[str, pa.DataType | None]:
        """Return those of a file's columns that are asked for, each with its type if that is."""
        wanted = names if self.columns is None else matched(self.columns, names).values()
        if not isinstance(self.types, Mapping):
            return dict.fromkeys(wanted, self.types)
        types = {own: self.types[name] for name, own in matched(self.types, names).items()}
        return {name: types.get(name) for name in wanted}


class Column(NamedTuple):
    """What one file has in a column."""

    type: pa.DataType
    has_values: bool = True
    has_gaps: bool = False
    #: Where a float would round one of its integers: (), or the names that lead into a struct.
    long: frozenset[tuple[str, ...]] = frozenset()
    #: Whether its values can be given as text, if no other type holds all the files'.
    has_spelling: bool = True
    #: Its dictionaries, if it is categorical.
    categories: tuple[pa.Array, ...] = ()
    #: What pandas wrote of it.
    note: dict[str, Any] | None = None
    #: Why it cannot be read, unless as text.
    problem: str | None = None
    #: Of numbers that were text: the row and the cell of each form, such as 5, $5 and (5).
    forms: tuple[tuple[int, str], ...] = ()


@dataclass(frozen=True)
class Contents:
    """What one file holds."""

    #: All its columns' names, and those columns that were asked for.
    names: list[str]
    columns: dict[str, Column]
    #: Each has `rows`, and can `read` them.
    pieces: Sequence[Any] = ()
    #: The columns that are pandas' index, and what pandas wrote of the columns' labels.
    index: tuple[str, ...] = ()
    labels: list[Any] = field(default_factory=list)
    remarks: Sequence[str] = ()


def is_text(own: pa.DataType) -> bool:
    return own in (pa.string(), TEXT)
