"""Which installed distribution a module belongs to, and whether it is the user's own.

`importlib.metadata.packages_distributions` would read the records of every distribution.
"""

import functools
import importlib.machinery
import importlib.util
import json
import os
import re
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from shoal.pipeline.introspect.users_code import is_users_code, namespace_of

_VERSION_OF = "the version of "
#: A larger package is someone else's library, whose insides are too many to follow.
_MOST_OWN_MODULES = 300
_IN_SITE = re.compile(r"(.*/(?:site|dist)-packages)/(.+)")


def is_version(label: str) -> bool:
    return label.startswith(_VERSION_OF)


def versions_behind(module: str) -> dict[str, str]:
    """Return the version of a module's library as a part of a fingerprint, if it has one."""
    if is_ours_or_pythons(module) or not (file := file_of(module)):
        return {}
    if (record := _record_of(file)) is None or (file.endswith(".py") and is_own(module, file)):
        return {}
    for path in (record / "METADATA", record / "PKG-INFO", record):
        fields = dict(re.findall(r"^(Name|Version): *(\S+)", _text(path), re.MULTILINE)[::-1])
        if len(fields) == 2:
            build = "".join(_built_from_source(record))  # Its version may never be raised.
            suffix = f", build {zlib.crc32(build.encode()):08x}" if build else ""
            return {_VERSION_OF + fields["Name"]: fields["Version"] + suffix}
    return {}


def is_ours_or_pythons(module: str) -> bool:
    top = module.partition(".")[0]
    return top == "shoal" or top in sys.stdlib_module_names


@functools.cache
def is_own(module: str, file: str | None) -> bool:
    """Tell code that may change without a new version: the user's, even if it is installed."""
    if is_users_code(module, file):
        return True
    if file is None or is_ours_or_pythons(module) or not _IN_SITE.match(file):
        return False
    if (record := _record_of(file)) is None:
        return os.path.isfile(file) and not file.startswith("/usr/lib/")
    return 0 < len(_built_from_source(record)) <= _MOST_OWN_MODULES


def _built_from_source(record: Path) -> list[str]:
    """List the modules, with their hashes, if they came from a folder, a file or a repository."""
    if _text(record / "INSTALLER").strip() == "conda":  # Its packages name their build folders.
        return []
    with suppress(ValueError, KeyError, TypeError):
        origin = json.loads(_text(record / "direct_url.json"))
        if "vcs_info" in origin or origin["url"].startswith("file:"):
            listed = re.findall(r"^[^.].*\.(?:py|so),.*", _text(record / "RECORD"), re.MULTILINE)
            return sorted(listed) or [""]
    return []


def is_users_namespace(namespace: dict[str, Any]) -> bool:
    """Tell the globals of the user's own module or function."""
    name, file = namespace.get("__name__"), namespace.get("__file__")
    return isinstance(name, str) and is_own(name, file if isinstance(file, str) else None)


def is_users_class(kind: type) -> bool:
    return is_users_namespace(namespace_of(sys.modules.get(kind.__module__)))


def file_of(module: str) -> str | None:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    if isinstance(file, str):
        return file
    spec = find(module)
    if spec is None and "." in module:  # A class in an extension may name a module that is not.
        return file_of(module.rpartition(".")[0])
    return spec.origin if spec and spec.has_location else None


def find(module: str) -> importlib.machinery.ModuleSpec | None:
    """Find a module without importing it, or the packages that it is in."""
    package = module.rpartition(".")[0]
    with suppress(ImportError, ValueError, AttributeError, KeyError):
        if not package or module in sys.modules:
            return importlib.util.find_spec(module)
        if (parent := find(package)) and parent.submodule_search_locations:
            folders = list(parent.submodule_search_locations)
            # By its last name alone, since a namespace package would look for its parent.
            spec = importlib.machinery.PathFinder.find_spec(module.rpartition(".")[2], folders)
            if spec and not spec.origin:
                name = spec.name
                spec.submodule_search_locations = [os.path.join(x, name) for x in folders]
            return spec
    return None


def _record_of(file: str) -> Path | None:
    """Return the `.dist-info` or `.egg-info` of the distribution that installed a file."""
    if not (match := _IN_SITE.match(file)):
        return None
    site, inner = match.groups()
    parts = inner.split("/")
    # Several distributions may share a namespace package, so go down to a regular one.
    depth = next(
        (n for n in range(1, len(parts)) if Path(site, *parts[:n], "__init__.py").exists()), None
    )
    root = "/".join(parts[:depth]) + "/" * bool(depth)
    with suppress(OSError):
        return _record_with(site, root, os.stat(site).st_mtime_ns)
    return None


@functools.lru_cache(1024)
def _record_with(site: str, root: str, _site_changed: int) -> Path | None:
    top = re.split(r"[/.]", root)[0]
    records = [Path(site, x) for x in sorted(os.listdir(site)) if x.endswith("-info")]
    namesakes = [x for x in records if re.split(r"[-.]", x.name)[0].lower() == top.lower()]
    for record in (*namesakes, *records):
        if listing := _text(record / "RECORD"):
            if f"\n{root}" in f"\n{listing}":
                return record
        elif top in _text(record / "top_level.txt").split():
            return record
    return next(iter(namesakes), None)


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""
