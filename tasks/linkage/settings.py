"""What is compared and how pairs are found, as a file that the user can edit."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shoal._atomic import atomic_write
from shoal._errors import InputError, one_of
from shoal.tasks.linkage.blocking.rules import (
    Block,
    Key,
    Nearest,
    Rule,
    SortedNeighbourhood,
    is_a_name,
)
from shoal.tasks.linkage.comparisons import definitions as kinds
from shoal.tasks.linkage.comparisons.definitions import Comparison, arguments, check_count, labelled
from shoal.tasks.linkage.documents import check_version, one_line, read_document

Functions = Mapping[str, Callable[[Any, Any], float]] | None

_VERSION = 1
_COMPARISONS = {
    kind.__name__.lower(): kind
    for kind in (kinds.Exact, kinds.String, kinds.Numeric, kinds.Date, kinds.Geo, kinds.Set)
} | {"custom": kinds.Custom}
_RULES = {"block": Block, "sorted_neighbourhood": SortedNeighbourhood, "nearest": Nearest}
_NAMES = {kind: name for name, kind in {**_COMPARISONS, **_RULES}.items()}


@dataclass(frozen=True)
class Settings:
    """The comparisons and blocking rules of a run, given or chosen. Both can be passed to `link`.

    Parameters
    ----------
    comparisons, blocking
        Either is None if a file leaves it to be chosen from the data.
    left_out
        The reason for each column that the automatic choice passed over.

    Notes
    -----
    A file has the `version` 1. Only plain decimal numbers, true, false and null are typed in it, so
    01234, NO and 1900-01-01 stay text without quotes. A repeated key or a YAML tag is refused. Of a
    `Custom` comparison's function, it holds only the name.
    """

    comparisons: Any
    blocking: Any
    left_out: dict[Hashable, str] = field(default_factory=dict)

    def __str__(self) -> str:
        """Return the YAML that `save` writes."""
        plain, lines = to_plain(self), [f"version: {_VERSION}"]
        for section, entries in plain.items():
            lines += [f"{section}:", *(f"  - {one_line(entry)}" for entry in entries)]
        reasons = [f"#   {name}: {why}" for name, why in self.left_out.items()]
        reasons = ["".join(c if c.isprintable() else " " for c in line) for line in reasons]
        return "\n".join([*lines, *["# Left out:"] * bool(reasons), *reasons, ""])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings as YAML."""
        with atomic_write(path) as file:
            file.write(str(self).encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, functions: Functions = None) -> "Settings":
        """Read YAML or JSON, which can hold no code.

        Parameters
        ----------
        path
            The file.
        functions
            The function of each `Custom` comparison, by the name that the file gives.
        """
        plain = read_document(path, "settings")
        if not isinstance(plain, dict) or not plain.keys() & {"comparisons", "blocking"}:
            raise InputError(f"{path} holds no settings: it lacks `comparisons` and `blocking`.")
        check_version(plain.pop("version", _VERSION), _VERSION, path)
        for name in plain:
            one_of(f"{path}: a section", name, ["version", "comparisons", "blocking"])
        return from_plain(plain, path, functions)


def to_plain(settings: Settings) -> dict[str, list[Any]]:
    """Return settings as lists, dicts, text and numbers."""
    sections = {"comparisons": settings.comparisons, "blocking": settings.blocking}
    return {name: _plain(entries) for name, entries in sections.items() if entries is not None}


def from_plain(plain: dict[str, Any], source: object, functions: Functions) -> Settings:
    """Undo `to_plain`. `source` names it in errors."""
    sections: list[Any] = []
    for section, read in [("comparisons", _comparison), ("blocking", _rule)]:
        entries, found = plain.get(section), []
        if entries is not None and not (isinstance(entries, list) and entries):
            raise InputError(f"{source}: `{section}` must be a list with at least one entry.")
        check_count(f"{source}: `{section}`", entries or [])
        for number, entry in enumerate(entries or []):
            try:
                found.append(read(entry, functions or {}))
            except InputError as error:
                raise InputError(f"{source}, entry {number + 1} of {section}: {error}") from None
        sections.append(tuple(found) or None)
    if sections[0]:
        labelled(sections[0])
    return Settings(*sections)


def _plain(value: Any) -> Any:
    if isinstance(value, Key):
        return _plain(value.column if is_a_name(value) else arguments(value))
    if dataclasses.is_dataclass(value):
        return _plain({"type": _NAMES[type(value)], **arguments(value)})
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if isinstance(value, np.generic):
        return _plain(value.item())
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    if value != value:  # JSON has no NaN.
        return None
    return value if isinstance(value, str | int | float | None) else str(value)


def _typed(entry: Any, known: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    if not isinstance(entry, dict):
        raise InputError(
            f"expected settings such as {{type: {min(known)}, ...}}, not {entry!r:.60}."
        )
    one_of("type", entry.get("type"), known)
    return known[entry["type"]], {name: value for name, value in entry.items() if name != "type"}


def _build(kind: Any, given: dict[str, Any]) -> Any:
    parameters = inspect.signature(kind).parameters
    for name in given:
        one_of("an option", name, parameters)
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in given:
            raise InputError(f"`{name}` is missing.")
    if kind is Block:
        return Block(*given["keys"], max_size=given.get("max_size"))
    return kind(**given)


def _comparison(entry: Any, functions: Mapping[str, Any]) -> Comparison:
    kind, given = _typed(entry, _COMPARISONS)
    if given.get("missing_value", 0) is None:
        given["missing_value"] = np.nan
    if kind is kinds.Custom:
        name = str(given.get("function"))
        if name not in functions:
            raise InputError(f"it needs your function. Load it with functions={{{name!r}: ...}}.")
        given["function"] = functions[name]
    return _build(kind, given)


def _rule(entry: Any, functions: Mapping[str, Any]) -> Rule:
    if not isinstance(entry, dict):
        entry = {"type": "block", "keys": entry}
    kind, given = _typed(entry, _RULES)
    if "keys" in given:
        keys = given["keys"]
        given["keys"] = [*map(_key, keys if isinstance(keys, list) else [keys])]
    if "key" in given:
        given["key"] = _key(given["key"])
    return _build(kind, given)


def _key(entry: Any) -> Key:
    return _build(Key, entry) if isinstance(entry, dict) else Key(entry)
