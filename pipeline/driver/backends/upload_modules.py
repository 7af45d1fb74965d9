"""Sending the user's own modules to workers, which may not share the driver's file system."""

import hashlib
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from distributed import WorkerPlugin

from shoal.pipeline.driver.backends.link import SchedulerLink
from shoal.pipeline.environment import modules
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.introspect import users_code
from shoal.pipeline.introspect.users_code import ModuleVersion, is_users_code

#: Modules that the driver has not imported are sent only while all together are smaller than this.
_MOST_BYTES = 16 << 20

#: By the stream of the session in which they were sent.
_sent: "weakref.WeakKeyDictionary[Any, object]" = weakref.WeakKeyDictionary()


class Modules(WorkerPlugin):
    """Dask sets this up on every worker, also on those that join later, before any task."""

    def __init__(self, sources: dict[str, tuple[str, bytes]]) -> None:
        self.sources = sources
        paths = "\0".join(sorted(path for path, _ in sources.values()))
        self.name = f"shoal-modules-{_digest(os.fsencode(paths))}"

    def setup(self, worker: Any) -> None:
        locations = dict(modules.last.locations)
        for name, (original, text) in self.sources.items():
            file = Path(original)
            if _text_of(file) != text:
                file = Path(worker.local_directory, "modules", _digest(text), file.name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(text)
            modules.shipped[name, original] = locations[name] = modules.Location(
                original, str(file), text
            )
        modules.use(locations)


def ship(link: SchedulerLink, driver: DriverEnvironment, *, unimported_too: bool) -> None:
    """Send the modules, unless they have been sent in this session as they are."""
    imported = {name: source for name, source in driver.modules.items() if source.version}
    stamps, room = {}, _MOST_BYTES
    for name, path in _candidates(imported, driver.path) if unimported_too else ():
        with suppress(OSError):
            status = os.stat(path)
            if name not in imported and name not in stamps and status.st_size <= room:
                stamps[name] = path, status.st_mtime_ns, status.st_size
                room -= status.st_size
    if (imported or stamps) and _sent.get(link.session.stream) != (imported, stamps):
        texts = {name: (path, _text_of(Path(path))) for name, (path, *_) in stamps.items()}
        sources = {name: (path, text) for name, (path, text) in texts.items() if text is not None}
        sources |= {name: (x.file, users_code.texts[x.version]) for name, x in imported.items()}
        with suppress(OSError):  # A worker left meanwhile. The scheduler has it for the others.
            link.result(_register(link.client, Modules(sources)))
            _sent[link.session.stream] = imported, stamps


async def _register(client: Any, plugin: Modules) -> None:
    await client.register_plugin(plugin)


def _candidates(imported: dict[str, ModuleVersion], path: list[str]) -> Iterator[tuple[str, str]]:
    """Yield the modules that a function may import when it runs."""
    folders = [
        (f"{name}.", os.path.dirname(file))
        for name, (file, _) in imported.items()
        if os.path.basename(file) == "__init__.py"
    ]
    folders += [("", entry) for entry in path if is_users_code("script", entry + os.sep)]
    for prefix, folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                stem, package = entry.name.removesuffix(".py"), f"{entry.path}/__init__.py"
                if not stem.isidentifier() or stem.startswith("__"):
                    continue
                if stem != entry.name and (prefix or stem not in sys.stdlib_module_names):
                    yield prefix + stem, entry.path
                elif prefix and prefix + stem not in imported and os.path.isfile(package):
                    folders.append((f"{prefix}{stem}.", entry.path))
                    yield prefix + stem, package


def _text_of(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except OSError:
        return None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
