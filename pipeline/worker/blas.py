"""One native thread for users' code in this process. BLAS sums differ with the thread count."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_lock = threading.Lock()
_users = 0
_modules_seen = 0
_libraries: list[Any] = []
_restore: dict[str, tuple[Any, int]] = {}


@contextmanager
def single_threaded() -> Iterator[None]:
    """Limit BLAS until the last overlapping block ends, and OpenMP on this thread alone."""
    global _users
    with _lock:
        _users += 1
        libraries = _loaded_libraries()
        for library in libraries:
            if library.user_api == "blas" and library.filepath not in _restore:
                _restore[library.filepath] = library, library.num_threads
                _set_threads(library, 1)
    openmp = [(x, x.num_threads) for x in libraries if x.user_api == "openmp"]
    try:
        for library, _ in openmp:
            library.set_num_threads(1)
        yield
    finally:
        for library, count in openmp:
            library.set_num_threads(count)
        with _lock:
            _users -= 1
            while _restore and not _users:
                library, count = _restore.popitem()[1]
                _set_threads(library, count)


def _set_threads(library: Any, count: int) -> None:
    # threadpoolctl heeds only the first thread that set OpenBLAS's limit, until that is cleared.
    clear = getattr(library, "clear_controlling_thread", lambda force: None)
    clear(force=True)
    library.set_num_threads(count)
    clear(force=True)


def _loaded_libraries() -> list[Any]:
    """Search again only after an import, since a search takes milliseconds."""
    global _libraries, _modules_seen
    if len(sys.modules) != _modules_seen:
        from threadpoolctl import ThreadpoolController

        _libraries, _modules_seen = ThreadpoolController().lib_controllers, len(sys.modules)
    return _libraries
