"""Compiled code on disk, for many processes that start at once.

Numba's own cache reads no folder that it cannot write, as in an image, misses an edit to a callee,
and lets every process compile the same kernel.
"""

import hashlib
import os
import pickle
import stat
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

from shoal._atomic import replacing
from shoal._errors import reason_of
from shoal._locks import FileLock

_PACKAGE = "shoal.tasks."
# Longer than any kernel compiles, so that only a suspended process is given up on.
_MOST_WAIT_SECONDS = 120
_CHECKSUM_BYTES = 4
_SETTINGS = "BOUNDSCHECK OPT DEBUGINFO_DEFAULT LOOP_VECTORIZE SLP_VECTORIZE USING_SVML"


class Slot:
    """The file for a function's code of one description, from today's source, for this machine."""

    def __init__(self, function: Callable[..., Any], description: str) -> None:
        module = function.__module__
        self._stem = f"{module.removeprefix(_PACKAGE)}.{function.__name__}-"
        self._stem += _digest(f"{description} {_machine()}".encode())
        self._name = f"{self._stem}-{_sources_digest(module)}.nbc"
        self._beside_source = Path(function.__code__.co_filename).with_name("__pycache__")
        self._readable, self._home = _folders(numba.config.CACHE_DIR, self._beside_source)

    def load(self) -> Any:
        for folder in self._readable:
            # Another version of shoal may have written it, with classes that this one lacks.
            with suppress(OSError, ImportError, AttributeError):
                content = (folder / self._name).read_bytes()
                # After a power cut a file may have holes, and still be a pickle.
                if content[:_CHECKSUM_BYTES] == _checksum(content[_CHECKSUM_BYTES:]):
                    return pickle.loads(content[_CHECKSUM_BYTES:])
        return None

    def locked(self) -> AbstractContextManager[Any]:
        if self._home:
            with suppress(OSError):  # Without the lock, it is only compiled more than once.
                return FileLock(self._home / f"{self._stem}.lock", timeout=_MOST_WAIT_SECONDS)
        return nullcontext()

    def announce(self) -> None:
        _announce(
            "This happens once on a machine."
            if self._home
            else "They cannot be kept: set NUMBA_CACHE_DIR to a folder that you can write."
        )

    def save(self, code: Any) -> None:
        if self._home is None:
            return
        try:
            if self._home == self._beside_source:  # Other folders may serve several versions.
                for older in self._home.glob(f"{self._stem}-*.nbc"):
                    older.unlink(missing_ok=True)
            with replacing(self._home / self._name, sync=False) as file:
                content = dumps(code)
                file.write(_checksum(content) + content)
        except OSError as error:
            _announce(f"They cannot be kept in {self._home}: {reason_of(error)}.")


def describe(function: Callable[..., Any], options: dict[str, Any], closure: list[Any]) -> str:
    """Tell a kernel from the others of its module."""
    spelt = {name: sorted(x) if isinstance(x, set) else x for name, x in options.items()}
    return f"{function.__module__}:{function.__qualname__} {spelt} {_digest(dumps(closure))}"


@cache
def _folders(chosen: str, beside_source: Path) -> tuple[list[Path], Path | None]:
    """Return the folders to look in, which end with the first that can be written, and that one."""
    folders = []
    for folder in _candidates(chosen, beside_source):
        folders.append(folder)
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folders, folder
    return folders, None


def _candidates(chosen: str, beside_source: Path) -> Iterator[Path]:
    if chosen:
        yield Path(chosen, "shoal").absolute()
    yield beside_source
    if os.path.isabs(users := os.getenv("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")):
        yield Path(users, "numba", "shoal")
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"shoal-kernels-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        # A cache is code. Another user could have made the folder first.
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o22:
            yield folder


@cache
def _announce(outlook: str) -> None:
    from shoal._config import setting

    wanted = setting("compile-notice")
    if sys.stderr is not None and wanted is None:
        wanted = sys.stderr.isatty() or "ipykernel" in sys.modules
    if sys.stderr is not None and wanted:
        print(f"shoal is compiling kernels. {outlook}", file=sys.stderr, flush=True)


@cache
def _machine() -> str:
    versions = [library.__version__ for library in (numba, llvmlite, np)]
    settings = [getattr(numba.config, name, None) for name in _SETTINGS.split()]
    processor = cpu_target.target_context.codegen().magic_tuple()
    return f"{sys.implementation.cache_tag}{sys.abiflags} {versions} {settings} {processor}"


@cache
def _sources_digest(module: str) -> str:
    """Digest the modules that a module's kernels can reach, and the constants that those import."""
    reached, constants = [module, f"{__package__}.code"], []
    for name in reached:
        names = dict(vars(sys.modules[name])) if name in sys.modules else {}
        if "__path__" in names:  # What a package holds depends on what has been imported.
            continue
        # A kernel cannot call plain Python, but an intrinsic can, to emit its code.
        emits = any(isinstance(x, _Intrinsic) and x.__module__ == name for x in names.values())
        for key, value in names.items():
            if (home := _home_of(value, emits)).startswith(_PACKAGE) and home not in reached:
                reached.append(home)
            if key[0] != "_" and (spelling := _spelling(value)):
                constants.append(f"{name} {key} {spelling}".encode())
    return _digest(b"".join([*map(source_of, sorted(reached)), *sorted(constants)]))


@cache
def source_of(module: str) -> bytes:
    """Return a module's file as it first was, which a later edit must not be taken for."""
    with suppress(OSError, KeyError, AttributeError):
        return Path(sys.modules[module].__file__ or "").read_bytes()
    return os.urandom(16)  # Code of an unknown source is never used again.


def _home_of(value: Any, plain_too: bool) -> str:
    if isinstance(value, ModuleType):
        return "" if "__path__" in vars(value) else value.__name__
    is_code = isinstance(value, Dispatcher | _Intrinsic) or (plain_too and callable(value))
    return (getattr(value, "__module__", None) or "") if is_code else ""


def _spelling(value: Any) -> str:
    """Spell a value that a kernel can take as a constant, alike in every process."""
    if isinstance(value, tuple):
        return str([_spelling(part) for part in value])
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"{value.dtype} {value.shape} {_digest(value.tobytes())}"
    is_plain = isinstance(value, int | float | complex | str | bytes | np.generic | np.dtype)
    return repr(value) if is_plain else ""


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
