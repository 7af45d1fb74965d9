"""Blocking rules: which pairs of records are worth comparing."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from shoal._errors import InputError, one_of, whole_number
from shoal.tasks.linkage.comparisons.definitions import as_call, check_count
from shoal.tasks.linkage.encoding.cleaning import CLEANERS
from shoal.tasks.linkage.encoding.joined import Joined, join_lists


@dataclass(frozen=True, repr=False)
class Key:
    """A blocking key cut from a column.

    Parameters
    ----------
    column
        The column that holds the key, or a list of columns that are read as one text.
    right
        Its name in the right table, if that differs.
    clean
        As for `Exact`. It is applied first.
    word
        Keep one word: 0 is the first and -1 the last. A value with too few has no key.
    first, last
        Then keep this many characters from the start, or from the end.
    """

    column: Hashable
    _: KW_ONLY
    right: Hashable = None
    clean: str | None = None
    word: int | None = None
    first: int | None = None
    last: int | None = None

    def __post_init__(self) -> None:
        join_lists(self)
        if not isinstance(self.column, Hashable) or not isinstance(self.right, Hashable):
            raise InputError(f"A blocking key takes one column's name, not {self.column!r:.60}.")
        one_of("clean", self.clean, [None, *CLEANERS])
        for name, least in [("word", -999), ("first", 1), ("last", 1)]:
            if (value := getattr(self, name)) is not None:
                whole_number(name, value, least, 1_000_000)
        if self.first and self.last:
            raise InputError("A key takes first= or last=, not both. Use two keys.")

    def __repr__(self) -> str:
        return as_call(self)

    def __str__(self) -> str:
        text = f"sound of {self.column}" if self.clean == "soundex" else str(self.column)
        if self.word is not None:
            word = {0: "first word", -1: "last word"}.get(self.word, f"word {self.word}")
            text = f"{word} of {text}"
        if self.first or self.last:
            text = f"{'first' if self.first else 'last'} {self.first or self.last} of {text}"
        return text


@dataclass(frozen=True, init=False, repr=False)
class Block:
    """Pair the records that agree on all of `keys`. `Block()` gives every pair.

    Parameters
    ----------
    *keys
        Column names, or `Key` objects. A missing or blank key agrees with nothing.
    max_size
        Leave out blocks of more records than this. Other rules can still find their pairs.
    """

    keys: tuple[Key, ...]
    max_size: int | None = None

    def __init__(self, *keys: Hashable, max_size: int | None = None) -> None:
        check_count("A block's list of keys", keys)
        object.__setattr__(self, "keys", tuple(map(_as_key, keys)))
        if max_size is not None:
            object.__setattr__(self, "max_size", whole_number("max_size", max_size, 2))

    def __repr__(self) -> str:
        keys = [repr(key.column if is_a_name(key) else key) for key in self.keys]
        return f"Block({', '.join(keys + [f'max_size={self.max_size}'] * bool(self.max_size))})"

    def __str__(self) -> str:
        cap = "" if self.max_size is None else f" (blocks up to {self.max_size})"
        return (" + ".join(map(str, self.keys)) or "all pairs") + cap


@dataclass(frozen=True)
class _OnOneKey:
    key: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", _as_key(self.key))

    @property
    def keys(self) -> tuple[Key, ...]:
        """The one key, in a tuple as a `Block` has them."""
        return (self.key,)


@dataclass(frozen=True)
class SortedNeighbourhood(_OnOneKey):
    """Pair the records whose keys are close in sorted order.

    Parameters
    ----------
    key
        A column's name, or a `Key`. Numbers are sorted as numbers.
    window
        An odd number of distinct values: 3 pairs each with itself, the one before and the next.
    """

    window: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if whole_number("window", self.window, 1) % 2 == 0:
            raise InputError(f"window must be odd, to have a middle, not {self.window}.")

    def __str__(self) -> str:
        return f"{self.key}, sorted, in windows of {self.window}"


@dataclass(frozen=True)
class Nearest(_OnOneKey):
    """Pair each record with those whose text is most like its own, by `String`'s "tfidf".

    Parameters
    ----------
    key
        A column's name, or a `Key`.
    k
        The neighbours of each record. With two tables, they are in the other one.

    Notes
    -----
    A search reads a text's rarest triples first, and stops after 200 index entries for each
    neighbour, or 2,000 if that is more. So in large tables it is approximate.
    """

    k: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        if whole_number("k", self.k, 1) > 1000:
            raise InputError(f"k must be at most 1,000, not {self.k}. Block() gives all pairs.")

    def __str__(self) -> str:
        return f"the {self.k} nearest by {self.key}"


#: A rule that pairs records by their keys alone, with no search.
Keyed = Block | SortedNeighbourhood
Rule = Keyed | Nearest


def is_a_name(key: Key) -> bool:
    """Say whether the name of its one column says all of a key."""
    return key == Key(key.column) and not isinstance(key.column, Joined)


def by_kind(rules: Sequence[Rule]) -> tuple[list[Keyed], list[Nearest]]:
    """Part the rules with keys from the searches."""
    nearest = [rule for rule in rules if isinstance(rule, Nearest)]
    return [rule for rule in rules if not isinstance(rule, Nearest)], nearest


def as_rules(blocking: Any) -> tuple[Rule, ...]:
    """Accept a rule or a list of them. A key, or a tuple of keys, stands for a `Block`."""
    listed = blocking if isinstance(blocking, list) else [blocking]
    if isinstance(blocking, tuple) and any(isinstance(rule, Rule) for rule in blocking):
        listed = list(blocking)
    if not listed:
        raise InputError("The list of blocking rules is empty. Use linkage.Block() for all pairs.")
    check_count("blocking", listed)
    return tuple(map(_as_rule, listed))


def _as_rule(rule: Any) -> Rule:
    if isinstance(rule, Rule):
        return rule
    return Block(*rule) if isinstance(rule, list | tuple) else Block(rule)


def _as_key(key: Any) -> Key:
    return key if isinstance(key, Key) else Key(key)
