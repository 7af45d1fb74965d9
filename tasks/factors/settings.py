"""A fit's settings, checked."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError, one_of, real_number, whole_number
from shoal.tasks.factors.limits import MOST_CG_STEPS, MOST_FACTORS

SOLVERS = ("cg", "exact")
_CONFIDENCES = (None, "given", "linear", "log")


class Settings(NamedTuple):
    """The parameters of `ALS`, as plain values that JSON can hold."""

    factors: int = 64
    regularization: float = 1.0
    iterations: int = 15
    solver: str = "cg"
    cg_steps: int = 3
    tolerance: float = 0.0
    confidence: str | None = None
    alpha: float = 1.0
    epsilon: float = 1.0
    item_regularization: float | None = None
    feature_regularization: float = 0.01
    random_state: int | None = 0
    dtype: str = "float32"
    like_threshold: float | None = None

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> "Settings":
        def real(name: str, *, exclusive: bool = False) -> float:
            return real_number(name, given[name], 0, exclusive=exclusive)

        return cls(
            whole_number("factors", given["factors"], 1, MOST_FACTORS),
            real("regularization"),
            whole_number("iterations", given["iterations"], 1),
            one_of("solver", given["solver"], SOLVERS),
            whole_number("cg_steps", given["cg_steps"], 1, MOST_CG_STEPS),
            real("tolerance"),
            one_of("confidence", given["confidence"], _CONFIDENCES),
            real("alpha", exclusive=True),
            real("epsilon", exclusive=True),
            None if given["item_regularization"] is None else real("item_regularization"),
            real("feature_regularization", exclusive=True),
            _seed(given["random_state"]),
            _float_type(given["dtype"]),
            None if given["like_threshold"] is None else real("like_threshold"),
        )

    def regularization_of(self, kind: str) -> float:
        """Return the weight for the side of this kind, "user" or "item"."""
        own = self.item_regularization if kind == "item" else None
        return self.regularization if own is None else own


def generator(random_state: Any) -> Any:
    """Return the generator that a seed, a generator or None stands for."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return random_state
    return np.random.default_rng(_seed(random_state))


def _seed(random_state: Any) -> int | None:
    if isinstance(random_state, np.random.RandomState | np.random.Generator | None):
        return None
    if not isinstance(random_state, Integral):
        raise InputError(f"random_state must be a seed, a generator or None, not {random_state!r}.")
    return whole_number("random_state", random_state)


def _float_type(dtype: Any) -> str:
    for known in (np.dtype(np.float32), np.dtype(np.float64)):
        if dtype in (known.name, known.type):
            return known.name
    raise InputError(f"dtype must be 'float32' or 'float64', not {dtype!r}.")
