"""Random generators that items have in common. Each process would draw the same numbers."""

import pickle
import random
from collections.abc import Iterable
from typing import Any

from shoal._lazy import is_a
from shoal.cluster.errors import InputError
from shoal.pipeline.isolation.packing import module_drawing

_ADVICE = (
    "so every process would draw the same numbers. Give shoal.map `seed=`, and draw from the `rng` "
    "that the function then gets. An estimator can take a whole number as its random_state."
)


class CommonGeneratorError(InputError):
    """It is the job that is wrong, and no item, so this ends the run."""


def is_generator(value: Any) -> bool:
    return (
        (isinstance(value, random.Random) and not isinstance(value, random.SystemRandom))
        or is_a(value, "numpy.random", "Generator", "RandomState", "BitGenerator", "SeedSequence")
        or is_a(value, "torch", "Generator")
    )


class Generators:
    """The generators that a stage's functions and shared inputs lead to."""

    def __init__(self) -> None:
        self._found: list[Any] = []

    def note(self, value: Any) -> bool:
        """Take in a value if it is a generator, and say so."""
        if not is_generator(value):
            return False
        if module_drawing(value) is None:  # Each process seeds those of the modules for itself.
            self._found.append(value)
        return True

    def states(self) -> list[bytes]:
        return [pickle.dumps(generator) for generator in self._found]

    def refuse_if_drawn(self, before: list[bytes]) -> None:
        for generator, state in zip(self._found, before, strict=True):
            if pickle.dumps(generator) != state:
                kind = type(generator).__name__
                raise CommonGeneratorError(f"Items draw from a shared or global {kind}, {_ADVICE}")


def refuse_repeated(first: Any, second: Any) -> None:
    """Refuse a generator that the first two items both have, since each would get a copy."""
    theirs = {id(part) for part in _parts(second, 2)}
    for part in _parts(first, 2):
        if id(part) in theirs and is_generator(part) and type(part).__name__ != "SeedSequence":
            raise InputError(f"The items have one {type(part).__name__} in common, {_ADVICE}")


def _parts(item: Any, depth: int) -> Iterable[Any]:
    yield item
    if depth and isinstance(item, tuple | list | dict) and len(item) <= 64:
        for part in item.values() if isinstance(item, dict) else item:
            yield from _parts(part, depth - 1)
