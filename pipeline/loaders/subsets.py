"""Subsets: which items an epoch visits, and in what order."""

import copy
import math
import operator
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Self

import numpy as np

from shoal._errors import InputError, whole_number
from shoal.pipeline.loaders.batches import Batches, Position
from shoal.pipeline.loaders.readers import Reader, Skipped, Visit

KeyFunction = Callable[[Any], Any] | Mapping[Any, Any]


def as_key_function(role: str, given: KeyFunction) -> Callable[[Any], Any]:
    if not callable(given) and not hasattr(given, "keys"):
        raise InputError(f"{role} must be a function of a key, or a dict, not {given!r:.80}.")

    def look_up(key: Any) -> Any:
        if callable(given):
            name = given(key)
        elif key in given:
            name = given[key]
        else:
            raise InputError(f"There is no {role} for the key {key!r}.")
        name = name.item() if getattr(name, "ndim", None) == 0 else name  # Tensors hash by address.
        if not isinstance(name, Hashable) or (isinstance(name, float) and math.isnan(name)):
            raise InputError(f"{name!r:.80} cannot be the {role} of the key {key!r}.")
        return name

    return look_up


def sample_of(keys: tuple[Any, ...], count: int, seed: int) -> tuple[Any, ...]:
    if whole_number("count", count) > len(keys):
        raise InputError(f"Cannot draw {count:,} of {len(keys):,} keys.")
    rng = np.random.default_rng(whole_number("seed", seed))
    return tuple(keys[n] for n in sorted(rng.choice(len(keys), count, replace=False).tolist()))


class _Epochs:
    """What a subset and a combination of subsets have in common."""

    name: str
    train: bool
    _parts: Sequence["Subset"]

    def batches(
        self,
        batch_size: int,
        *,
        epochs: int | None = 1,
        position: Position | None = None,
        drop_last: bool | None = None,
    ) -> Batches:
        """Iterate over (keys, stacked items), reading in this process.

        Parameters
        ----------
        batch_size
            The items in a batch.
        epochs
            The epoch before which to stop. None goes on without end.
        position
            The `position` of an earlier iterator, to go on from there.
        drop_last
            Whether to leave out an epoch's last batch if it is short. By default, in training.
        """
        return Batches(self, batch_size, epochs, position, drop_last, _read_here)


