"""How two records' values in one column are compared."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, fields
from numbers import Real
from typing import Any, ClassVar

from shoal._errors import InputError, as_list, one_of, real_number, whole_number
from shoal.tasks.linkage.encoding.cleaning import CLEANERS
from shoal.tasks.linkage.encoding.joined import Joined, join_lists

EDIT_METHODS = ("levenshtein", "damerau_levenshtein")
_STRING_CUTS = {
    "jaro": (0.92, 0.8),
    "jaro_winkler": (0.92, 0.8),
    **dict.fromkeys([*EDIT_METHODS, "qgram", "cosine", "smith_waterman", "lcs"], (0.8, 0.6)),
    **dict.fromkeys(["tfidf", "containment"], (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2)),
    "codes": (0.8, 0.6, 0.45, 0.3, 0.2, 0.1, 0.03),
    "rarest_code": (1.0, 0.6, 0.45, 0.3, 0.2, 0.1, 0.05, 0.02, 0.005),
    "rarest_word": (0.6, 0.3, 0.12, 0.04, 0.01),
}
_DECAYS = ("step", "linear", "squared", "exp", "gauss")
_MOST_CUTS, _MOST_ENTRIES = 32, 500


def check_count(name: str, entries: Sequence[Any]) -> None:
    """Refuse too many comparisons or rules, each of which takes memory for every record."""
    if len(entries) > _MOST_ENTRIES:
        raise InputError(f"{name} has {len(entries):,} entries, over the limit of {_MOST_ENTRIES}.")


def arguments(spec: Any) -> dict[str, Any]:
    """Return a dataclass's fields, without those that are left at their defaults."""
    return {
        field.name: getattr(spec, field.name)
        for field in sorted(fields(spec), key=lambda field: field.kw_only is True)
        if getattr(spec, field.name) != field.default or field.name == "method"
    }


def as_call(spec: Any) -> str:
    """Write a dataclass as the call that makes it."""
    required = [field.name for field in fields(spec) if field.default is MISSING]
    parts = [
        f"{v!r}" if name in required else f"{name}={v!r}" for name, v in arguments(spec).items()
    ]
    return f"{type(spec).__name__}({', '.join(parts)})"


