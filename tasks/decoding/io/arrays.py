"""The arrays that a path holds, listed by their headers."""

import os
import re
from pathlib import Path
from typing import Any

from shoal._errors import InputError
from shoal.pipeline.io.damage import reading
from shoal.pipeline.io.npy import StoredArray, locate_npy, locate_npz


def list_arrays(path: str | os.PathLike[str]) -> list[tuple[str, StoredArray]]:
    """Return the name and place of each array in an .npz file, an .npy file or a folder of .npy."""
    path = Path(path)
    with reading(path):
        if path.is_dir():
            found = (file for file in path.rglob("*.[nN][pP][yY]") if not file.name.startswith("."))
            files = sorted(found, key=natural_order)
            if not files:
                raise InputError(f"The folder {path} holds no .npy file.")
            return [(file.stem, locate_npy(file)) for file in files]
        with path.open("rb") as file:
            magic = file.read(6)
    if magic.startswith(b"PK"):
        if not (arrays := locate_npz(path)):
            raise InputError(f"{path} holds no arrays. Write it with numpy.savez.")
        return list(arrays.items())
    if magic != b"\x93NUMPY":
        raise InputError(f"Cannot read {path}: it is not an .npz or .npy file.")
    return [(path.stem, locate_npy(path))]


def natural_order(path: Path) -> list[Any]:
    """Sort 2.npy before 10.npy."""
    parts = re.split(r"([0-9]+)", path.as_posix())
    return [(int(part), part) if odd % 2 else part for odd, part in enumerate(parts)]
