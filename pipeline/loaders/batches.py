"""Batches of a subset's items, and the position from which they can be resumed."""

import itertools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from shoal._errors import InputError, whole_number
from shoal._imported import is_a
from shoal.pipeline import exact
from shoal.pipeline.loaders.readers import Skipped, Visit

#: The epoch, and then how many items of each subset have been used or skipped in it.
Position = Sequence[int]
#: Given a name, a visit, keys and repetitions, yields their items in order.
Read = Callable[[str, Visit, list[Any], list[int]], Generator[Any, None, None]]


class Batch(NamedTuple):
    """Some items of a subset.

    Attributes
    ----------
    keys : list
    data
        In the items' own form, such as a dict, with each value stacked along a new first axis.
    """

    keys: list[Any]
    data: Any


class Batches(Iterator[Batch]):
    """An iterator of `Batch`, from `Subset.batches` or `load_ahead`. A `with` block closes it."""

    def __init__(
        self,
        subset: Any,
        batch_size: int,
        epochs: int | None,
        position: Position | None,
        drop_last: bool | None,
        read: Read,
    ) -> None:
        parts = subset._parts
        share, rest = divmod(whole_number("batch_size", batch_size, 1), len(parts))
        if rest:
            raise InputError(f"batch_size must be a multiple of {len(parts)}, one for each subset.")
        drops = subset.train if drop_last is None else drop_last
        if drops and 0 < len(subset) < batch_size:
            raise InputError(
                f"{subset.name!r} has {len(subset)} items, too few for a batch of {batch_size}. "
                "Pass drop_last=False for a short one."
            )
        end = None if epochs is None else whole_number("epochs", epochs)
        # The generator does not refer to this object, so dropping it ends the loading at once.
        self._walk = _Walk(parts, share, drops, read, _checked(position, parts))
        self._batches = self._walk.until(end)

    @property
    def position(self) -> tuple[int, ...]:
        """(epoch, index) just after the last batch, with an index for each combined subset."""
        return self._walk.position

    @property
    def skipped(self) -> list[Skipped]:
        """The `key` and `reason` of each item that has been skipped so far."""
        return self._walk.skipped

    def __next__(self) -> Batch:
        return next(self._batches)

    def close(self) -> None:
        """Stop any loading ahead."""
        self._batches.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _checked(position: Position | None, parts: Sequence[Any]) -> tuple[int, ...]:
    if position is None:
        return (0,) * (1 + len(parts))
    if not hasattr(position, "__len__") or len(position) != 1 + len(parts):
        raise InputError(f"position must be an epoch and an index a subset, not {position!r:.80}.")
    epoch, *indices = (whole_number("Each number of position", number) for number in position)
    for index, part in zip(indices, parts, strict=True):
        if index > len(part):
            raise InputError(
                f"position is at {index:,}, but {part.name!r} has {len(part):,} items."
            )
    return epoch, *indices


@dataclass
class _Walk:
    parts: Sequence[Any]
    share: int
    drops: bool
    read: Read
    position: tuple[int, ...]
    skipped: list[Skipped] = field(default_factory=list)

    def until(self, end: int | None) -> Generator[Batch, None, None]:
        first, *indices = self.position
        for epoch in itertools.count(first) if end is None else range(first, end):
            before = self.position
            yield from self._epoch(epoch, indices)
            if end is None and self.position == before and not any(indices):
                raise InputError(f"Epoch {epoch} gave no batch, so it cannot be repeated for ever.")
            indices = [0] * len(self.parts)
            self.position = (epoch + 1, *indices)

    def _epoch(self, epoch: int, indices: list[int]) -> Iterator[Batch]:
        with ExitStack() as stack:
            streams = []
            for part, index in zip(self.parts, indices, strict=True):
                visit, keys, repetitions = part._remaining(epoch, index)
                items = stack.enter_context(closing(self.read(part.name, visit, keys, repetitions)))
                streams.append(self._readable(keys, items, index))
            while True:
                shares = [list(itertools.islice(stream, self.share)) for stream in streams]
                count = min(map(len, shares))
                if not count or (self.drops and count < self.share):
                    return
                keys, taken, _ = zip(*(x for share in shares for x in share[:count]), strict=True)
                batch = Batch(list(keys), _stacked(keys, taken, "The item"))
                ends = [share[count - 1][2] for share in shares]
                if count < self.share:  # One subset has run out, so the others' rest goes unused.
                    ends = [len(part) for part in self.parts]
                self.position = (epoch, *ends)
                yield batch

    def _readable(self, keys: list[Any], items: Iterator[Any], start: int) -> Iterator[Any]:
        """Yield each key with its item and the index after it, leaving out what is skipped."""
        for after, (key, item) in enumerate(zip(keys, items, strict=True), start + 1):
            if isinstance(item, Skipped):
                self.skipped.append(item)
            else:
                yield key, item, after


def _stacked(keys: Sequence[Any], items: Sequence[Any], what: str) -> Any:
    first = items[0]
    if isinstance(first, Mapping):
        _check_alike(keys, [_form(item) for item in items], what)
        return {n: _stacked(keys, [x[n] for x in items], f"The field {n!r}") for n in first}
    if isinstance(first, tuple):
        _check_alike(keys, [_form(item) for item in items], what)
        columns = enumerate(zip(*items, strict=True))
        fields = [_stacked(keys, column, f"Part {n} of the item") for n, column in columns]
        return getattr(first, "_make", tuple)(fields)
    if is_a(first, "pandas", "Series", "DataFrame"):
        items = _in_one_order(items)
    arrays = [_as_array(key, item, what) for key, item in zip(keys, items, strict=True)]
    if len({array.shape for array in arrays}) > 1:
        _check_alike(keys, [f"shape {array.shape}" for array in arrays], what)
    try:
        return exact.stack(arrays)
    except exact.NoCommonType as error:
        reason = error.naming(lambda n: f"the item {keys[n]!r}")
        raise InputError(f"{what} cannot be in one batch: {reason}.") from None


def _as_array(key: Any, item: Any, what: str) -> np.ndarray:
    try:
        return exact.array(item)
    except exact.NoCommonType:
        raise InputError(
            f"{what} has values for {key!r} that no one type holds. Give them as a tuple or a dict."
        ) from None
    except ValueError:
        raise InputError(
            f"{what} is a ragged list for {key!r}. Give parts of different shapes as a tuple."
        ) from None


def _form(item: Any) -> str:
    if isinstance(item, Mapping):
        return f"the fields {sorted(map(str, item))}"
    return f"{len(item)} parts" if isinstance(item, tuple) else f"a {type(item).__name__}"


def _in_one_order(items: Sequence[Any]) -> Sequence[Any]:
    """Match by name the columns of frames, or entries of series, that differ only in order."""
    names = items[0].axes[-1]

    def ordered(item: Any) -> Any:
        own = item.axes[-1] if isinstance(item, type(items[0])) else names
        is_shuffled = not own.equals(names) and own.is_unique and set(own) == set(names)
        return item.take(own.get_indexer(names), axis=item.ndim - 1) if is_shuffled else item

    # Numbers may be the row labels that sorting leaves behind.
    return items if names.dtype.kind != "O" else [ordered(item) for item in items]


def _check_alike(keys: Sequence[Any], forms: list[str], what: str) -> None:
    for key, form in zip(keys, forms, strict=True):
        if form != forms[0]:
            raise InputError(
                f"{what} has {form} for {key!r}, but {forms[0]} for {keys[0]!r}, "
                "so they cannot be in one batch."
            )