@dataclass(frozen=True, repr=False)
class Comparison:
    """What all comparisons share."""

    column: Hashable
    _: KW_ONLY
    right: Hashable = None
    label: Hashable = None
    missing_value: float = 0.0
    placeholders: Sequence[Any] = ()

    _usual_cuts: ClassVar[tuple[float, ...]] = ()

    def __post_init__(self) -> None:
        names = [self.label, *(name for use in columns_of(self) for name in use)]
        if not all(isinstance(name, Hashable) for name in names):
            raise InputError(f"A comparison takes one column's name: {self!r} does not.")
        if not isinstance(self.missing_value, Real):
            raise InputError(f"missing_value must be a number or NaN, not {self.missing_value!r}.")
        object.__setattr__(self, "placeholders", tuple(as_list(self.placeholders)))
        if not all(isinstance(value, Hashable) for value in self.placeholders):
            raise InputError(f"placeholders must be single values, not {self.placeholders!r:.60}.")
        one_of("clean", getattr(self, "clean", None), [None, *CLEANERS])
        if (cuts := getattr(self, "cuts", None)) is not None:
            object.__setattr__(self, "cuts", _checked_cuts(cuts))

    def __repr__(self) -> str:
        return as_call(self)

    @property
    def levels(self) -> list[str]:
        """The names of the levels, from the highest."""
        edits = [f"<= {n} edit{'s' * (n > 1)}" for n in getattr(self, "edits", None) or ()]
        return ["equal", *(edits or (f">= {cut:g}" for cut in steps_of(self))), "different"]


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
        "text", "legible", "case", "accents", "phone", "email", "date" or "soundex". With "text",
        case, punctuation and accents are ignored, and words such as "N/A" are missing. "legible"
        also makes text that a wrong encoding has garbled unlike any other. "date" tells whether the
        day comes first by each table's numbers over 12, or else by `shoal.tables.date-order`.
    """

    _: KW_ONLY
    clean: str | None = None


@dataclass(frozen=True, repr=False)
class String(Comparison):
    """Score the similarity of two strings, from 0 to 1.

    Parameters
    ----------
    column, right, label, missing_value, placeholders, clean
        As for `Exact`. A list of columns, as `column` or `right`, is read as one text.
    method
        - "levenshtein": 1 - edits / the longer length. In "damerau_levenshtein", a swap is one
          edit.
        - "jaro", and "jaro_winkler", which raises a score over 0.7 by a common prefix of up to 4.
        - "qgram": shared letter pairs over the larger count. "cosine": the cosine of their counts.
          Both ignore case, accents and word order.
        - "smith_waterman": the best local alignment (match 5, mismatch -5, gap -5 and then -1),
          over 5 times the mean length.
        - "lcs": the share that lies in common substrings of at least 2.
        - "tfidf": the cosine of letter triples, weighted by their rarity in these tables. It
          ignores case, accents, spaces and punctuation.
        - "containment": the larger share of one text's weighted triples that the other has too.
        - "codes": the weighted cosine of the numbers in the text, each alone and with up to three
          letters before or after it. Text without a digit is missing.
        - "rarest_code", "rarest_word": 2 over the records that have the rarest one that both have.
    cuts
        The scores at which a level starts. By default (0.92, 0.8) for both Jaro methods, every
        tenth from 0.9 to 0.2 for "tfidf" and "containment", several over a wide range for codes and
        the rarest terms, and otherwise (0.8, 0.6).
    edits
        For the two edit distances, levels by the most edits, such as (1, 2), in place of `cuts`.
    """

    method: str = "levenshtein"
    _: KW_ONLY
    clean: str | None = None
    cuts: Sequence[float] | None = None
    edits: Sequence[int] | None = None

    def __post_init__(self) -> None:
        join_lists(self)
        super().__post_init__()
        one_of("method", self.method, _STRING_CUTS)
        if self.edits is None:
            return
        if self.method not in EDIT_METHODS or self.cuts is not None:
            raise InputError(f"edits= takes the place of cuts= for {' and '.join(EDIT_METHODS)}.")
        edits = sorted({whole_number("Each of edits", n, 1) for n in as_list(self.edits)})
        if not 0 < len(edits) <= _MOST_CUTS:
            raise InputError(f"edits must be 1 to {_MOST_CUTS} numbers, not {self.edits!r}.")
        object.__setattr__(self, "edits", tuple(edits))


@dataclass(frozen=True, repr=False)
class Numeric(Comparison):
    """Score how near two numbers are, by x = max(abs(right - left - origin) - offset, 0) / scale.

    Parameters
    ----------
    column, right, label, missing_value, placeholders
        As for `Exact`. Text is read as numbers, with or without a currency or a unit. Amounts in
        other units are converted to the commonest, which a bare number is taken to be in. A unit
        of another quantity is missing. A currency is dropped, and never converted.
    method
        "step": 1 if x is 0. "linear": 1 - x / 2. "squared": 1 - x**2 / 2. "exp": 2**-x.
        "gauss": 2**-x**2. No score is under 0.
    offset, scale, origin
        The difference that still scores 1, the further one that scores 0.5, and the expected one.
    relative
        Divide right - left by the larger of the two, so that `scale=0.1` means a tenth.
    lenient
        Take text that is no number as missing, and do not refuse it.
    cuts
        The scores at which a level starts. By default (0.9, 0.5).
    """

    method: str = "linear"
    _: KW_ONLY
    offset: float = 0.0
    scale: float = 1.0
    origin: float = 0.0
    relative: bool = False
    lenient: bool = False
    cuts: Sequence[float] | None = None

    _usual_cuts = (0.9, 0.5)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_decay(self)
        real_number("origin", self.origin)
        one_of("relative", self.relative, [False, True])
        one_of("lenient", self.lenient, [False, True])


@dataclass(frozen=True, repr=False)
class Geo(Comparison):
    """Score how near two places are, by their great-circle distance in kilometres.

    Parameters
    ----------
    column, longitude
        The columns of latitude and longitude, in degrees.
    right, right_longitude
        Those of the pair's second record, if they have other names.
    method, offset, scale, cuts, label, missing_value
        As for `Numeric`.
    placeholders
        A place is missing if both of its coordinates are among these, as with `[0]`.
    """

    longitude: Hashable
    method: str = "linear"
    _: KW_ONLY
    right_longitude: Hashable = None
    offset: float = 0.0
    scale: float = 1.0
    cuts: Sequence[float] | None = None

    _usual_cuts = (0.9, 0.5)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_decay(self)


@dataclass(frozen=True, repr=False)
class Date(Comparison):
    """Score 1 for equal dates, 0.5 for the usual slips, and otherwise 0.

    The slips are a day swapped with its month, June for July, and September for October.

    Parameters
    ----------
    column, right, label, missing_value, placeholders
        As for `Exact`. Text is read as dates. Without `typos`, one that is ambiguous is refused.
    days
        Also score nearness: 0.5 at this many days apart, and 0 at twice as many.
    format
        How text is written, such as "%d/%m/%y", if that cannot be told from the values.
    typos
        Also score 0.5 for one wrong character and 0.25 for two, even if that leaves no date.
    cuts
        The scores at which a level starts. By default (0.5,).
    """

    _: KW_ONLY
    days: float | None = None
    format: str | None = None
    typos: bool = False
    cuts: Sequence[float] | None = None

    _usual_cuts = (0.5,)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.days is not None:
            real_number("days", self.days, 0, exclusive=True)
        one_of("typos", self.typos, [False, True])
        if self.typos and self.format is not None:
            raise InputError("typos=True reads dates as clean='date' does, so it takes no format.")
        if not isinstance(self.format, str | None):
            raise InputError(f"format must be text such as '%d/%m/%Y', not {self.format!r}.")


@dataclass(frozen=True, repr=False)
class Set(Comparison):
    """Score the members that two sets share. An empty set is missing.

    Parameters
    ----------
    column, right, label, missing_value, placeholders, clean
        As for `Exact`. Values are lists, sets or text. Each member is cleaned.
    method
        The shared members over those of either set ("jaccard"), over the mean size ("dice"), or
        over the smaller size ("overlap").
    separator
        What stands between the members in text. By default, spaces.
    cuts
        The scores at which a level starts. By default (0.8, 0.5, 0.2).
    """

    method: str = "jaccard"
    _: KW_ONLY
    separator: str | None = None
    clean: str | None = None
    cuts: Sequence[float] | None = None

    _usual_cuts = (0.8, 0.5, 0.2)

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("method", self.method, ["jaccard", "dice", "overlap"])
        if self.separator == "" or not isinstance(self.separator, str | None):
            raise InputError(f"separator must be text such as ';', not {self.separator!r}.")


@dataclass(frozen=True, repr=False)
class Custom(Comparison):
    """Score two values with a function of your own.

    Parameters
    ----------
    column, right, label, missing_value, placeholders
        As for `Exact`.
    function
        Takes the left value and the right one, neither missing, and returns a score from 0 to 1,
        or NaN for no evidence. Equal values take the top level without a call.
    cuts
        The scores at which a level starts. By default (0.5,).
    """

    function: Callable[[Any, Any], float]
    _: KW_ONLY
    cuts: Sequence[float] | None = None

    _usual_cuts = (0.5,)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.function):
            raise InputError(f"function must take two values, but it is {self.function!r:.60}.")


def columns_of(comparison: Comparison) -> list[tuple[Hashable, Hashable]]:
    """Return the columns that a comparison reads, each with its name on the right or None."""
    columns = [(comparison.column, comparison.right)]
    if isinstance(comparison, Geo):
        columns.append((comparison.longitude, comparison.right_longitude))
    return columns


def steps_of(comparison: Comparison) -> tuple[float, ...]:
    """Return the descending scores at which a level starts. Edits count as negative scores."""
    if (cuts := getattr(comparison, "cuts", None)) is not None:
        return tuple(cuts)
    if not isinstance(comparison, String):
        return comparison._usual_cuts
    return tuple(-float(n) for n in comparison.edits or ()) or _STRING_CUTS[comparison.method]


def labelled(comparisons: Comparison | Iterable[Comparison]) -> dict[Hashable, Comparison]:
    """Check the argument `comparisons`, and give each one a label of its own."""
    given = as_list(comparisons)
    check_count("comparisons", given)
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
        label = str(label) if isinstance(label, Joined) else label
        if comparison.label is None and uses[label] > 1:
            kind = type(comparison).__name__.lower()
            label = f"{label}_{comparison.method if isinstance(comparison, String) else kind}"
        if label in by_label:
            raise InputError(f"Two comparisons are named {label!r}. Give one another label=.")
        by_label[label] = comparison
    return by_label


def _check_decay(comparison: Numeric | Geo) -> None:
    one_of("method", comparison.method, _DECAYS)
    real_number("offset", comparison.offset, 0)
    real_number("scale", comparison.scale, 0, exclusive=True)
    for placeholder in comparison.placeholders:
        real_number("Each of placeholders", placeholder)


def _checked_cuts(cuts: Any) -> tuple[float, ...]:
    numbers = {real_number("Each of cuts", cut, 0, exclusive=True) for cut in as_list(cuts)}
    if len(numbers) > _MOST_CUTS or max(numbers, default=0) > 1:
        raise InputError(f"cuts must be up to {_MOST_CUTS} scores of at most 1, not {cuts!r}.")
    return tuple(sorted(numbers, reverse=True))
