"""What each call that touches the world outside means for the record."""

import functools
import glob
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise, takewhile
from types import FrameType
from typing import Any
from urllib.parse import unquote, urlsplit

from shoal.pipeline.introspect.libraries import is_users_namespace
from shoal.pipeline.tracing import ignored, native_readers, states
from shoal.pipeline.tracing.access_log import AccessLog
from shoal.pipeline.tracing.named_files import is_like_a_path, may_be_an_input
from shoal.pipeline.tracing.states import FILE, FOLDER, PATTERN, TREE

# What these modules do, they do for their caller.
_AGENTS = frozenset(
    ["os", "genericpath", "posixpath", "pathlib", "_collections_abc", "collections"]
)
# What these read is code or a cache.
_UNWATCHED = frozenset(["importlib", "zipimport", "linecache", "tokenize", "numba", "logging"])
_IN_BULK = frozenset(["__iter__", "copy", "__repr__"])
_NO_FOLDER = (None, -1)


class Access:
    """One call that touches the world outside."""

    def __init__(self, log: AccessLog, frame: FrameType) -> None:
        self.log, self.frame = log, frame

    def _frames(self) -> Iterator[FrameType]:
        frame: FrameType | None = self.frame
        while frame and frame.f_globals.get("__name__") != "shoal.pipeline.worker.run_units":
            yield frame
            frame = frame.f_back

    @functools.cached_property
    def libraries(self) -> set[str]:
        """The packages through which the user's code, or ours, made the call."""
        frames = takewhile(lambda frame: not is_users_namespace(frame.f_globals), self._frames())
        names = {frame.f_globals.get("__name__", "") for frame in frames}
        if states.__name__ in names:  # We are only looking.
            return set(_UNWATCHED)
        if any(name.startswith(("pkgutil", "importlib.resources")) for name in names):
            return {"pkgutil"}  # They read a package's data as it would be imported.
        return {"importlib" if "importlib" in name else name.partition(".")[0] for name in names}

    def is_direct(self) -> bool:
        return self.libraries <= _AGENTS

    def constants(self) -> tuple[Any, ...]:
        """Return those of the user's function that made the call."""
        users = (frame for frame in self._frames() if is_users_namespace(frame.f_globals))
        return next((frame.f_code.co_consts for frame in users), ())

    def is_in_an_import(self) -> bool:
        return any(
            frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__"
            for frame in self._frames()
        )

    def path(self, given: Any) -> str | None:
        """Return a path as the driver can find it, or None if it does not count."""
        if isinstance(given, int) or self.frame.f_code.co_name.startswith("_rmtree"):
            return None
        here, path = os.getcwd(), os.path.normpath(os.fsdecode(given))
        whole = os.path.join(here, path)
        if ignored.never_counts(whole) or not self.libraries.isdisjoint(_UNWATCHED):
            return None
        if not self.is_direct() and ignored.is_libraries_own(whole, here):
            return None
        return path if here == self.log.folder else os.path.normpath(whole)

    def read(self, kind: str, path: str) -> None:
        # A module keeps what it reads as it is imported, for all later items.
        self.log.read(kind, path, for_all=self.is_in_an_import())


def _on_open(access: Access, file: Any, mode: Any, flags: int) -> None:
    if path := access.path(file):
        if flags & os.O_APPEND:
            access.log.append(path)
        elif flags & (os.O_TRUNC | os.O_EXCL):
            access.log.write(path)
        elif flags & (os.O_CREAT | os.O_RDWR | os.O_WRONLY):
            access.log.open_for_update(path)
        else:
            access.read(FILE, path)


def _on_list(access: Access, folder: Any) -> None:
    frame = access.frame  # A search for a pattern depends on its matches alone.
    is_search = frame.f_globals.get("__name__") == "glob" or frame.f_code.co_name == "_scandir"
    if not is_search and (path := access.path(folder or ".")):
        access.read(FOLDER, path)


