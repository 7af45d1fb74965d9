"""What a function depends on that no hook hears of: the user's `inputs=`, and settings."""

import os
import re
from collections.abc import Container, Mapping
from typing import Any

from shoal._errors import InputError
from shoal.pipeline.digest.digester import Digester, Fingerprint
from shoal.pipeline.digest.forms import Unidentifiable
from shoal.pipeline.environment.settings import Settings
from shoal.pipeline.errors import describe
from shoal.pipeline.tracing.states import TREE, state_of

_DECIDING = {"decimal": None, "sklearn": "scikit-learn"}
_DECIDING |= {name: name for name in ("pandas", "xarray", "torch", "jax", "mpmath")}
_FOR_SHOW = re.compile(r"display|styler|plotting|print|cmap|warn")


def checked_inputs(inputs: Any) -> dict[str, Any]:
    """Return inputs by name. A path that is given without one is its own name."""
    if inputs is None:
        return {}
    if isinstance(inputs, Mapping):
        return {str(name): value for name, value in inputs.items()}
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    return {
        os.fsdecode(value) if isinstance(value, str | os.PathLike) else str(number): value
        for number, value in enumerate(listed)
    }


def fingerprint_of(inputs: dict[str, Any]) -> Fingerprint:
    return {f"the input `{name}`": _digest(name, value) for name, value in inputs.items()}


def settings_of(chosen: Settings, versions: Container[str]) -> Fingerprint:
    """Return the settings that decide results, of the libraries whose versions count."""
    return {
        f"the setting `{name}` of {library}": repr(value)
        for library, distribution in _DECIDING.items()
        if distribution is None or f"the version of {distribution}" in versions
        for name, value in chosen.get(library, {}).items()
        if not _FOR_SHOW.match(name)
    }


def _digest(name: str, value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        path = os.fsdecode(value)
        if "://" in path:
            value = _state_of_url(path)
        elif (state := state_of(TREE, os.path.expanduser(path))) is not None:
            value = state
        elif isinstance(value, os.PathLike) or "/" in path:
            raise InputError(f"inputs names {path}, which is not there.")
    try:
        return Digester().digest(value).hex()
    except Unidentifiable as error:
        raise InputError(
            f"The input `{name}` ({describe(value)}) cannot be watched: {error}. Give a path, or a "
            "value that changes when it does, such as a version or the time of the last change."
        ) from None


def _state_of_url(url: str) -> list[str]:
    import fsspec

    try:
        system, path = fsspec.url_to_fs(url, skip_instance_cache=True)
        files = system.find(path, detail=True) or {path: system.info(path)}
    except (ValueError, ImportError, OSError) as error:
        raise InputError(
            f"inputs names a URL that cannot be listed ({error}). For a database, give a value "
            'that changes when its content does, as in inputs={"orders": last_updated}.'
        ) from None
    marks = ("size", "ETag", "etag", "generation", "mtime", "LastModified", "created")
    return [f"{name} {[files[name].get(mark) for mark in marks]}" for name in sorted(files)]
