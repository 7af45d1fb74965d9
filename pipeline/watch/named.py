"""The files that a value names. Native code may read one without our hearing of it."""

import os
import re
import sys
from typing import Any

from shoal._lazy import is_a
from shoal.pipeline.isolation.file_maps import writable_map_of
from shoal.pipeline.isolation.reach import Reach
from shoal.pipeline.isolation.surroundings import Surroundings
from shoal.pipeline.watch import ignored
from shoal.pipeline.watch.states import is_plain_path

_LIKE_A_PATH = re.compile(r"[^\n/]*/[^\n]*|[^\n]*\.[A-Za-z]\w{0,9}")
_LONGEST_PATH = 4096
# Each string that is tried costs a call to the file system, so a corpus of text is given up on.
_MOST_MISSES = 64


class Named:
    """The existing files and folders that are named anywhere in some values, or in their code."""

    def __init__(self, *values: Any) -> None:
        self.paths: set[str] = set()
        #: Files that are mapped for writing.
        self.mapped: set[str] = set()
        self._tried: set[str] = set()
        Reach(self._visit, self._visit_text).add(*values)

    def _visit(self, value: Any) -> bool:
        if isinstance(value, os.PathLike):
            if is_plain_path(value):
                self._try(os.fsdecode(value))
            return True
        if isinstance(value, Surroundings):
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
        return path in self.paths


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