def _on_glob(access: Access, pattern: Any, _: Any = None, root: Any = None, *rest: Any) -> None:
    if path := access.path(os.path.join(root or "", os.fsdecode(pattern))):
        access.read(PATTERN, path)


def _on_rename(access: Access, source: Any, target: Any, *folders: Any) -> None:
    old, new = access.path(source), access.path(target)
    if old and new and all(folder in _NO_FOLDER for folder in folders):
        access.log.move(old, new)


def _on_remove(access: Access, file: Any, folder: Any = None) -> None:
    if folder in _NO_FOLDER and (path := access.path(file)):
        access.log.write(path)


def _on_new_folder(access: Access, folder: Any, mode: int, parent: Any = None) -> None:
    if parent in _NO_FOLDER and (path := access.path(folder)) and not os.path.exists(path):
        access.log.write(path)


def _on_database(access: Access, database: Any) -> None:
    name = os.fsdecode(database)
    if path := access.path(unquote(urlsplit(name).path) if name.startswith("file:") else name):
        access.log.open_for_update(path)


def _on_program(access: Access, program: Any, words: Any, folder: Any = None, *_: Any) -> None:
    texts = [os.fsdecode(word) for word in ([words] if isinstance(words, str | bytes) else words)]
    logs: set[str] = set()
    if "-c" in texts[:-1]:
        script = texts[texts.index("-c") + 1]
        for name in re.findall(r"\$\{?([A-Za-z_]\w*)", script):
            if not ignored.tells_the_place(name):
                access.log.look_up(name)
        tokens = _shell_words(script)
        logs = {path for sign, path in pairwise(tokens) if sign == ">>"}
        labels = {x for x, sign in pairwise(tokens) if sign == ")" and not is_like_a_path(x)}
        texts += [token for token in tokens if token not in labels]  # As in a `case`.
        for pattern in filter(glob.has_magic, tokens):
            _on_glob(access, pattern, root=folder)
            texts += glob.glob(pattern, root_dir=folder)
    texts.append(shutil.which(os.fsdecode(program or "")) or "")
    for text in {*texts, *(text.partition("=")[2] for text in texts)} - {""}:
        path = access.path(os.path.join(folder or "", text))
        if path and may_be_an_input(path):
            (access.log.append if text in logs else access.log.hand_over)(path)


def _shell_words(script: str) -> list[str]:
    lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    with suppress(ValueError):  # It may be another language.
        return list(lexer)
    return []


def on_reader(access: Access, file: Any, use: str) -> None:
    file = os.path.expanduser(file) if use != native_readers.LOOKS else file
    # Libraries look for all kinds of files that they do not read.
    if (use == native_readers.LOOKS and not access.is_direct()) or not (path := access.path(file)):
        return
    if use == native_readers.WRITES:
        access.log.write(path)
    elif use == native_readers.EITHER:
        (access.log.hand_over if os.path.isdir(path) else access.log.open_for_update)(path)
    else:
        access.read(TREE if use == native_readers.READS and os.path.isdir(path) else FILE, path)


def on_variable(access: Access, name: str, in_bulk: bool) -> None:
    """Of a copy of all the variables, the function is taken to use those that it names."""
    if ignored.tells_the_place(name) or not access.is_direct():
        return
    if not (in_bulk or access.frame.f_code.co_name in _IN_BULK) or name in access.constants():
        access.log.look_up(name)


HANDLERS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "os.listdir": _on_list,
    "os.scandir": _on_list,
    "glob.glob/2": _on_glob,
    "pathlib.Path.glob": lambda access, root, pattern: _on_glob(access, pattern, root=root),
    "pathlib.Path.rglob": lambda access, root, x: _on_glob(access, f"**/{x}", root=root),
    "os.rename": _on_rename,
    "os.remove": _on_remove,
    "os.mkdir": _on_new_folder,
    "sqlite3.connect": _on_database,
    "subprocess.Popen": _on_program,
    "os.system": lambda access, command: _on_program(access, None, ["-c", command]),
}
