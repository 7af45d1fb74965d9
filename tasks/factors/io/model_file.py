"""The model file: a NumPy .npz archive of plain arrays, one of which is a JSON header.

`header` has `format`, `version`, `settings` and `losses`; the ids as `users` and `items`; and the
features' names as `user_features` and `item_features`. Ids and names may be null. `user_factors`
and `item_factors` are the factors. `seen_starts`, `seen_columns` and `seen_values` are the
confidences, as a CSR matrix's `indptr`, `indices` and `data`. After a fit with features,
`user_weights` or `item_weights` is their regression, with the constant as its last row.
"""

import json
import os
import zipfile
from collections.abc import Callable
from typing import IO, Any, TypeVar

import numpy as np

from shoal._atomic import atomic_write
from shoal._errors import InputError
from shoal.pipeline.io.npy import locate_npz
from shoal.tasks.factors.data.ids import checked_ids
from shoal.tasks.factors.data.on_disk import windows
from shoal.tasks.factors.kernels.arrays import Rows
from shoal.tasks.factors.model import Model, Side
from shoal.tasks.factors.settings import Settings

#: Version 2 added the setting `like_threshold`.
FORMAT, VERSION = "shoal.factors.ALS", 2

_DAMAGE = (ValueError, LookupError, TypeError, RecursionError, OverflowError)

Content = TypeVar("Content")


class Damaged(InputError):
    """A file is not an archive of the expected format."""


def read_archive(
    path: str | os.PathLike[str], form: str, parse: Callable[[dict[str, Any], Any], Content]
) -> Content:
    """Return `parse(header, arrays)`, which raises a ValueError if they make no sense."""
    try:
        open(path, "rb").close()  # A file that cannot be opened is not thereby damaged.
        stored = locate_npz(path)
        header = json.loads(stored.pop("header").read().tobytes())
        if header["format"] != form:
            raise ValueError(f"its format is {header['format']!r}")
        if header["version"] in range(1, VERSION + 1):
            return parse(header, {name: array.read().copy() for name, array in stored.items()})
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except _DAMAGE as error:
        reason = str(error).removeprefix(f"Cannot read {path}: ").rstrip(".")
        raise Damaged(f"{path} is not a model from ALS.save, or is damaged ({reason}).") from None
    raise InputError(
        f"{path} has format version {header['version']}, and this shoal reads up to {VERSION}. "
        "Upgrade shoal."
    )


def write_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model under exactly this name, whole or not at all."""
    header: dict[str, Any] = {"settings": model.settings._asdict(), "losses": model.losses}
    arrays = {f"seen_{name}": array for name, array in model.seen._asdict().items()}
    for side in (model.users, model.items):
        header[f"{side.kind}s"] = None if side.ids is None else side.ids.tolist()
        header[f"{side.kind}_features"] = side.feature_names
        arrays[f"{side.kind}_factors"] = side.factors
        if side.weights is not None:
            arrays[f"{side.kind}_weights"] = side.weights
    text = json.dumps({"format": FORMAT, "version": VERSION, **header})
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {"header": np.frombuffer(text.encode(), np.uint8), **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, np.ascontiguousarray(array))


def _write_array(file: IO[bytes], array: np.ndarray) -> None:
    """As `numpy.save` does, which would leave all of a mapped array in memory."""
    formats = np.lib.format
    formats.write_array_header_1_0(file, formats.header_data_from_array_1_0(array))
    for window in windows(array):
        file.write(window.view(np.uint8).data)


def read_model(path: str | os.PathLike[str]) -> Model:
    """Read and check a model file."""
    return read_archive(path, FORMAT, _model)


def finite_matrix(array: np.ndarray, width: int, dtype: Any) -> np.ndarray:
    """Return a stored array of factors or weights, if it is one."""
    if array.shape[1:] != (width,) or array.dtype != dtype or not np.isfinite(array).all():
        raise ValueError(f"its factors are not finite {np.dtype(dtype)} matrices of one width")
    return np.ascontiguousarray(array)


def _model(header: dict[str, Any], archive: Any) -> Model:
    if unknown := set(header["settings"]) - set(Settings._fields):
        raise ValueError(f"it has the unknown setting {min(unknown)!r}")
    settings = Settings.checked({"like_threshold": None} | header["settings"])
    users, items = (_side(kind, header, archive, settings) for kind in ("user", "item"))
    seen = Rows(*(archive[f"seen_{name}"] for name in Rows._fields))
    if not (
        (seen.starts.dtype, seen.starts.shape) == (np.int64, (len(users.factors) + 1,))
        and (seen.columns.dtype, seen.columns.shape) == (np.int32, (seen.starts[-1],))
        and (seen.values.dtype, seen.values.shape) == (settings.dtype, seen.columns.shape)
        and seen.starts[0] == 0
        and np.all(seen.starts[:-1] <= seen.starts[1:])
        and np.all((seen.columns >= 0) & (seen.columns < len(items.factors)))
        and np.isfinite(seen.values).all()
        and seen.is_ascending()
    ):
        raise ValueError("its seen items do not fit its factors")
    losses = tuple(map(float, header["losses"]))
    if not losses or (users.ids is None) != (items.ids is None):
        raise ValueError("its header is incomplete")
    return Model(settings, users, items, seen, losses)


def _side(kind: str, header: dict[str, Any], archive: Any, settings: Settings) -> Side:
    factors = finite_matrix(archive[f"{kind}_factors"], settings.factors, settings.dtype)
    ids, names, weights = header[f"{kind}s"], header[f"{kind}_features"], None
    if ids is not None:
        ids = checked_ids(ids, len(factors), f"{kind}s")
    if f"{kind}_weights" in archive:
        weights = finite_matrix(archive[f"{kind}_weights"], settings.factors, np.float64)
    if names is not None:
        names = [str(name) for name in names]
        if weights is None or not len(names) == len(set(names)) == len(weights) - 1:
            raise ValueError("its features do not fit their weights")
    return Side(kind, factors, ids, weights, names)
