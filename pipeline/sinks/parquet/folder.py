"""The output folder, and the hidden one beside it in which its files wait.

A file is staged under a **key**, a digest of its content, so a task may run twice. It keeps the key
in its final name, so a resumed run finds it in either folder.
"""

import hashlib
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from shoal._errors import InputError, reason_of
from shoal.pipeline.errors import Failure
from shoal.pipeline.io.urls import StorageOptions, Url, check_options
from shoal.pipeline.sinks.folder import StoreFolder
from shoal.pipeline.tracing import hooks

#: Has the whole schema, if some columns are only in the folders' names.
SCHEMA = "_common_metadata"
#: Is in an object store's folder while files are swapped. It is no Parquet, so readers refuse.
UNFINISHED = "0-UNFINISHED.parquet"

_BEGUN = "begun"
_SUFFIX = ".partial"
_LONGEST_NAME_BYTES = 254 - len(_SUFFIX)
# A file that was converted to other types has its original's key, and then one for those types.
_KEY = r"[0-9a-f]{16}(?:-[0-9a-f]{8})?"
_PART = re.compile(rf"part-(?:\d+-)+({_KEY})\.parquet")


class File(NamedTuple):
    folder: StoreFolder
    name: str
    size: int

    @property
    def path(self) -> str:
        return self.folder.locate(self.name)[1]

    def is_cut_off(self) -> bool:
        """Tell a Parquet file that a power cut has left without its end, as only a disk can."""
        system, path = self.folder.locate(self.name)
        return self.folder.is_local and system.cat_file(path, max(self.size - 4, 0)) != b"PAR1"


def key_of(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def key_in(name: str) -> str:
    return name.removesuffix(".parquet").rpartition("-")[2]


def stage(staging: StoreFolder, name: str, content: Any) -> str:
    with hooks.unheard():  # The file will move, and a checkpoint must not take it for lost.
        staging.write(name, content)
    return name


def part_name(number: int, count: int, key: str) -> str:
    """Names sort in their order."""
    return f"part-{number:0{max(6, len(str(count)))}}-{key}.parquet"


@dataclass(frozen=True)
class ParquetFolder:
    target: StoreFolder
    staging: StoreFolder

    @classmethod
    def at(cls, url: Url, storage_options: StorageOptions) -> "ParquetFolder":
        """Refuse what can be told without a request."""
        check_options(storage_options)
        target = StoreFolder.at(url, storage_options)
        parent, _, name = target.url.rpartition("/")
        staging = StoreFolder(f"{parent}/.{name}{_SUFFIX}", storage_options)
        folder, path = cls(target, staging), target.locate("")[1]
        if "::" in target.url and not target.is_local:
            raise folder.refusal("name a folder with a plain URL")
        if set("*?[") & set(path) and not target.is_local:  # fsspec would copy by wildcards.
            raise folder.refusal("its path has *, ? or [")
        if os.path.ismount(path or "/") if target.is_local else "/" not in path:
            raise folder.refusal("it is a whole disk or bucket. Name a folder inside it")
        if len(os.fsencode(name)) > _LONGEST_NAME_BYTES:
            raise folder.refusal(f"its name is over {_LONGEST_NAME_BYTES} bytes long")
        if target.is_local:
            with folder.refusing():
                folder.own_files()
        return folder

    def refusal(self, reason: object) -> InputError:
        return InputError(f"Cannot write {self.target.url:.300}: {str(reason).rstrip('.')}.")

    @contextmanager
    def refusing(self) -> Iterator[None]:
        """For what is done before the work."""
        try:
            yield
        except OSError as error:
            raise self.refusal(reason_of(error.__cause__ or error)) from None

    @contextmanager
    def converting(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (
            ValueError,
            NotImplementedError,
        ) as error:  # Arrow's, for a type that Parquet lacks.
            raise self.refusal(error) from error

    def own_files(self) -> dict[str, int]:
        """Return the sizes of an older output's files, and refuse a folder that holds others."""
        top = self.target.entries()  # First, since another's folder may be huge.
        if top == [""]:
            raise self.refusal("it is a file. Name a folder")
        # Other runs may each have written a folder such as day=1.
        has_folders = SCHEMA in top or UNFINISHED in top
        others = [x for x in top if not (_is_own(x) or (has_folders and "=" in x))]
        sizes = {} if others else self.target.sizes()
        if others := others or [name for name in sizes if not _is_own(name)]:
            raise self.refusal(f"it holds something else, {min(others)}. Name a new folder")
        return sizes

    def begin(self) -> None:
        self.own_files()
        self.staging.check_beside(self.target)
        self.staging.write(_BEGUN, b"\0")

    def check_begun(self) -> None:
        with hooks.unheard():
            if self.staging.size(_BEGUN) is None:
                raise self.lacking(_BEGUN)

    def lacking(self, name: str) -> InputError:
        return self.refusal(
            f"{self.staging.url}/{name} is missing. Every worker must see the same storage as the "
            "driver, and one run must write it at a time. If it was deleted, compute the job again"
        )

    def stage(self, content: Any, key: str | None = None) -> str:
        return stage(self.staging, key or key_of(content), content)

    def read(self, file: File) -> bytes:
        try:
            return file.folder.read(file.name)
        except FileNotFoundError:
            raise self.lacking(file.name) from None

    def files(self) -> dict[str, File]:
        """Return those of both folders, by key."""
        found = {}
        for folder in (self.target, self.staging):
            # Later ones win, and one that was staged anew is at the top.
            for name, size in sorted(folder.sizes().items(), key=lambda pair: "/" not in pair[0]):
                base = posixpath.basename(name)
                if match := _PART.fullmatch(base) or re.fullmatch(f"({_KEY})", base):
                    found[match[1]] = File(folder, name, size)
        return found


def refuse_failures(folder: ParquetFolder, parts: list[Any]) -> None:
    if failures := [part for part in parts if isinstance(part, Failure)]:
        raise folder.refusal(f"it has no place for {failures[0]!r}. drop_failures() leaves it out")


def _is_own(name: str) -> bool:
    *folders, base = name.split("/")
    is_part = bool(_PART.fullmatch(base)) and all("=" in folder for folder in folders)
    return is_part or name in (SCHEMA, UNFINISHED)
