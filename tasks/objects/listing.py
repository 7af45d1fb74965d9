"""The objects that patterns select."""

import heapq
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import accumulate, chain, groupby
from operator import attrgetter
from typing import Any

from shoal._errors import InputError
from shoal.pipeline.io.urls import file_system, is_s3

_PAGE = 1000


@dataclass(frozen=True)
class Entry:
    """An object, or a version of one. It is the `item` of a failure."""

    key: str
    version: str | None = None
    #: Changes with the content, so that a checkpoint runs a replaced object again.
    stamp: str = field(default="", repr=False)
    #: Whether it is a version that is neither current nor a delete marker.
    is_old: bool = field(default=False, repr=False)
    #: False for a key that was asked for by name, and is not there.
    exists: bool = field(default=True, repr=False)


@dataclass(frozen=True, repr=False)
class Listing:
    """Lists afresh each time that it is iterated, in the order of the keys."""

    url: str
    storage_options: Mapping[str, Any] | None
    only: list[str]
    excepted: list[str]
    versions: bool

    def __iter__(self) -> Iterator[Entry]:
        # Whole, before any work: otherwise it would find some of what the function writes.
        yield from list(self._entries())

    def _entries(self) -> Iterator[Entry]:
        system, bucket = file_system(self.url, self.storage_options)
        store = _S3(system, bucket, self.versions) if is_s3(system) else _Folder(system, bucket)
        starts = {pattern: re.split(r"[*?\[]", pattern)[0] for pattern in self.only}
        prefixes = sorted({start for pattern, start in starts.items() if start != pattern})
        names = sorted(x for x, start in starts.items() if start == x and self._wanted(x))
        outermost = [x for x in prefixes if not any(x != y and x.startswith(y) for y in prefixes)]
        listed = (entry for prefix in outermost for entry in store.under(prefix))
        named = (
            entry for name in names for entry in [*store.named(name)] or [Entry(name, exists=False)]
        )
        try:
            if not is_s3(system) and not system.isdir(bucket):
                raise FileNotFoundError("there is no such bucket or folder")
            merged = heapq.merge(listed, named, key=attrgetter("key"))
            for key, entries in groupby(merged, attrgetter("key")):
                if self._wanted(key):
                    # Dicts keep one of each, where a key is both named and listed.
                    for entry in {x.version: x for x in entries}.values():
                        if entry.is_old or not self.versions or not entry.exists:
                            yield entry
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(f"Cannot list {self.url}: {error}.") from None

    def _wanted(self, key: str) -> bool:
        selected = any(fnmatchcase(key, pattern) for pattern in self.only)
        return selected and not any(fnmatchcase(key, pattern) for pattern in self.excepted)


@dataclass(frozen=True)
class _S3:
    system: Any
    bucket: str
    versions: bool

    def under(self, prefix: str) -> Iterator[Entry]:
        return chain.from_iterable(self._pages(prefix))

    def named(self, key: str) -> Iterator[Entry]:
        if self.versions:
            for entry in self.under(key):
                if entry.key != key:
                    return
                yield entry
            return
        try:  # This needs no right to list the bucket.
            found = self.system.call_s3("head_object", Bucket=self.bucket, Key=key)
        except FileNotFoundError:
            return
        yield Entry(key, stamp=found["ETag"])

    def _pages(self, prefix: str) -> Iterator[list[Entry]]:
        method = "list_object_versions" if self.versions else "list_objects_v2"
        markers = ["KeyMarker", "VersionIdMarker"] if self.versions else ["ContinuationToken"]
        start: dict[str, str] = {}
        while True:
            page = self.system.call_s3(
                method, Bucket=self.bucket, Prefix=prefix, MaxKeys=_PAGE, **start
            )
            entries = [Entry(x["Key"], stamp=x["ETag"]) for x in page.get("Contents", ())]
            for x in page.get("Versions", ()):
                entries.append(Entry(x["Key"], x["VersionId"], x["ETag"], not x["IsLatest"]))
            entries += [Entry(x["Key"], x["VersionId"]) for x in page.get("DeleteMarkers", ())]
            yield sorted(entries, key=attrgetter("key"))
            if not page.get("IsTruncated"):
                return
            start = {name: page[f"Next{name}"] for name in markers if page.get(f"Next{name}")}
            if not start:
                raise OSError(f"The listing of {self.bucket} was cut short, with no way to go on.")


@dataclass(frozen=True)
class _Folder:
    """A bucket of any other fsspec file system, whose listings come whole."""

    system: Any
    root: str

    def under(self, prefix: str) -> Iterable[Entry]:
        self.system.invalidate_cache()
        folder = prefix.rpartition("/")[0]
        if not self._is_inside(folder) or not self.system.isdir(self._path(folder)):
            return []
        entries: list[Entry] = []
        for path, details in self._files(self._path(folder)):
            if (key := path.removeprefix(self._path(""))).startswith(prefix):
                entries += self.named(key) if details.get("islink") else [self._entry(key, details)]
        return sorted(entries, key=attrgetter("key"))

    def _files(self, folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
        if not self._is_local:
            yield from self.system.find(folder, detail=True).items()
            return
        # `find` would pass over a folder that cannot be read, and say nothing.
        for details in self.system.ls(folder, detail=True):
            if details["type"] == "directory" and not details.get("islink"):
                yield from self._files(details["name"])
            else:
                yield details["name"], details

    def named(self, key: str) -> Iterator[Entry]:
        self.system.invalidate_cache()
        path = self._path(key)
        if self._is_inside(key.rpartition("/")[0]) and self.system.isfile(path):
            # A link's own size and time say nothing of its content.
            details = self.system.info(os.path.realpath(path) if self._is_local else path)
            yield self._entry(key, details)

    @property
    def _is_local(self) -> bool:
        return bool(getattr(self.system, "local_file", False))

    def _is_inside(self, folder: str) -> bool:
        """Tell whether a listing of the whole would come here: it follows no links to folders."""
        parts = folder.split("/") if folder else []
        if {"", ".", ".."} & set(parts):
            return False
        steps = accumulate(parts, "{}/{}".format)
        return not (self._is_local and any(os.path.islink(self._path(step)) for step in steps))

    def _path(self, key: str) -> str:
        return f"{self.root.rstrip('/')}/{key}"

    def _entry(self, key: str, details: dict[str, Any]) -> Entry:
        changed = next((details[x] for x in ("etag", "mtime", "created") if x in details), "")
        return Entry(key, stamp=f"{details.get('size')} {changed}")
