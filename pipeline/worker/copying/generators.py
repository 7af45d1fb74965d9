"""Random generators that items have in common. Each process would draw the same numbers."""

import pickle
import random
from typing import Any

from shoal._errors import InputError
from shoal._imported import is_a
from shoal.pipeline.serialize.pickles import module_drawing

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
        for generator, state in zip(self._found, before, strict=False):
            if pickle.dumps(generator) != state:
                kind = type(generator).__name__
                raise CommonGeneratorError(f"Items draw from a shared or global {kind}, {_ADVICE}")


def refuse_in_items(generator: Any) -> None:
    raise InputError(f"The items have one {type(generator).__name__} in common, {_ADVICE}")
