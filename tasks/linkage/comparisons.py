"""How two records' values in one column are compared."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Real
from typing import Any

from shoal.cluster.errors import InputError, real_number
from shoal.tasks.linkage.columns import CLEANERS
from shoal.tasks.linkage.string_kernels import METHODS

_NUMERIC_METHODS = ("step", "linear", "squared", "exp", "gauss")
_MOST_CUTS = 32


def one_of(name: str, value: object, choices: Iterable[object]) -> None:
    """Refuse an argument that is none of `choices`."""
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def as_call(spec: Any, *positional: object) -> str:
    """Write a dataclass as the call that makes it, without the arguments left at their defaults."""
    changed = [
        f"{field.name}={getattr(spec, field.name)!r}"
        for field in fields(spec)[1:]
        if getattr(spec, field.name) != field.default or field.name == "method"
    ]
    return f"{type(spec).__name__}({', '.join([*map(repr, positional), *changed])})"


@dataclass(frozen=True, repr=False)
class Comparison:
    """What all comparisons share."""

    column: Hashable
    _: KW_ONLY
    right: Hashable = None
    label: Hashable = None
    missing_value: float = 0.0
    placeholders: Sequence[Any] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.column, Hashable) or not isinstance(self.right, Hashable):
            raise InputError(f"A comparison takes one column's name: {self!r} does not.")
        if not isinstance(self.missing_value, Real):
            raise InputError(f"missing_value must be a number or NaN, not {self.missing_value!r}.")
        object.__setattr__(self, "placeholders", tuple(_listed(self.placeholders)))

    def __repr__(self) -> str:
        return as_call(self, self.column)


@dataclass(frozen=True, repr=False)
class Exact(Comparison):
    """Score 1 for equal values, and 0 for others.

    Parameters
    ----------
    column
        The column to compare.
    right
        The column of the pair's second record, if it has another name.
    label
        The comparison's name in results. By default, the column's.
    missing_value
        What `compare` gives when a value is null or blank. `link` counts that as no evidence.
    placeholders
        Values that stand for a missing one, such as "unknown" or 0.
    clean
        With "text", case, punctuation and the accents of Latin letters are ignored, and words
        such as "N/A" are missing.
    """

    _: KW_ONLY
    clean: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("clean", self.clean, [None, *CLEANERS])


@dataclass(frozen=True, repr=False)
class String(Comparison):
    """Score the similarity of two strings, from 0 to 1.

    Parameters
    ----------
    column, right, label, missing_value, placeholders, clean
        As for `Exact`.
    method
        "jaro", "jaro_winkler", or "levenshtein": 1 - edit distance / the longer length.
    cuts
        The scores at which `link` starts a new level of agreement. By default (0.8, 0.6) for
        "levenshtein", and (0.92, 0.8) otherwise.
    """

    method: str = "levenshtein"
    _: KW_ONLY
    clean: str | None = None
    cuts: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("method", self.method, METHODS)
        one_of("clean", self.clean, [None, *CLEANERS])
        object.__setattr__(self, "cuts", _checked_cuts(self.cuts))


@dataclass(frozen=True, repr=False)
class Numeric(Comparison):
    """Score how near two numbers are, by x = max(|right - left - origin| - offset, 0) / scale.

    Parameters
    ----------
    column, right, label, missing_value, placeholders
        As for `Exact`. Text is read as numbers.
    method
        "step": 1 if x is 0. "linear": 1 - x / 2. "squared": 1 - x**2 / 2. "exp": 2**-x.
        "gauss": 2**-x**2. No score is under 0.
    offset, scale, origin
        The difference that still scores 1, the further one that scores 0.5, and the expected one.
    cuts
        The scores at which `link` starts a new level of agreement. By default (0.9, 0.5).
    """

    method: str = "linear"
    _: KW_ONLY
    offset: float = 0.0
    scale: float = 1.0
    origin: float = 0.0
    cuts: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("method", self.method, _NUMERIC_METHODS)
        real_number("offset", self.offset, 0)
        real_number("scale", self.scale, 0, exclusive=True)
        real_number("origin", self.origin)
        for placeholder in self.placeholders:
            real_number("Each of placeholders", placeholder)
        object.__setattr__(self, "cuts", _checked_cuts(self.cuts))


def labelled(comparisons: Comparison | Iterable[Comparison]) -> dict[Hashable, Comparison]:
    """Check the argument `comparisons`, and give each one a label of its own."""
    given = _listed(comparisons)
    for comparison in given or [comparisons]:
        if not isinstance(comparison, Comparison):
            raise InputError(
                "comparisons must be a list such as [linkage.String('name'), "
                f"linkage.Exact('zip')], but it has {comparison!r:.60}."
            )
    uses = Counter(comparison.column for comparison in given if comparison.label is None)
    by_label = {}
    for comparison in given:
        label = comparison.column if comparison.label is None else comparison.label
        if comparison.label is None and uses[label] > 1:
            label = f"{label}_{getattr(comparison, 'method', 'exact')}"
        if label in by_label:
            raise InputError(f"Two comparisons are named {label!r}. Give one another label=.")
        by_label[label] = comparison
    return by_label


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _checked_cuts(cuts: Any) -> tuple[float, ...] | None:
    if cuts is None:
        return None
    numbers = {real_number("Each of cuts", cut, 0, exclusive=True) for cut in _listed(cuts)}
    if len(numbers) > _MOST_CUTS or max(numbers, default=0) > 1:
        raise InputError(f"cuts must be up to {_MOST_CUTS} scores of at most 1, not {cuts!r}.")
    return tuple(sorted(numbers, reverse=True))
