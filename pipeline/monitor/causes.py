"""Naming a failure's cause, or where an item is, by the user's own line."""

import functools
import os
import re

import shoal
from shoal.pipeline.errors import Failure
from shoal.pipeline.introspect.users_code import is_users_code
from shoal.pipeline.serialize.exceptions import summary

_OURS = os.path.dirname(shoal.__file__) + os.sep
_FRAME = re.compile(r'^[ |]*  File "(.*?)", line (\d+),? in (.*)', re.MULTILINE)
_PACKAGE = re.compile(r".*-packages/[^/]+|.*/")
#: A worker's Python may be elsewhere than ours. Cython names its files without their folder.
_LIBRARY = re.compile(r"/lib/python3\.\d+/|\.(pyx|pxi|pxd)$")
_ENDING = re.compile(r"exited with status \d+|was killed by SIG\w+")
_PARTICULARS = re.compile(r"\d[\d,.]*|'[^']*'|\"[^\"]*\"")


def cause_of(failure: Failure) -> str:
    """One kind of error from one line is one cause, whatever its message says of the item."""
    kind, message = type(failure.error).__name__, summary(failure.error)
    place, ending = place_in(failure.traceback), _ENDING.search(message[-200:])
    if place or ending:
        return kind + f" at {place}" * bool(place) + (f" ({ending[0]})" if ending else "")
    return _PARTICULARS.sub("…", message[:200])


def place_in(stack: str) -> str:
    """Return the innermost line of the user's code, or else of the package that was called."""
    last = stack.rpartition("\nTraceback (most recent call last):")[2].partition("\nAnother thr")[0]
    if not (frames := [frame for frame in _FRAME.findall(last) if not _is_ours(frame[0])]):
        return ""
    own = [frame for frame in frames if _is_the_users(frame[0])]
    if not own:
        package = "".join(_PACKAGE.findall(frames[0][0])[:1])
        own = [frame for frame in frames if frame[0].startswith(package)]
    file, line, function = own[-1]
    return f"{os.path.basename(file)}, line {line}, in {function}"


def _is_ours(file: str) -> bool:
    return file.startswith(_OURS) or "-packages/shoal/" in file


@functools.lru_cache(maxsize=1024)
def _is_the_users(file: str) -> bool:
    return is_users_code("", file) and not _LIBRARY.search(file)
