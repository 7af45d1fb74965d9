"""Listing the recordings in feature files, by their headers alone."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError
from shoal.pipeline.io.damage import reading
from shoal.pipeline.io.npy import locate_npy, locate_npz
from shoal.tasks.distances.io.arrays import Stored, stamp_of
from shoal.tasks.distances.io.hdf5 import dataset, open_hdf5, text_of

_TIMES = ("time", "times", "labels")


class Recording(NamedTuple):
    name: str
    frames: Any
    times: Any
    #: Where it was found, for messages.
    source: str


def _listed(source: Any, group: str | None) -> Iterator[Recording]:
    """Yield the recordings of a dict, a file, a folder, or a list of those."""
    if isinstance(source, Mapping):
        yield from (Recording(str(key), frames, None, "a dict") for key, frames in source.items())
    elif isinstance(source, str | os.PathLike):
        path = os.fspath(source)
        yield from (
            _in_folder(path) if os.path.isdir(path) else _in_file(path, group, Path(path).stem)
        )
    elif isinstance(source, list | tuple):
        for each in source:
            yield from _listed(each, group)
    else:
        raise InputError(
            "Features must be an h5features, .npz or .npy file, a folder, a dict of arrays, or a "
            f"list of those, not {type(source).__name__}."
        )


class Catalog:
    """Recordings by name. One in a subfolder is `inner/name`, and also just `name`."""

    def __init__(self, source: Any, group: str | None) -> None:
        self.recordings: dict[str, Recording] = {}
        self._by_last_part: dict[str, list[Recording]] = {}
        for recording in _listed(source, group):
            name = recording.name
            if (first := self.recordings.setdefault(name, recording)) is not recording:
                raise _named_twice(name, first, recording)
            self._by_last_part.setdefault(name.rpartition("/")[2], []).append(recording)

    def find(self, name: str) -> Recording | None:
        found = self._by_last_part.get(name, [])
        if len(found) > 1:
            raise _named_twice(name, *found[:2])
        return found[0] if found else self.recordings.get(name)


def _named_twice(name: str, first: Recording, second: Recording) -> InputError:
    return InputError(
        f"The file {name!r} has features in both {first.source} and {second.source}. Leave one out."
    )


def _in_folder(folder: str) -> Iterator[Recording]:
    paths, seen = [], set()
    for parent, children, names in os.walk(folder, followlinks=True):
        children.sort()
        if (real := os.path.realpath(parent)) in seen:  # Links may lead in a circle.
            children.clear()
            continue
        seen.add(real)
        kept = [name for name in names if name.lower().endswith((".npy", ".npz"))]
        paths += [os.path.join(parent, name) for name in kept if not name.startswith(".")]
    if not paths:
        raise InputError(f"The folder {folder} holds no .npy or .npz file.")
    for path in sorted(paths):
        yield from _in_file(path, None, Path(path).relative_to(folder).with_suffix("").as_posix())


def _in_file(path: str, group: str | None, title: str) -> Iterator[Recording]:
    """Yield a file's recordings. `title` is the name, if the file is one recording."""
    with reading(path), open(path, "rb") as file:
        magic, stamp = file.read(6), stamp_of(path)
    if magic == b"\x93NUMPY":
        yield Recording(title, Stored.of(locate_npy(path), stamp), None, path)
    elif magic.startswith(b"PK"):
        arrays = {name: Stored.of(array, stamp) for name, array in locate_npz(path).items()}
        times = [arrays[name] for name in _TIMES if name in arrays]
        if len(arrays) == 2 and times and "features" in arrays:
            yield Recording(title, arrays["features"], times[0], path)
        else:
            yield from (Recording(name, frames, None, path) for name, frames in arrays.items())
    else:
        with reading(f"{path} as .npy, .npz or h5features"), open_hdf5(path) as file:
            recordings = _in_group(_chosen_group(file, group, path), path)
        yield from recordings


def _chosen_group(file: Any, name: str | None, path: str) -> Any:
    found = []

    def note(own: str, node: Any) -> None:
        if hasattr(node, "keys") and "features" in node and {"index", "file_index"} & set(node):
            found.append(own)

    note("", file)
    file.visititems(note)
    if name is None and found:
        name = found[0] if len(found) == 1 else "features"
    if name is None:
        raise InputError(f"{path} has no group in the format of h5features 1.0 or 1.1.")
    if name.strip("/") not in found:
        raise InputError(
            f"{path} has no features in a group {name!r}. Choose the group from "
            f"{', '.join(map(repr, found)) or 'none'}."
        )
    return file["/" + name.strip("/")]


def _in_group(group: Any, path: str) -> list[Recording]:
    if text_of(group.attrs.get("format", "dense")) != "dense":
        raise ValueError("its features are not dense")
    keys = ("times", "files", "file_index") if "files" in group else ("labels", "items", "index")
    frames, times, names, index = (dataset(group, key) for key in ("features", *keys))
    place = os.path.abspath(path), stamp_of(path)
    bounds = np.concatenate([[0], index[...].astype(np.int64).ravel() + 1])  # It holds last rows.
    ordered = (np.diff(bounds) >= 0).all() and bounds[-1] <= min(len(frames), len(times))
    if len(bounds) != len(names) + 1 or not ordered:
        raise ValueError("its index does not fit its frames")
    forms = [(array.shape[1:], array.dtype, array.name) for array in (frames, times)]
    recordings = []
    for name, begin, end in zip(names[...], bounds.tolist(), bounds[1:].tolist(), strict=False):
        own, own_times = (
            Stored(*place, (end - begin, *shape), dtype, (within, begin))
            for shape, dtype, within in forms
        )
        recordings.append(Recording(text_of(name), own, own_times, path))
    return recordings
