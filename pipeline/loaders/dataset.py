"""`Dataset`: ordered keys and a function that gets each one's item."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError, whole_number
from shoal.pipeline.loaders.readers import Merged, Plain, Reader, Skipped, Tolerant, Visit, key_text
from shoal.pipeline.loaders.subsets import KeyFunction, Subset, as_key_function, sample_of


class Split(NamedTuple):
    """The three subsets of `Dataset.split`."""

    train: Subset
    validation: Subset
    test: Subset


class Dataset:
    """Ordered keys, and a function that gets each one's item. Methods return new objects.

    Parameters
    ----------
    keys
        Different texts, paths, integers or tuples of them.
    get
        `get(key)` returns the item, usually a dict of arrays. If it has a parameter named `rng`,
        that is given a NumPy generator of the item's own.

    Attributes
    ----------
    keys : tuple

    Examples
    --------
    >>> [len(part) for part in Dataset(range(103), float).split(fold=0)]
    [73, 15, 15]
    """

    def __init__(self, keys: Iterable[Any], get: Callable[..., Any]) -> None:
        if not callable(get):
            raise InputError(f"get must be a function of a key, not {get!r:.80}.")
        self.keys = _checked_keys(keys)
        self._reader: Reader = Plain(get)

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys)

    def __contains__(self, key: Any) -> bool:
        return key in self._known

    def __repr__(self) -> str:
        return f"<Dataset of {len(self):,} keys>"

    def __getstate__(self) -> dict[str, Any]:
        return {"keys": self.keys, "_reader": self._reader}

    def get(self, key: Any) -> Any:
        """Return an item as an evaluation subset with seed 0 reads it, or None if it is skipped."""
        if key not in self:
            raise KeyError(key)
        item = Visit(self._reader, 0)(key)
        return None if isinstance(item, Skipped) else item

    def select(self, keys: Iterable[Any]) -> "Dataset":
        """Return the dataset of these keys, in their order."""
        chosen = _checked_keys(keys)
        for key in chosen:
            if key not in self:
                raise InputError(f"The dataset has no key {key!r}.")
        return self._with(chosen, self._reader)

    def sample(self, count: int, *, seed: int = 0) -> "Dataset":
        """Return the dataset of `count` keys, drawn without replacement and kept in order."""
        return self._with(sample_of(self.keys, count, seed), self._reader)

    def tolerant(self, *, retries: int = 0, errors: Any = (OSError,)) -> "Dataset":
        """Return a dataset that skips an item if `get` gives None or raises one of `errors`.

        It first tries `retries` more times, each with a new random stream.

        Batches make up for a skipped item with later keys, and list it in `Batches.skipped`. In a
        PyTorch `DataLoader`, the next readable item stands in for it, and so comes twice.
        """
        kinds = tuple(errors) if isinstance(errors, Iterable) else (errors,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
            raise InputError(f"errors must list exception classes, not {errors!r:.80}.")
        return self._with(
            self.keys, Tolerant(self._reader, whole_number("retries", retries), kinds)
        )

    def subset(
        self,
        keys: Iterable[Any] | None = None,
        *,
        name: str | None = None,
        train: bool = False,
        repetitions: int = 1,
        seed: int = 0,
    ) -> Subset:
        """Return these keys, or by default all, as a `Subset` for training or evaluation."""
        chosen = self.keys if keys is None else self.select(keys).keys
        name = name or ("train" if train else "eval")
        return Subset(self._reader, chosen, name, bool(train), repetitions, seed)

    def split(
        self,
        fold: int = 0,
        *,
        validation: int = 15,
        test: int = 15,
        repetitions: int = 1,
        seed: int = 0,
    ) -> Split:
        """Return the subsets `train`, `validation` and `test`.

        Parameters
        ----------
        fold
            Seeds the shuffle of the sorted keys. Folds are independent, so their tests overlap.
        validation, test
            Whole percentages of the keys.
        repetitions
            For the training subset.
        seed
            For the subsets' orders and random streams. It does not move a key between them.
        """
        held_out = whole_number("validation", validation) + whole_number("test", test)
        if held_out >= 100:
            raise InputError(
                f"validation and test take {held_out}%, which leaves none to train on."
            )
        keys = _sorted(self.keys)
        order = np.random.default_rng(whole_number("fold", fold)).permutation(len(keys))
        keys = [keys[n] for n in order.tolist()]
        first, second = validation * len(keys) // 100, held_out * len(keys) // 100
        return Split(
            Subset(self._reader, tuple(keys[second:]), "train", True, repetitions, seed),
            Subset(self._reader, tuple(keys[:first]), "validation", False, 1, seed),
            Subset(self._reader, tuple(keys[first:second]), "test", False, 1, seed),
        )

    def split_by_group(self, group: KeyFunction, parts: int) -> list["Dataset"]:
        """Return `parts` datasets of nearly equal size, with each group wholly in one.

        `group` is a function or a dict that gives a key's group. The largest group goes first,
        each to the lightest part so far.
        """
        group_of, members = as_key_function("group", group), defaultdict(list)
        for key in self.keys:
            members[group_of(key)].append(key)
        if whole_number("parts", parts, 1) > len(members):
            raise InputError(f"{len(members)} groups cannot fill {parts} parts.")
        shares: list[list[Any]] = [[] for _ in range(parts)]
        for name in sorted(_sorted(members), key=lambda name: -len(members[name])):
            min(shares, key=len).extend(members[name])
        return [self._with(tuple(share), self._reader) for share in shares]

    @cached_property
    def _known(self) -> frozenset[Any]:
        return frozenset(self.keys)

    def _with(self, keys: tuple[Any, ...], reader: Reader) -> "Dataset":
        other = copy.copy(self)
        other.keys, other._reader = keys, reader
        return other


def merge(datasets: Sequence[Dataset], *, prefixes: Sequence[str] | None = None) -> Dataset:
    """Return one dataset with the keys of each in turn.

    A key may be in only one, unless there are `prefixes`: then keys become `f"{prefix}{key}"`.
    """
    listed = list(datasets) if isinstance(datasets, Iterable) else []
    if not listed or not all(isinstance(dataset, Dataset) for dataset in listed):
        raise InputError("merge needs a list of one or more datasets. For subsets, use combine.")
    if prefixes is not None and (isinstance(prefixes, str) or len(prefixes) != len(listed)):
        raise InputError(f"prefixes must list {len(listed)} texts, not {prefixes!r:.80}.")
    homes: dict[Any, tuple[int, Any]] = {}
    for number, dataset in enumerate(listed):
        for own_key in dataset.keys:
            key = own_key if prefixes is None else f"{prefixes[number]}{own_key}"
            if key in homes:
                raise InputError(
                    f"The key {key!r} is in datasets {homes[key][0]} and {number}. "
                    "Give different prefixes to tell them apart."
                )
            homes[key] = number, own_key
    return listed[0]._with(tuple(homes), Merged(tuple(x._reader for x in listed), homes))


def _checked_keys(keys: Any) -> tuple[Any, ...]:
    if not isinstance(keys, Iterable) or isinstance(keys, str | bytes):
        raise InputError(f"keys must be a list, not {keys!r:.80}.")
    is_times = getattr(getattr(keys, "dtype", None), "kind", "") in ("M", "m")  # Or they are ints.
    listed = tuple(keys.tolist() if hasattr(keys, "tolist") and not is_times else keys)
    for key in listed:
        if type(key) not in (str, int):
            key_text(key)
    if len(set(listed)) < len(listed):
        raise InputError(f"The key {Counter(listed).most_common(1)[0][0]!r} is given twice.")
    is_unordered = isinstance(keys, Set) and not hasattr(keys, "mapping")
    return tuple(_sorted(listed)) if is_unordered else listed


def _sorted(values: Sequence[Any] | Mapping[Any, Any]) -> list[Any]:
    try:
        return sorted(values)
    except TypeError:
        return sorted(values, key=repr)
