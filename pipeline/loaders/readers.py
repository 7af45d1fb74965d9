"""How a keyed dataset reads one item: its random stream, its retries, and its parent."""

import hashlib
import inspect
import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Protocol

import numpy as np

from shoal._errors import InputError


@dataclass(frozen=True)
class Skipped:
    """An item that a tolerant dataset could not read.

    Attributes
    ----------
    key
    reason : str
        The last error's type and message.
    """

    key: Any
    reason: str


def key_text(key: Any) -> str:
    """Spell a key in the same way in every process and version, as `hash` and `repr` do not."""
    if isinstance(key, str | os.PathLike):
        return ascii(str(os.fspath(key)))
    if isinstance(key, Integral):
        return str(int(key))
    if isinstance(key, bytes):
        return f"b{key.hex()}"
    if isinstance(key, tuple):
        return f"({','.join(map(key_text, key))})"
    raise InputError(f"A key must be text, a path, an integer or a tuple of them, not {key!r:.80}.")


class Reader(Protocol):
    def __call__(self, key: Any, stream: tuple[Any, ...]) -> Any:
        """Return the item, or `Skipped`. Its random numbers depend on `stream` alone."""


class Plain:
    """Calls the user's `get`, with `rng` if it takes one."""

    def __init__(self, get: Callable[..., Any]) -> None:
        self._get = get
        try:
            self._is_random = "rng" in inspect.signature(get).parameters
        except ValueError:  # Some built-in functions have no signature.
            self._is_random = False

    def __call__(self, key: Any, stream: tuple[Any, ...]) -> Any:
        if not self._is_random:
            return self._get(key)
        digest = hashlib.blake2b(key_text(stream).encode(), digest_size=16).digest()
        return self._get(key, rng=np.random.default_rng(int.from_bytes(digest, "little")))


@dataclass(frozen=True)
class Tolerant:
    reader: Reader
    retries: int
    errors: tuple[type[Exception], ...]

    def __call__(self, key: Any, stream: tuple[Any, ...]) -> Any:
        for attempt in range(self.retries + 1):
            try:
                item = self.reader(key, (*stream, "retry", attempt) if attempt else stream)
            except self.errors as error:
                item = Skipped(key, f"{type(error).__name__}: {error}")
            item = Skipped(key, "get returned None") if item is None else item
            if not isinstance(item, Skipped):
                break
        return item


@dataclass(frozen=True)
class Merged:
    readers: tuple[Reader, ...]
    #: For each key, its reader's position and its key there.
    homes: dict[Hashable, tuple[int, Any]]

    def __call__(self, key: Any, stream: tuple[Any, ...]) -> Any:
        number, own_key = self.homes[key]
        item = self.readers[number](own_key, stream)
        return Skipped(key, item.reason) if isinstance(item, Skipped) else item


@dataclass(frozen=True)
class Visit:
    """One epoch's way to read: all that a worker needs."""

    reader: Reader
    seed: int
    #: None outside training, where every epoch is alike.
    epoch: int | None = None

    def __call__(self, key: Any, repetition: int = 0) -> Any:
        stream = (self.seed, key, repetition, *(() if self.epoch is None else [self.epoch]))
        try:
            item = self.reader(key, stream)
        except Exception as error:
            error.add_note(f"While reading the key {key!r}")
            raise
        if item is None:
            raise InputError(f"get gave None for {key!r}. To skip such items, use tolerant().")
        return item
