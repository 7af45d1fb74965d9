"""The files that a value names. Native code may read one without our hearing of it."""

import os
import re
import sys
from collections.abc import Set
from typing import Any

from shoal._imported import is_a
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.introspect.libraries import is_users_class
from shoal.pipeline.introspect.reach import Reach
from shoal.pipeline.introspect.users_code import RECORDS, namespace_of
from shoal.pipeline.serialize.memmaps import writable_map_of
from shoal.pipeline.tracing import ignored
from shoal.pipeline.tracing.states import is_plain_path

_LIKE_A_PATH = re.compile(r"[^\n/]*/[^\n]*|[^\n]*\.[A-Za-z]\w{0,9}")
_LONGEST_PATH = 4096
_HANDLES = [
    ("sqlite3", "Connection"),
    ("pyarrow.parquet", "ParquetFile"),
    ("pyarrow", "NativeFile"),
]
_MOST_FIELDS = 200
_EVERY_FIELD = frozenset(["getattr", "vars", "asdict", "__dict__", "values", "items"])
# Each string that is tried costs a call to the file system, so a corpus of text is given up on.
_MOST_MISSES = 64


class Named:
    """The existing files and folders that are named anywhere in some values, or in their code."""

    def __init__(self, *values: Any, fields: Set[str] | None = None) -> None:
        """`fields` has the names that the code uses. A record's other fields are passed over."""
        self.paths: set[str] = set()
        #: Files that are mapped for writing.
        self.mapped: set[str] = set()
        self._tried: set[str] = set()
        self._fields = fields if fields and fields.isdisjoint(_EVERY_FIELD) else None
        self._reach = Reach(self._visit, self._visit_text, self._pruned)
        self._reach.add(*values)

    def _pruned(self, value: Any, depth: int = 6) -> Any:
        """Configurations also name logs and outputs, which are no business of the function's."""
        if self._fields is None or not depth:
            return value
        if type(value) in (list, tuple) and len(value) <= _MOST_FIELDS:
            return [self._pruned(member, depth - 1) for member in value]
        is_record = isinstance(value, RECORDS) or (
            is_users_class(type(value)) and not callable(value)
        )
        members = namespace_of(value) if is_record else value
        if type(members) is not dict or not 0 < len(members) <= _MOST_FIELDS:
            return value
        used = self._fields & members.keys() or members
        return [self._pruned(members[name], depth - 1) for name in used]

    def _visit(self, value: Any) -> bool:
        if isinstance(value, os.PathLike):
            if is_plain_path(value):
                self._try(os.fsdecode(value))
            return True
        if any(is_a(value, *kind) for kind in _HANDLES):  # It does not say which file is its own.
            for path in open_files("r", "r+"):
                self._try(path)
            return True
        if isinstance(value, DriverEnvironment):
            return True
        if (whole := writable_map_of(value)) is not None and whole.filename:
            self.mapped.add(os.fspath(whole.filename))
        elif is_a(value, "pyarrow", "Array", "ChunkedArray") and "string" in str(value.type):
            self._visit_column(value.drop_null(), lambda column: column.to_pylist())
        elif is_a(value, "numpy", "ndarray") and value.dtype.kind in "UT":
            self._visit_column(value.ravel(), lambda column: column.tolist())
        return False

    def _visit_column(self, column: Any, as_list: Any) -> None:
        if any(map(self._visit_text, as_list(column[:8]))):
            for text in as_list(column[8:]):
                self._visit_text(text)

    def _visit_text(self, text: str) -> bool:
        hopeless = len(self._tried) > _MOST_MISSES + 8 * len(self.paths)
        if hopeless or not is_like_a_path(text):
            return False
        return self._try(text.removeprefix("file://"))

    def _try(self, text: str) -> bool:
        path = os.path.normpath(text)
        if path not in self._tried:
            self._tried.add(path)
            if os.path.exists(path) and may_be_an_input(path):
                self.paths.add(path)
                self._reach.most_of_a_kind += 2
        return path in self.paths


def open_files(*modes: str) -> set[str]:
    """Return the files that this process has open, as far as the system tells how."""
    import psutil

    return {x.path for x in psutil.Process().open_files() if getattr(x, "mode", "r") in modes}


def paths_among(item: Any) -> list[str]:
    """Return an item, or its arguments, as paths. These may be bare words too."""
    arguments = item if isinstance(item, tuple) else (item,)
    texts = [os.fsdecode(x) for x in arguments if isinstance(x, str) or is_plain_path(x)]
    return [os.path.normpath(text) for text in texts if 0 < len(text) < _LONGEST_PATH]


def is_like_a_path(text: str) -> bool:
    """A bare word is more likely a label that a file happens to share."""
    return len(text) < _LONGEST_PATH and bool(_LIKE_A_PATH.fullmatch(text))


def may_be_an_input(path: str) -> bool:
    """Leave out the system's files, the script, and folders as wide as the one that it runs in."""
    here, whole = os.getcwd(), os.path.abspath(path)
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    return not (
        ignored.never_counts(whole + "/")
        or ignored.is_libraries_own(whole, here)
        or f"{here}/".startswith(os.path.join(whole, ""))
        or whole == os.path.abspath(script)
    )
