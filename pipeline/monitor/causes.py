"""Naming a failure's cause, or where an item is, by the user's own line."""

import functools
import os
import re

import shoal
from shoal.pipeline.errors import Failure
from shoal.pipeline.introspect.users_code import is_users_code
from shoal.pipeline.serialize.exceptions import summary

_FRAME = re.compile(r'^[ |]*  File "(.*?)", line (\d+), in (.*)', re.MULTILINE)
_PACKAGE = re.compile(r".*-packages/[^/]+|.*/")
#: A worker's Python may be elsewhere than ours. Cython names its files without their folder.
_LIBRARY = re.compile(r"/lib/python3\.\d+/|\.(pyx|pxi|pxd)$")
_PARTICULARS = re.compile(r"\d[\d,.]*|'[^']*'|\"[^\"]*\"")


def cause_of(failure: Failure) -> str:
    """One kind of error from one line is one cause, whatever its message says of the item."""
    last = failure.traceback.rpartition("\nTraceback (most recent call last):")[2]
    if place := place_in(last):
        return f"{type(failure.error).__name__} at {place}"
    return _PARTICULARS.sub("…", summary(failure.error)[:200])


def place_in(stack: str) -> str:
    """Return the innermost line of the user's code, or else of the package that was called."""
    if not (frames := _FRAME.findall(stack)):
        return ""
    own = [frame for frame in frames if _is_the_users(frame[0])]
    if not own:
        package = "".join(_PACKAGE.findall(frames[0][0])[:1])
        own = [frame for frame in frames if frame[0].startswith(package)]
    file, line, function = own[-1]
    return f"{os.path.basename(file)}, line {line}, in {function}"


@functools.lru_cache(maxsize=1024)
def _is_the_users(file: str) -> bool:
    is_ours = file.startswith(os.path.dirname(shoal.__file__) + os.sep)
    return is_users_code("", file) and not (is_ours or _LIBRARY.search(file))
