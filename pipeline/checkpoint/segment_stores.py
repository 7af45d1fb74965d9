"""Where a checkpoint's segments are: in its own folder, or below the `store=` of some run."""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from shoal._atomic import replacing
from shoal.pipeline.io.folders import make_folder, refuse_untrusted
from shoal.pipeline.store.segments import Store

FOLDER = "values"
_OUR_FILES = re.compile(r"[0-9a-f]{32}\.(segment|value)|[0-9a-f]{16}\.driver")


class SegmentStores:
    def __init__(self, folder: Path) -> None:
        self._folder, self._marker = folder, f"{os.urandom(8).hex()}.driver"
        self.own = Store(str(folder / FOLDER), self._marker)
        #: Where this run's segments go.
        self.current = self.own
        self._known = {"": self.own}

    def open(self, inside: str | None) -> None:
        make_folder(Path(self.own.url))
        if inside:
            self.current = Store(f"{inside}/{self.own_name(make=True)}", self._marker)
            self._known[self.current.url] = self.current
            if self.current.is_folder:
                make_folder(Path(self.current.url))
                refuse_untrusted(Path(self.current.url), [])
        for store in self._known.values():
            store.write(self._marker, b"")

    def close(self) -> None:
        for store in self._known.values():
            store.remove([self._marker])

    def at(self, url: str) -> Store:
        """Return the store that a row of the index names."""
        if url not in self._known and Store(url).is_folder:
            refuse_untrusted(Path(url), [])
        return self._known.get(url) or Store(url)

    def url_of(self, store: Store) -> str:
        """The checkpoint's own folder has no name in the index, so that it can be moved."""
        return "" if store.url == self.own.url else store.url

    def keep_only(self, listed: dict[str, set[str]], check_lease: Callable[[], None]) -> None:
        """Remove the files that no row names, such as one that a kill cut short."""
        own_name = self.own_name(make=False)
        for url in {*self._known, *(x for x in listed if x.endswith(f"/{own_name}"))}:
            store = self.at(url)
            unlisted = set(store.names()) - listed.get(url, set()) - {self._marker}
            check_lease()  # After the listing, which then has no file of a successor's.
            store.remove(filter(_OUR_FILES.fullmatch, unlisted))

    def own_name(self, *, make: bool) -> str:
        """Name this checkpoint's place in a store. A copy of the checkpoint gets another."""
        path, token = self._folder / "store-id", b""
        if make and not path.exists():
            with replacing(path, mode=0o644) as file:
                file.write(os.urandom(16).hex().encode())
        with suppress(OSError):
            token = path.read_bytes()
        return f"shoal-{hashlib.sha256(token + bytes(self._folder.resolve())).hexdigest()[:16]}"
