"""Values as bytes, without copying large arrays."""

import functools
import io
import linecache
import marshal
import pickle
import sys
import zlib
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from types import CodeType, FunctionType
from typing import Any, SupportsIndex

import cloudpickle

from shoal._garbage import collector_paused
from shoal._imported import is_a
from shoal.pipeline.serialize import memmaps, script_classes, tensors
from shoal.pipeline.serialize.memmaps import Maps

#: Smaller buffers are cheaper to copy into the pickle than to keep track of.
OUT_OF_BAND_BYTES = 1 << 16
_PIECE_BYTES = 1 << 16
_MANY_OBJECTS_BYTES = 1 << 14


class Pickled:
    """A pickled value: the pickle, then its large buffers. Workers pass it on unopened."""

    __slots__ = ("segments",)

    def __init__(self, *segments: Any) -> None:
        self.segments = [memoryview(segment).cast("B") for segment in segments]

    @property
    def nbytes(self) -> int:
        return sum(segment.nbytes for segment in self.segments)

    def load(self, *, writable: bool = True) -> Any:
        stream, *buffers = self.segments
        if writable:
            unpickled: Sequence[Any] = [bytearray(b) if b.readonly else b for b in buffers]
        else:
            unpickled = [buffer.toreadonly() for buffer in buffers]
        with collector_paused() if stream.nbytes > _MANY_OBJECTS_BYTES else nullcontext():
            return pickle.loads(stream, buffers=unpickled)

    def equals(self, other: "Pickled") -> bool:
        sizes, other_sizes = ([segment.nbytes for segment in x.segments] for x in (self, other))
        return sizes == other_sizes and all(
            # As bytes, which compare fifty times as fast as views.
            bytes(ours[start : start + _PIECE_BYTES]) == bytes(theirs[start : start + _PIECE_BYTES])
            for ours, theirs in zip(self.segments, other.segments, strict=True)
            for start in range(0, ours.nbytes, _PIECE_BYTES)
        )

    def checksum(self) -> int:
        return hash(tuple(map(zlib.crc32, self.segments)))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        wrap = pickle.PickleBuffer if int(protocol) >= 5 else bytes
        return Pickled, tuple(
            wrap(segment) if segment.nbytes >= OUT_OF_BAND_BYTES else bytes(segment)
            for segment in self.segments
        )


class Pickler(cloudpickle.Pickler):
    """Keeps functions' file names and notebook cells' text, which cloudpickle drops."""

    def __init__(
        self, file: Any, maps: Maps | None = None, code: Any = None, **options: Any
    ) -> None:
        super().__init__(file, **options)
        self._maps, self._code = maps, code

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if self._code is not None and (kind is FunctionType or issubclass(kind, type)):
            self._code.append(value)
        if self._maps and (whole := memmaps.writable_map_of(value)) is not None:
            return memmaps.reduce(value, whole, self._maps)
        if self._maps and is_a(value, "multiprocessing.managers", "BaseProxy"):
            return _proxy, (bytes(value._authkey), *value.__reduce__())
        if kind.__name__ in ("Random", "RandomState") and (module := module_drawing(value)):
            return _generator_of, (module,)  # Copies would give every process the same draws.
        if kind.__name__ in ("Tensor", "Parameter") and is_a(value, "torch", "Tensor"):
            return tensors.reduce(value)
        if kind is functools._lru_cache_wrapper and value.__module__ == "__main__":
            # It would go by its name, but no worker has the script.
            return _cached, (value.__wrapped__, value.cache_parameters())
        if issubclass(kind, type) and script_classes.is_in_script(value):
            return script_classes.marked(value, super().reducer_override(value))
        if kind is not CodeType:
            return super().reducer_override(value)
        source = linecache.cache.get(value.co_filename, ())
        in_memory_only = len(source) == 4 and source[1] is None
        return _load_code, (marshal.dumps(value), source if in_memory_only else None)


def module_drawing(generator: Any) -> str | None:
    """Return the module whose functions, such as `random.choice`, draw from this generator."""
    for name in ("random", "numpy.random"):
        if generator is getattr(getattr(sys.modules.get(name), "random", None), "__self__", None):
            return name
    return None


def _proxy(key: bytes, rebuild: Any, arguments: tuple[Any, ...]) -> Any:
    """A manager answers only processes that have its key, as `multiprocessing`'s children do."""
    import_module("multiprocessing").current_process().authkey = key
    return rebuild(*arguments)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _generator_of(module: str) -> Any:
    return import_module(module).random.__self__


def _load_code(marshalled: bytes, source: Any) -> CodeType:
    code: CodeType = marshal.loads(marshalled)
    if source:
        linecache.cache[code.co_filename] = source
    return code


def _dumps(value: Any, **options: Any) -> bytes:
    with io.BytesIO() as file:
        Pickler(file, **options).dump(value)
        return file.getvalue()


def pickle_of(value: Any, dumps: Any = _dumps, **options: Any) -> Pickled:
    """Pickle a value. Its large arrays are referred to, not copied, so must not change yet.

    `maps` says how a writable `numpy.memmap` goes, so that writes to it are not lost.
    `code` is a list that gets the functions and classes which are met.
    """
    buffers = []

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if view.nbytes < OUT_OF_BAND_BYTES:
            return True
        buffers.append(view)
        return False

    return Pickled(dumps(value, protocol=5, buffer_callback=keep_in_band, **options), *buffers)


def unpickled(value: Any) -> Any:
    """Return a value that may or may not have been pickled."""
    return value.load() if isinstance(value, Pickled) else value