class Subset(_Epochs):
    """Keys to visit in each epoch, from `Dataset.subset` or `Dataset.split`.

    It has a length and items by position, so a PyTorch `DataLoader` takes it.

    Attributes
    ----------
    name : str
    keys : tuple
    repetitions : int
        How many times an epoch visits each key.
    seed : int
    train : bool
        In training, each epoch has another order and other random streams.
    """

    def __init__(
        self,
        reader: Reader,
        keys: tuple[Any, ...],
        name: str,
        train: bool,
        repetitions: int,
        seed: int,
    ) -> None:
        self.keys, self.name, self.train = keys, name, train
        self.repetitions = whole_number("repetitions", repetitions, 1)
        self.seed = whole_number("seed", seed)
        self._reader, self._epoch = reader, 0
        #: Each class's positions among the keys, once it is balanced.
        self._classes: list[np.ndarray] | None = None
        self._order: np.ndarray | None = None

    @property
    def _parts(self) -> Sequence["Subset"]:  # type: ignore[override]
        return (self,)

    def __len__(self) -> int:
        if self._classes is None:
            return len(self.keys) * self.repetitions
        return len(self._classes) * min(map(len, self._classes)) * self.repetitions

    def __repr__(self) -> str:
        return f"<Subset {self.name!r}: {len(self):,} items an epoch>"

    def __getitem__(self, index: int) -> Any:
        """Return an item of the current epoch. The next readable one stands in if it is skipped."""
        index = range(len(self))[operator.index(index)]
        for item in self._items(chain(range(index, len(self)), range(index))):
            return item
        raise InputError(f"No item of {self.name!r} can be read.")

    def __iter__(self) -> Iterator[Any]:
        return self._items(range(len(self)))

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that indexing and iterating give, as for PyTorch's samplers."""
        self._epoch, self._order = whole_number("epoch", epoch), None

    def sample(self, count: int, *, seed: int = 0) -> Self:
        """Return the subset of `count` keys, drawn without replacement and kept in order."""
        if self._classes is not None:
            raise InputError("Sample a subset first, and then balance it.")
        return self._with(sample_of(self.keys, count, seed), None)

    def balanced(self, label: KeyFunction, *, classes: Iterable[Any] | None = None) -> Self:
        """Return a subset that deals an item of each class in turn, until the smallest runs out.

        `label` is a function or a dict that gives a key's class. Each epoch has new picks from the
        larger classes. If `classes` is given, each must have a key, and there may be no others.
        """
        if not self.train:
            raise InputError(f"Only a training subset can be balanced, and {self.name!r} is not.")
        label_of = as_key_function("label", label)
        members: dict[Any, list[int]] = {name: [] for name in (() if classes is None else classes)}
        for position, key in enumerate(self.keys):
            name = label_of(key)
            if classes is not None and name not in members:
                raise InputError(f"The key {key!r} has the class {name!r}, which is not listed.")
            members.setdefault(name, []).append(position)
        if empty := [name for name, positions in members.items() if not positions]:
            raise InputError(f"{self.name!r} has no key of the class {empty[0]!r}.")
        if not members:
            raise InputError(f"{self.name!r} has no keys to balance.")
        return self._with(self.keys, [np.array(positions) for positions in members.values()])

    def _with(self, keys: tuple[Any, ...], classes: list[np.ndarray] | None) -> Self:
        other = copy.copy(self)
        other.keys, other._classes, other._order = keys, classes, None
        return other

    def _visit(self, epoch: int) -> Visit:
        return Visit(self._reader, self.seed, epoch if self.train else None)

    def _slots(self, epoch: int) -> np.ndarray:
        """Return an epoch's order, as key position * repetitions + repetition."""
        if not self.train:
            return np.arange(len(self))
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(epoch,)))
        if self._classes is None:
            return rng.permutation(len(self))
        rounds, repeats = len(self) // len(self._classes), np.arange(self.repetitions)
        decks = [(keys[:, None] * self.repetitions + repeats).ravel() for keys in self._classes]
        return np.stack([rng.permutation(deck)[:rounds] for deck in decks], axis=1).ravel()

    def _remaining(self, epoch: int, index: int) -> tuple[Visit, list[Any], list[int]]:
        """Return how to read an epoch, and its keys and repetitions from `index` on."""
        positions, repetitions = np.divmod(self._slots(epoch)[index:], self.repetitions)
        return self._visit(epoch), [self.keys[n] for n in positions.tolist()], repetitions.tolist()

    def _items(self, indices: Iterable[int]) -> Iterator[Any]:
        if self._order is None:
            self._order = self._slots(self._epoch)
        order, visit = self._order, self._visit(self._epoch)
        for index in indices:
            position, repetition = divmod(int(order[index]), self.repetitions)
            if not isinstance(item := visit(self.keys[position], repetition), Skipped):
                yield item


class Combined(_Epochs):
    """Subsets side by side, from `combine`. Like a `Subset`, it has a length and items.

    Attributes
    ----------
    name : str
    train : bool
    """

    def __init__(self, parts: Sequence[Subset]) -> None:
        self._parts = tuple(map(copy.copy, parts))  # So that `set_epoch` leaves theirs alone.
        self.name, self.train = "+".join(part.name for part in parts), parts[0].train

    def __len__(self) -> int:
        return len(self._parts) * min(map(len, self._parts))

    def __repr__(self) -> str:
        return f"<Combined {self.name!r}: {len(self):,} items an epoch>"

    def __getitem__(self, index: int) -> Any:
        index, part = divmod(range(len(self))[operator.index(index)], len(self._parts))
        return self._parts[part][index]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(zip(*self._parts, strict=False))

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that indexing and iterating give."""
        for part in self._parts:
            part.set_epoch(epoch)


def combine(subsets: Sequence[Subset]) -> Combined:
    """Return subsets side by side: each batch takes an equal share of each, until one ends."""
    listed = list(subsets) if isinstance(subsets, list | tuple | Iterator) else []
    if not listed or not all(isinstance(subset, Subset) for subset in listed):
        raise InputError("combine needs a list of one or more subsets. For datasets, use merge.")
    if len({subset.train for subset in listed}) > 1:
        raise InputError("combine needs subsets that are all for training, or all for evaluation.")
    return Combined(listed)


def _read_here(
    name: str, visit: Visit, keys: list[Any], repetitions: list[int]
) -> Generator[Any, None, None]:
    for key, repetition in zip(keys, repetitions, strict=True):
        yield visit(key, repetition)
