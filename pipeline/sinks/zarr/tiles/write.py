"""The workers' part in `to_zarr`: write each variable of a tile to a file, and describe them.

Each file has a new name. So a task that runs twice, or outlives its run, harms nothing.
"""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError
from shoal._imported import is_a
from shoal.pipeline import exact
from shoal.pipeline.errors import describe
from shoal.pipeline.plan.nodes import Sink
from shoal.pipeline.sinks.zarr.codecs import MOST_CHUNK_BYTES, Coding
from shoal.pipeline.sinks.zarr.lock import STAGING, OutputLocation
from shoal.pipeline.sinks.zarr.metadata import name_problem, record_in
from shoal.pipeline.sinks.zarr.packing import packed
from shoal.pipeline.sinks.zarr.tiles.manifest import Manifest
from shoal.pipeline.tracing import hooks

#: What xarray calls the variable of a DataArray with no name, so that `open_dataarray` opens it.
UNNAMED = "__xarray_dataarray_variable__"

Write = Callable[[str, Any], None]


class Variable(NamedTuple):
    """One variable of one tile."""

    #: For a plain array, the numbers of its axes.
    dims: tuple[Any, ...]
    shape: tuple[int, ...]
    is_coordinate: bool
    #: As JSON.
    attrs: str
    #: A few of its values. A type that NumPy chooses for them holds the others if it holds these.
    extremes: np.ndarray
    coding: Coding
    file: str
    size: int
    checksum: int


class Tile(NamedTuple):
    """The receipt of a tile."""

    kind: str
    variables: dict[str, Variable]
    attrs: str = "{}"


@dataclass(frozen=True)
class Staging(Sink):
    location: OutputLocation
    #: The sizes of the files that are staged. None is for one whose values are in the older store.
    files: Mapping[str, int | None] = field(default_factory=dict, repr=False)

    def lacks(self, result: Any) -> bool:
        variables = result.variables.values() if isinstance(result, Tile) else ()
        return any(self.files.get(x.file, -1) not in (x.size, None) for x in variables)

    def _digest_form(self) -> Any:
        """Receipts still hold once their store is finished, and new files go beside it."""
        return self.location.target.url, self.location.token

    def __reduce__(self) -> tuple[Any, ...]:
        return Staging, (self.location,)


def write_tile(result: Any, staging: Staging) -> Tile:
    location = staging.location
    if is_a(result, "xarray", "DataArray", "Dataset"):
        result = result.compute(scheduler="sync")
    # A checkpoint would otherwise take the files for outputs, and miss them once they are chunks.
    with hooks.unheard():
        try:
            with location.writing():
                return _tile_of(result, location.folder.write)
        except InputError:
            if location.is_current() or not Manifest.of(location):
                raise
        return _tile_of(result, lambda name, content: None)  # Dask repeats it after the commit.


def _tile_of(result: Any, write: Write) -> Tile:
    if not is_a(result, "xarray", "DataArray", "Dataset"):
        if isinstance(result, tuple | Mapping | None) or hasattr(result, "iloc"):
            raise InputError(
                f"to_zarr stores arrays and xarray objects, not {describe(result)}. Put several "
                "arrays in a Dataset. For tables, use to_parquet."
            )
        values = _storable(exact.array(result), "The array")
        array = _staged(write, tuple(range(values.ndim)), values, False, "{}", {})
        return Tile("array", {"": array})
    kind, stage = "Dataset", partial(_staged, write)
    if is_a(result, "xarray", "DataArray"):
        name = UNNAMED if result.name is None or result.name in result.coords else result.name
        kind, result = "DataArray", result.to_dataset(name=name)
    variables = {}
    for name, variable in result.variables.items():
        is_coordinate, what = name in result.coords, f"The variable {name!r}"
        _check_names(name, variable.dims, is_coordinate)
        values, attrs = _storable(variable.data, what), _as_json(variable.attrs, what)
        encoding = {key: x for key, x in variable.encoding.items() if key not in variable.attrs}
        variables[name] = stage(variable.dims, values, is_coordinate, attrs, encoding)
    own = dict(result.attrs)
    if record_in(own):  # That of the store that the data came from is not true of this one.
        del own["shoal"]
    return Tile(kind, variables, _as_json(own, "The Dataset"))


def _staged(
    write: Write,
    dims: tuple[Any, ...],
    values: np.ndarray,
    is_coordinate: bool,
    attrs: str,
    encoding: Mapping[Any, Any],
) -> Variable:
    from google_crc32c import value as crc32c

    stored, packing = packed(values, encoding)
    coding = Coding(stored.dtype, bool(encoding.get("compressors", True)), packing)
    content, file = coding.encode(stored), f"{STAGING}/tiles/{os.urandom(12).hex()}"
    write(file, content)
    written = coding, file, len(content), crc32c(np.frombuffer(content, "u1"))
    return Variable(dims, values.shape, is_coordinate, attrs, _extremes(values), *written)


def _extremes(values: np.ndarray) -> np.ndarray:
    known = values[~np.isnat(values)] if values.dtype.kind in "Mm" else values
    if known.size and values.dtype.kind in "iuMm":
        return np.array([known.min(), known.max()], values.dtype)
    return np.full(1, "" if values.dtype.hasobject else 0).astype(values.dtype)


def _storable(data: Any, what: str) -> np.ndarray:
    dtype = data.dtype
    if dtype.kind in "OT" and dtype.name != "category":
        data = np.asarray(exact.unmasked(data, what), object)
        for value in data.flat:
            if not isinstance(value, str):
                advice = "Use reset_index" if isinstance(value, tuple) else "Convert it"
                raise InputError(
                    f"{what} has {describe(value)}, and Zarr holds no objects but text. {advice}."
                )
        return data
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biufcMmSU" or dtype.char in "gG":
        raise InputError(f"{what} is {dtype}, which Zarr cannot hold. Convert it with astype.")
    if data.nbytes > MOST_CHUNK_BYTES:
        raise InputError(f"{what} has {data.nbytes:,} bytes in one tile. Keep a tile under 2 GiB.")
    return np.asarray(exact.unmasked(data, what), dtype.newbyteorder("<"))


def _check_names(name: Any, dims: tuple[Any, ...], is_coordinate: bool) -> None:
    if name != UNNAMED and (problem := name_problem(name)):
        raise InputError(f"{name!r:.80} cannot name a variable, as it {problem}. Rename it.")
    if is_coordinate and dims != (name,) and len(name.split()) > 1:
        raise InputError(f"The name of the coordinate {name!r} must have no spaces. Rename it.")
    if not all(isinstance(dim, str) for dim in dims):
        raise InputError(f"The dimensions of {name!r}, {dims}, must have text for their names.")


def _as_json(attrs: Mapping[Any, Any], what: str) -> str:
    for key, value in attrs.items():
        try:
            json.dumps(value, default=_plain)
        except (TypeError, ValueError):
            problem = f"is {describe(value)}"
        else:
            problem = "" if isinstance(key, str) else "has no text for its name"
        if problem:
            raise InputError(
                f"{what} has an attribute, {key!r}, that {problem}. Zarr holds only JSON."
            )
    return json.dumps(attrs, default=_plain)


def _plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "Mm":
        raise TypeError(value)
    return value.tolist()
