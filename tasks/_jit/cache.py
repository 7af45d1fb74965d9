"""Numba's disk cache, made safe for many processes that start at once.

Numba has no public interface for this. Its private ones are used only here, but for the option
`_nrt` of `kernel`. tests/tasks/test_kernel_cache.py checks each, and pyproject.toml bounds Numba.
"""

import hashlib
import itertools
import os
import pickle
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import config
from numba.core.bytecode import FunctionIdentity
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.compiler_lock import global_compiler_lock

from shoal._errors import reason_of
from shoal._locks import FileLock

_PACKAGE = "shoal.tasks."
# Longer than any kernel compiles, so that only a suspended process is given up on.
_MOST_WAIT_SECONDS = 120

# Numba tells apart the symbols of like-named functions by a counter, which starts at 1 in every
# process. Cached code from two processes could then share a symbol, and call the wrong body.
FunctionIdentity._unique_ids = itertools.count(int.from_bytes(os.urandom(5)) << 20)


_this_thread = threading.local()


class NotOnDisk(Exception):
    """A kernel would have to be compiled."""


@contextmanager
def only_loading() -> Iterator[None]:
    """On this thread, raise `NotOnDisk` in place of compiling."""
    _this_thread.only_loads = True
    try:
        yield
    finally:
        _this_thread.only_loads = False


def _refuse_if_only_loading() -> None:
    if getattr(_this_thread, "only_loads", False):
        raise NotOnDisk


def keep_on_disk(dispatcher: Any) -> None:
    """Cache a kernel. One process compiles it, while the others wait and then load it."""
    if saved := _cache_of(dispatcher.py_func):
        dispatcher._cache = saved
    compile_or_load = dispatcher.compile

    def compile_locked(signature: Any) -> Any:
        if saved is None:
            _refuse_if_only_loading()
            _announce("They cannot be kept: set NUMBA_CACHE_DIR to a folder that you can write.")
        with global_compiler_lock, saved.locks if saved else nullcontext():
            return compile_or_load(signature)

    dispatcher.compile = compile_locked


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


class _CacheImpl(CompileResultCacheImpl):
    # With no home folder, Numba would make one named "~" in the working folder.
    _locator_classes = tuple(
        locator
        for locator in CompileResultCacheImpl._locator_classes
        if "UserWide" not in locator.__name__
        or os.path.isabs(os.getenv("XDG_CACHE_HOME", os.path.expanduser("~")))
    )


class _SharedCache(FunctionCache):
    _impl_class = _CacheImpl

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self.locks = ExitStack()

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (found := self._load(signature, context)) is None:
            _refuse_if_only_loading()
            # Kernels are locked callers first, so two processes cannot wait for each other.
            name = f"{self._py_func.__module__}.{self._py_func.__name__}.lock"
            with suppress(OSError):  # Without the lock, it is only compiled more than once.
                lock = FileLock(Path(self.cache_path, name), timeout=_MOST_WAIT_SECONDS)
                self.locks.enter_context(lock)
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
