"""Numba's disk cache, made safe for many processes that start at once."""

import fcntl
import hashlib
import itertools
import os
import pickle
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import config
from numba.core.bytecode import FunctionIdentity
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.misc.appdirs import user_cache_dir

from shoal._errors import reason_of

_PACKAGE = "shoal.tasks."
# Longer than any kernel compiles, so that only a suspended process is given up on.
_MOST_WAIT_SECONDS = 120

# Numba tells apart the symbols of like-named functions by a counter, which starts at 1 in every
# process. Cached code from two processes could then share a symbol, and call the wrong body.
FunctionIdentity._unique_ids = itertools.count(int.from_bytes(os.urandom(5)) << 20)


def keep_on_disk(dispatcher: Any) -> None:
    """Cache a kernel. One process compiles it, while the others wait and then load it."""
    if saved := _cache_of(dispatcher.py_func):
        dispatcher._cache = saved
    compile_or_load = dispatcher.compile

    def compile_in_turn(signature: Any) -> Any:
        if saved is None:
            _announce("They cannot be kept: set NUMBA_CACHE_DIR to a folder that you can write.")
        with global_compiler_lock, saved.turn if saved else nullcontext():
            return compile_or_load(signature)

    dispatcher.compile = compile_in_turn


def _cache_of(function: Any) -> "_SharedCache | None":
    # Numba tries NUMBA_CACHE_DIR, the install's own folder and the home folder.
    with suppress(RuntimeError):
        return _SharedCache(function)
    chosen = config.CACHE_DIR
    try:
        config.CACHE_DIR = _private_temporary_folder()
        return _SharedCache(function)
    except (OSError, RuntimeError):
        return None
    finally:
        config.CACHE_DIR = chosen


def _private_temporary_folder() -> str:
    folder = Path(tempfile.gettempdir(), f"shoal-kernels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    # A cache is code. Another user could have made the folder first.
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o022:
        raise PermissionError(f"{folder} is not private")
    return str(folder)


class _Places(CompileResultCacheImpl):
    # With no home folder, Numba would make one named "~" in the working folder.
    _locator_classes = tuple(
        locator
        for locator in CompileResultCacheImpl._locator_classes
        if "UserWide" not in locator.__name__ or os.path.isabs(user_cache_dir())
    )


class _SharedCache(FunctionCache):
    _impl_class = _Places

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self.turn = ExitStack()

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (found := self._load(signature, context)) is None:
            # Kernels are locked callers first, so two processes cannot wait for each other.
            name = f"{self._py_func.__module__}.{self._py_func.__name__}.lock"
            self.turn.enter_context(_alone(Path(self.cache_path, name)))
            if (found := self._load(signature, context)) is None:
                _announce("This happens once on a machine.")
        return found

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError as error:
            _announce(f"They cannot be kept in {Path(self.cache_path).parent}: {reason_of(error)}.")

    def _load(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(OSError):
                self.flush()
            return None

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # Numba watches only a kernel's own file, but the code of its callees is compiled in.
        return *super()._index_key(signature, codegen), _sources_digest(self._py_func.__module__)


@contextmanager
def _alone(path: Path) -> Iterator[None]:
    """Hold a lock on a file, where the file system has locks."""
    with ExitStack() as stack:
        with suppress(OSError):
            file = stack.enter_context(path.open("a"))
            deadline = time.monotonic() + _MOST_WAIT_SECONDS
            while not _try_lock(file) and time.monotonic() < deadline:
                time.sleep(0.05)
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # A fork may hold the file open.
        yield


def _try_lock(file: Any) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@cache
def _announce(outlook: str) -> None:
    from shoal._config import setting

    wanted = setting("compile-notice")
    if sys.stderr is not None and wanted is None:
        wanted = sys.stderr.isatty() or "ipykernel" in sys.modules
    if sys.stderr is not None and wanted:
        print(f"shoal is compiling kernels. {outlook}", file=sys.stderr, flush=True)


@cache
def _sources_digest(module: str) -> str:
    """Digest the modules of the kernels and intrinsics that a module's kernels can reach."""
    reached, digest = [module], hashlib.sha256()
    for name in reached:
        for value in list(vars(sys.modules[name]).values()) if name in sys.modules else ():
            home = value.__name__ if isinstance(value, type(sys)) else _home_of_compiled(value)
            if home.startswith(_PACKAGE) and home not in reached:
                reached.append(home)
    for name in sorted(reached[1:]):
        with suppress(OSError):
            digest.update(Path(sys.modules[name].__file__ or "").read_bytes())
    return digest.hexdigest()


def _home_of_compiled(value: Any) -> str:
    is_compiled = type(value).__module__.startswith("numba.")
    return getattr(value, "__module__", "") if is_compiled else ""
