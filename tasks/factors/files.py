"""The model file: a NumPy .npz archive of plain arrays, one of which is a JSON header."""

import json
import os
import zipfile
import zlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal.cluster.errors import InputError
from shoal.pipeline.data.atomic import atomic_write
from shoal.tasks.factors.ranking import Seen
from shoal.tasks.factors.tables import checked_ids

FORMAT, VERSION = "shoal.factors.ALS", 1

_DAMAGE = (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)


class Model(NamedTuple):
    """All that a fit leaves behind. The ids are None if it was given a bare matrix."""

    settings: dict[str, Any]
    user_factors: np.ndarray
    item_factors: np.ndarray
    seen: Seen
    loss: float
    users: pd.Index | None
    items: pd.Index | None


def write_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model under exactly this name, whole or not at all."""
    header = {
        "format": FORMAT,
        "version": VERSION,
        "settings": model.settings,
        "loss": model.loss,
        "users": None if model.users is None else model.users.tolist(),
        "items": None if model.items is None else model.items.tolist(),
    }
    with atomic_write(path) as file:
        np.savez(
            file,
            header=np.frombuffer(json.dumps(header).encode(), np.uint8),
            user_factors=model.user_factors,
            item_factors=model.item_factors,
            seen_starts=model.seen.starts,
            seen_columns=model.seen.columns,
        )


def read_model(path: str | os.PathLike[str]) -> Model:
    """Read and check a model file."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes())
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            if header["version"] == VERSION:
                return _model(header, archive)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except _DAMAGE as error:
        raise InputError(f"{path} is not a model from ALS.save, or is damaged ({error}).") from None
    raise InputError(
        f"{path} has format version {header['version']}, and this shoal reads version {VERSION}. "
        "Upgrade shoal."
    )


def _model(header: dict[str, Any], archive: Any) -> Model:
    user_factors, item_factors = archive["user_factors"], archive["item_factors"]
    for factors in (user_factors, item_factors):
        shaped = factors.ndim == 2 and factors.size and factors.shape[1:] == item_factors.shape[1:]
        if not (
            shaped and factors.dtype in (np.float32, np.float64) and np.isfinite(factors).all()
        ):
            raise ValueError("its factors are not two finite matrices of one width")
    starts, columns = archive["seen_starts"], archive["seen_columns"]
    if not (
        (starts.dtype, starts.shape) == (np.int64, (len(user_factors) + 1,))
        and (columns.dtype, columns.shape) == (np.uint32, (starts[-1],))
        and starts[0] == 0
        and np.all(starts[:-1] <= starts[1:])
        and np.all(columns < len(item_factors))
    ):
        raise ValueError("its seen items do not fit its factors")
    users = items = None
    if header["users"] is not None:
        users = checked_ids(header["users"], len(user_factors), "users")
        items = checked_ids(header["items"], len(item_factors), "items")
    settings, loss = dict(header["settings"]), float(header["loss"])
    return Model(settings, user_factors, item_factors, Seen(starts, columns), loss, users, items)
