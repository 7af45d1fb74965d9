"""YAML and JSON files as plain values, of a bounded size, with no text taken for a number."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, ClassVar

import yaml

from shoal._errors import InputError
from shoal.pipeline.io.text import read_utf8

_MOST_BYTES = 2_000_000
_MOST_YAML_VALUES = 50_000
_DEEPEST = 16
_MOST_KEYS = 100
_TAG = "tag:yaml.org,2002:"
_INTEGER = r"[-+]?(?:0|[1-9]\d{0,17})"
# YAML 1.1 would read the postcode 01234 as 668, the country NO as false, and 1e-3 as text.
_TYPES = {
    "null": r"null|~|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": _INTEGER,
    "float": rf"(?:{_INTEGER}(?:\.\d*|(?=[eE]))|[-+]?\.\d+)(?:[eE][-+]?\d+)?|-?\.inf|\.nan",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}
    values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.values += 1
        if self.values > _MOST_YAML_VALUES:
            raise ValueError(f"it has more values than the limit of {_MOST_YAML_VALUES:,}")
        event = self.peek_event()
        if getattr(event, "tag", None) not in (None, f"{_TAG}str"):
            raise ValueError(f"line {event.start_mark.line + 1} has a tag, and none is allowed")
        return super().compose_node(parent, index)

    def compose_mapping_node(self, anchor: Any) -> Any:
        node = super().compose_mapping_node(anchor)
        _check_distinct(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        return node

    def flatten_mapping(self, node: Any) -> None:
        super().flatten_mapping(node)
        if len(node.value) > _MOST_KEYS:  # Merges of merges can double at each line.
            raise ValueError(f"line {node.start_mark.line + 1} has over {_MOST_KEYS} keys")


class _Dumper(yaml.SafeDumper):
    """Quotes all text that `_Loader` or another program would take for something else."""


for _name, _pattern in _TYPES.items():
    for _kind in (_Loader, _Dumper):
        _kind.add_implicit_resolver(_TAG + _name, re.compile(rf"(?:{_pattern})\Z", re.ASCII), None)


def read_document(path: str | os.PathLike[str], what: str, *, only_json: bool = False) -> Any:
    """Return a file's lists, dicts, text and numbers. `what` says what it should be, in errors."""
    content = read_utf8(path)
    try:
        if len(content) > _MOST_BYTES:
            raise ValueError(f"it is larger than the limit of {_MOST_BYTES:,} bytes")
        plain = _parse(content.decode(), only_json)
        _size(plain, 0, _MOST_BYTES)
    except RecursionError:
        problem = f"it is nested more than {_DEEPEST} deep"
    except json.JSONDecodeError as error:
        problem = f"it is not JSON ({error})"
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        problem = " ".join(str(error).split()).replace('in "<unicode string>", ', "at ")[:400]
    else:
        return plain
    raise InputError(f"Cannot read {path} as {what}: {problem}.")


def check_version(found: object, known: int, path: object) -> None:
    """Refuse a file that a later release wrote in another format."""
    if not any(found in (version, str(version)) for version in range(1, known + 1)):
        advice = " Upgrade shoal." if isinstance(found, int) and found > known else ""
        raise InputError(
            f"{path} has version {found!r:.40}, but this shoal reads none above {known}.{advice}"
        )


def one_line(plain: Any) -> str:
    """Write an entry of a YAML list."""
    style: Any = {"default_flow_style": True, "width": 1e9, "allow_unicode": True}
    text = yaml.dump(plain, Dumper=_Dumper, sort_keys=False, **style)
    return text.strip().replace("\n", "\n    ")


def _parse(text: str, only_json: bool) -> Any:
    try:  # PyYAML refuses JSON that is indented with tabs.
        return json.loads(text, object_pairs_hook=_dict, parse_int=_integer)
    except json.JSONDecodeError:
        if only_json:
            raise
    return yaml.load(text, _Loader)


def _integer(text: str) -> int | str:
    return int(text) if re.fullmatch(_INTEGER, text) else text


def _dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    _check_distinct(key for key, _ in pairs)
    return dict(pairs)


def _check_distinct(keys: Iterable[str]) -> None:
    for key, count in Counter(keys).most_common(1):
        if count > 1:
            raise ValueError(f"it gives {key!r} twice in one place")


def _size(value: Any, depth: int, room: int) -> int:
    """Return the size of a value with its aliases written out, if that is within `room`."""
    if depth > _DEEPEST:
        raise RecursionError
    size = 1 + len(value.encode()) if isinstance(value, str) else 2
    if isinstance(value, list | dict):
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            size += _size(inner, depth + 1, room - size)
    if size > room:
        raise ValueError(f"its aliases expand it past the limit of {_MOST_BYTES:,} bytes")
    return size
