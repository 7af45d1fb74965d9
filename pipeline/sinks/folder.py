"""The folder of a Zarr store or a Parquet table, on any file system."""

import json
import os
import posixpath
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shoal._atomic import replacing
from shoal._errors import InputError, reason_of
from shoal.pipeline.io.urls import (
    StorageOptions,
    Url,
    file_system,
    has_keys_below,
    is_s3,
    local_path,
)

_TIMES = ("mtime", "LastModified", "last_modified", "created")


@dataclass(frozen=True)
class StoreFolder:
    """Names are relative, with `/` between their parts. A file appears whole or not at all."""

    url: str
    storage_options: StorageOptions = field(repr=False)

    @classmethod
    def at(cls, url: Url, storage_options: StorageOptions) -> "StoreFolder":
        here = local_path(url)
        resolved = os.fspath(url).rstrip("/") if here is None else os.path.realpath(here)
        return cls(resolved, storage_options)

    @property
    def is_local(self) -> bool:
        return self.url.startswith("/")

    @property
    def remote_options(self) -> dict[str, Any] | None:
        """The storage options as Zarr takes them, which refuses any for a local path."""
        return None if self.is_local else dict(self.storage_options or {}) or None

    def read(self, name: str) -> bytes:
        system, path = self.locate(name)
        return system.cat_file(path)

    def read_json(self, name: str) -> Any:
        """Return a file's value, or None if it is absent or damaged."""
        try:
            return json.loads(self.read(name))
        except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
            return None

    def write(self, name: str, content: Any) -> None:
        system, path = self.locate(name)
        if not self.is_local:
            if not system.async_impl:  # Object stores have no folders to make.
                system.makedirs(posixpath.dirname(path), exist_ok=True)
            system.pipe_file(path, bytes(content))
            return
        with self._storage_errors():
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with replacing(Path(path), sync=False) as file:
                file.write(content)

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value).encode())

    def size(self, name: str) -> int | None:
        system, path = self.locate(name)
        system.invalidate_cache()
        try:
            return system.size(path)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def entries(self) -> list[str]:
        """Return the names at the top. If this is a file and no folder, the one name is ""."""
        system, root = self.locate("")
        system.invalidate_cache()
        try:
            found = system.ls(root, detail=False)
        except FileNotFoundError:
            return []
        return [path.removeprefix(root).strip("/") for path in found if path != f"{root}/"]

    def sizes(self) -> dict[str, int]:
        """Return the size of every file, at any depth."""
        return {name: details["size"] for name, details in self._details().items()}

    def times(self) -> dict[str, Any]:
        """Return when every file was last written, in the file system's own terms."""
        return {
            name: next((details[mark] for mark in _TIMES if mark in details), 0)
            for name, details in self._details().items()
        }

    def _details(self) -> dict[str, Any]:
        system, root = self.locate("")
        system.invalidate_cache()
        try:
            found = system.find(root, detail=True)
        except PermissionError:
            if not is_s3(system) or has_keys_below(system, root):
                raise
            return {}
        start = f"{root}/"
        return {
            path.removeprefix(start): details
            for path, details in found.items()
            if path.startswith(start) and path != start
        }

    def remove(self, names: Iterable[str]) -> None:
        """Delete files, and on a local disk the folders that this leaves empty."""
        system, root = self.locate("")
        paths = [f"{root}/{name}" for name in names]
        if not self.is_local:
            if paths:
                system.rm(paths)
            return
        for path in paths:
            with suppress(FileNotFoundError):
                os.remove(path)
        for folder in sorted(set(map(os.path.dirname, paths)), reverse=True):
            with suppress(OSError):
                while len(folder) > len(root):
                    os.rmdir(folder)
                    folder = os.path.dirname(folder)

    def discard(self) -> None:
        self.remove(self.sizes())
        if self.is_local:
            shutil.rmtree(self.url, ignore_errors=True)

    def check_beside(self, target: "StoreFolder") -> None:
        """Refuse a `target` that is the very prefix to which the rights are, as this is outside."""
        system, root = self.locate("")
        try:
            if is_s3(system):
                has_keys_below(system, root)
        except PermissionError:
            raise InputError(
                f"Cannot write {target.url}: new files wait beside it, in {self.url}, to which "
                "access is denied. Name a folder inside it."
            ) from None

    def move_to(self, other: "StoreFolder", names: Mapping[str, str]) -> None:
        """Give files new names in a folder of the same file system. An object store copies them."""
        system, root = self.locate("")
        other_root = other.locate("")[1]
        sources = [f"{root}/{name}" for name in names]
        targets = [f"{other_root}/{name}" for name in names.values()]
        if system.async_impl and names:
            system.copy(sources, targets)
            return
        for source, target in zip(sources, targets, strict=True):
            with other._storage_errors():
                system.makedirs(posixpath.dirname(target), exist_ok=True)
                system.mv(source, target)

    @contextmanager
    def _storage_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            advice = "Mend that, and compute the job again: a resumed run keeps what is stored"
            message = f"Cannot store in {self.url}: {reason_of(error)}. {advice}."
            raise OSError(error.errno, message) from error

    def locate(self, name: str) -> tuple[Any, str]:
        system, root = file_system(self.url, self.storage_options)
        return system, f"{root.rstrip('/')}/{name}".rstrip("/")
