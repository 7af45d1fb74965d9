"""Functions that reach files in native code, where Python's audit events do not see them."""

import functools
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from shoal.pipeline.introspect.import_hooks import AfterImport

READS, WRITES, EITHER, LOOKS = "reads", "writes", "either", "looks"


class _Reader(NamedTuple):
    #: The function's name in its module, or a method's with its class.
    name: str
    #: The place and the keyword of the path.
    place: int
    keyword: str
    #: What it does with the file. None if its next argument, `mode`, says so.
    use: str | None = READS


def _functions(names: str, keyword: str, place: int = 0, use: str | None = READS) -> list[_Reader]:
    return [_Reader(name, place, keyword, use) for name in names.split()]


_READERS = {
    "os": _functions("stat", "path", use=LOOKS),
    "pyarrow": [
        *_functions("memory_map OSFile", "path", use=None),
        _Reader("input_stream", 0, "source"),
        _Reader("output_stream", 0, "source", WRITES),
    ],
    "pyarrow.csv": [
        *_functions("read_csv open_csv", "input_file"),
        _Reader("write_csv", 1, "output_file", WRITES),
    ],
    "pyarrow.dataset": [
        _Reader("_filesystem_dataset", 0, "source"),
        _Reader("write_dataset", 1, "base_dir", EITHER),
    ],
    "pyarrow.feather": [
        *_functions("read_table read_feather", "source"),
        _Reader("write_feather", 1, "dest", WRITES),
    ],
    "pyarrow.ipc": [
        *_functions("open_file open_stream", "source"),
        *_functions("new_file new_stream", "sink", use=WRITES),
    ],
    "pyarrow.json": _functions("read_json open_json", "input_file"),
    "pyarrow.orc": [_Reader("ORCFile.__init__", 1, "source")],
    "pyarrow.parquet": [
        _Reader("ParquetFile.__init__", 1, "source"),
        _Reader("ParquetDataset.__init__", 1, "path_or_paths"),
        _Reader("ParquetWriter.__init__", 1, "where", WRITES),
    ],
    "h5py": [_Reader("File.__init__", 1, "name", None)],
    "tables": [_Reader("File.__init__", 1, "filename", None)],
    "soundfile": [_Reader("SoundFile.__init__", 1, "file", None)],
    "safetensors": _functions("safe_open", "filename"),
    **{
        f"safetensors.{framework}": [
            _Reader("load_file", 0, "filename"),
            _Reader("save_file", 1, "filename", WRITES),
        ]
        for framework in ("numpy", "torch")
    },
    "xarray.backends.file_manager": [_Reader("CachingFileManager.__init__", 2, "", EITHER)],
    "torch": [_Reader("save", 1, "f", WRITES)],
    "torch.jit": _functions("load", "f"),
    "scipy.io": _functions("mmread", "source"),
    "cv2": [_Reader("imread", 0, "filename"), _Reader("imwrite", 0, "filename", WRITES)],
    "rasterio": [_Reader("open", 0, "fp", None)],
    "polars": _functions(
        "read_csv read_parquet read_ipc read_json read_ndjson "
        "scan_csv scan_parquet scan_ipc scan_ndjson",
        "source",
    ),
    "duckdb": [_Reader("connect", 0, "database", EITHER)],
    "onnxruntime": [_Reader("InferenceSession.__init__", 1, "path_or_bytes")],
}
# The standard library asks these whether `os.stat` takes an argument.
_ABILITIES = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks)


class Wrappers:
    """Wraps the readers of the libraries that are loaded, so that they call `hear(path, use)`."""

    def __init__(self, hear: Callable[[Any, str], None]) -> None:
        self._hear = hear
        self._wrapped: dict[int, Any] = {}
        self._replaced: list[tuple[Any, str, Any]] = []
        self._modules: set[str] = set()
        self._after_import = AfterImport(_READERS, self._wrap_module)

    def apply(self, namespaces: Iterable[dict[str, Any]]) -> None:
        self._after_import.install()
        for name in _READERS.keys() & sys.modules.keys():
            self._wrap_module(name, first=True)
        for namespace in namespaces:
            for name, value in list(namespace.items()):
                if id(value) in self._wrapped:
                    self._replace(namespace, name, value)

    def remove(self) -> None:
        self._modules.clear()
        while self._replaced:
            _set(*self._replaced.pop())

    def _wrap_module(self, module: str, first: bool = False) -> None:
        if module in self._modules or not (first or self._modules):
            return
        self._modules.add(module)
        for reader in _READERS[module]:
            *classes, name = reader.name.split(".")
            with suppress(AttributeError, TypeError):  # Another version may lack it.
                owner = functools.reduce(getattr, classes, sys.modules[module])
                function = getattr(owner, name)
                if id(function) not in self._wrapped:
                    self._wrapped[id(function)] = self._wrap(function, reader)
                self._replace(owner, name, function)

    def _replace(self, owner: Any, name: str, function: Any) -> None:
        _set(owner, name, self._wrapped[id(function)])
        self._replaced.append((owner, name, function))

    def _wrap(self, function: Any, reader: _Reader) -> Any:
        place, hear = reader.place, self._hear

        @functools.wraps(function, updated=())
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            given = args[place] if len(args) > place else kwargs.get(reader.keyword)
            mode = args[place + 1] if len(args) > place + 1 else kwargs.get("mode", "r")
            for path in given if isinstance(given, list | tuple) else [given]:
                if isinstance(path, str | bytes | os.PathLike):
                    hear(path, reader.use or _use_of(mode))
            return function(*args, **kwargs)

        for functions in _ABILITIES:
            if function in functions:
                functions.add(wrapper)
        return _in_place_of(function, wrapper) if isinstance(function, type) else wrapper


def _in_place_of(kind: type, call: Callable[..., Any]) -> type:
    """Return a class that is called as `call`, and that `isinstance` takes for a native one."""
    hooks = {
        "__call__": lambda _, *args, **kwargs: call(*args, **kwargs),
        "__instancecheck__": lambda _, value: isinstance(value, kind),
        "__subclasscheck__": lambda _, other: issubclass(other, kind),
        "__getattr__": lambda _, name: getattr(kind, name),
    }
    stand_in: type = type("StandIn", (type,), hooks)(kind.__name__, (), {})
    return stand_in


def _use_of(mode: Any) -> str:
    return READS if mode in ("r", "rb", None) else WRITES if str(mode)[:1] in "wx" else EITHER


def _set(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, dict):
        owner[name] = value
    else:
        setattr(owner, name, value)
