"""Failures, grouped by cause. Their number and their texts are bounded, however many there are."""

import os
import re
from typing import Any

from shoal.pipeline.errors import Failure, describe
from shoal.pipeline.serialize.exceptions import summary

_MOST_CAUSES = 20
_EXAMPLES = 3
_OTHERS = "Other causes"
_PLACE = re.compile(r'  File "(.*?)", line (\d+)')
_PARTICULARS = re.compile(r"\d[\d,.]*|'[^']*'|\"[^\"]*\"")
_UNSHOWABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def clip(text: str, most_bytes: int) -> str:
    """Return text that can be stored and shown, with its middle left out if it is too long."""
    if len(text) > most_bytes:
        text = text[: most_bytes // 2 + 1] + text[-most_bytes // 2 :]
    encoded = _UNSHOWABLE.sub("?", text).encode(errors="replace")
    if len(encoded) <= most_bytes:
        return encoded.decode()
    head, tail = encoded[: most_bytes // 2], encoded[-most_bytes // 2 :]
    return f"{head.decode(errors='ignore')} … {tail.decode(errors='ignore')}"


class Causes:
    def __init__(self) -> None:
        self._groups: dict[str, dict[str, Any]] = {}

    def add(self, stage: str, failure: Failure) -> None:
        cause = _cause(failure)
        if cause not in self._groups and len(self._groups) >= _MOST_CAUSES:
            cause = _OTHERS
        group = self._groups.get(cause) or self._groups.setdefault(
            cause, {"cause": clip(cause, 200), "count": 0, "examples": []}
        )
        group["count"] += 1
        if len(group["examples"]) < _EXAMPLES:
            example = {
                "stage": stage,
                "index": int(failure.index),
                "item": clip(describe(failure.item), 300),
                "message": clip(summary(failure.error), 400),
                "traceback": clip(failure.traceback, 3000),
                "output": clip(failure.output, 800),
            }
            group["examples"] = [*group["examples"], example]

    def view(self) -> list[dict[str, Any]]:
        return sorted(map(dict, self._groups.values()), key=lambda group: -group["count"])


def _cause(failure: Failure) -> str:
    """One kind of error from one line is one cause, whatever its message says of the item."""
    place = _PLACE.match(failure.traceback, max(failure.traceback.rfind('  File "'), 0))
    if place is None:
        return _PARTICULARS.sub("…", summary(failure.error)[:200])
    return f"{type(failure.error).__name__} at {os.path.basename(place[1])}, line {place[2]}"
