"""A checkpoint's values as checksummed bytes: small ones for the database, large ones in files."""

import functools
import io
import os
import pickle
import re
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from shoal.pipeline.checkpoint import migrate
from shoal.pipeline.errors import describe
from shoal.pipeline.io.folders import make_folder, opener
from shoal.pipeline.serialize.pickles import pickle_of
from shoal.pipeline.serialize.shared_memory import framed, unframed
from shoal.pipeline.serialize.shared_value import size_of

_FILE_BYTES = 1 << 20
_ITEM_BYTES = 1 << 10
_OUR_FILES = re.compile(r"[0-9a-f]{32}\.value|[0-9a-f]{16}\.driver")


class Damaged(Exception):
    """A saved value is missing, or is not what was written."""


class Stored(NamedTuple):
    """A value's bytes, or the name of the file that has them."""

    content: bytes | None
    file: str | None
    checksum: int


class ValueFolder(NamedTuple):
    """The folder of large values. A marker in it shows workers whether they see the same one."""

    path: str
    marker: str

    def open(self) -> None:
        make_folder(Path(self.path))
        open(self._marker_path, "wb", opener=opener).close()

    def close(self) -> None:
        with suppress(OSError):
            os.unlink(self._marker_path)

    def keep_only(self, names: set[str]) -> None:
        """Remove the files that no entry names, such as one that a kill cut short."""
        for name in set(os.listdir(self.path)) - names - {os.path.basename(self._marker_path)}:
            if _OUR_FILES.fullmatch(name):
                os.unlink(os.path.join(self.path, name))

    def save(self, value: Any) -> Stored:
        try:
            pickled = pickle_of(value, _dumps)
        except Exception:
            pickled = pickle_of(value, cloudpickle.dumps)
        pieces, checksum = framed(pickled), 0
        for piece in pieces:
            checksum = zlib.crc32(piece, checksum)
        if pickled.nbytes < _FILE_BYTES:
            return Stored(b"".join(pieces), None, checksum)
        name = f"{os.urandom(16).hex()}.value"
        path = os.path.join(self.path, name)
        try:
            with open(path, "xb", opener=opener) as file:
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):  # On a full disk, the database needs the room.
                os.unlink(path)
            raise
        return Stored(None, name, checksum)

    def load(self, stored: Stored) -> tuple[Any, int]:
        """Return the value and its size."""
        try:
            content = self._read(stored.file) if stored.file else bytearray(stored.content or b"")
            if zlib.crc32(content) != stored.checksum:
                raise ValueError("its checksum differs")
            stream, *buffers = unframed(memoryview(content)).segments
            return migrate.loads(stream, buffers=buffers), len(content)
        except MemoryError:
            raise
        except Exception as error:
            raise Damaged(str(error)) from error

    def write_large(self, results: list[Any]) -> list[Any]:
        """On a worker that sees this folder, write large results, and return receipts for them."""
        if size_of(results) < _FILE_BYTES or not os.path.exists(self._marker_path):
            return results
        return [self._receipt(x) if size_of(x) >= _FILE_BYTES else x for x in results]

    @property
    def _marker_path(self) -> str:
        return os.path.join(self.path, f"{self.marker}.driver")

    def _receipt(self, result: Any) -> Any:
        try:
            return self.save(result)
        except Exception:  # The driver will try for itself, and can report what goes wrong.
            return result

    def _read(self, name: str) -> bytearray:
        with open(os.path.join(self.path, os.path.basename(name)), "rb") as file:
            content = bytearray(os.fstat(file.fileno()).st_size)
            file.readinto(content)
        return content


class _Pickler(pickle.Pickler):
    """Pickles by name, with a spare copy of each class that the user's script defines.

    A rerun of the script must get its own class back, and any other reader has only the copy.
    """

    def reducer_override(self, value: Any) -> Any:
        if (
            isinstance(value, type)
            and value.__module__ == "__main__"
            and _in_script(value.__qualname__) is value
        ):
            return script_class, (value.__qualname__, _spare_copy(value))
        return NotImplemented


_spare_copy = functools.lru_cache(64)(cloudpickle.dumps)


def _dumps(value: Any, **options: Any) -> bytes:
    with io.BytesIO() as file:
        _Pickler(file, **options).dump(value)
        return file.getvalue()


def _in_script(name: str) -> Any:
    return getattr(sys.modules["__main__"], name, None)


def script_class(name: str, spare: bytes) -> Any:
    """Return the class of this name in the running script, or else the saved copy."""
    found = _in_script(name)
    return found if isinstance(found, type) else _load_spare(spare)


_load_spare = functools.lru_cache(64)(migrate.loads)


def dump_item(item: Any) -> bytes:
    """Return a small item, or else a description of it, for those who read the checkpoint."""
    if size_of(item) < 4 * _ITEM_BYTES:
        with suppress(Exception):
            if len(pickled := _dumps(item, protocol=5)) <= _ITEM_BYTES:
                return pickled
    return pickle.dumps(describe(item), protocol=5)


def load_item(pickled: bytes) -> Any:
    try:
        return migrate.loads(pickled)
    except Exception:
        return None
