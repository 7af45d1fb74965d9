"""What `read` and `scan` are asked for, and the files that it comes to."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from shoal._errors import InputError
from shoal.pipeline.io.tables import list_table
from shoal.tasks.graphs.graph import name_or_none, true_or_false

_OF_A_DATA_SET = re.compile(r"_graph_indicator\.txt[^/]*$")


class Reading(NamedTuple):
    """The arguments of `read`."""

    path: Any
    directed: bool | None
    header: bool | None
    targets: Any
    collection: bool
    weight: str | None

    def checked(self) -> "Reading":
        path, directed, header, targets, collection, weight = self
        if not isinstance(path, str | os.PathLike):
            raise InputError(
                f"path must name a file or folder, not be a {type(path).__name__}. "
                "For a graph in memory, use graphs.Graph."
            )
        directed = None if directed is None else true_or_false("directed", directed)
        header = None if header is None else true_or_false("header", header)
        if not (targets is None or targets is False or isinstance(targets, str | os.PathLike)):
            raise InputError(f"targets must name a file or be False, not {type(targets).__name__}.")
        collection, weight = true_or_false("collection", collection), name_or_none("weight", weight)
        return Reading(path, directed, header, targets, collection, weight)

    def refuse_weight(self) -> None:
        """For a file that has turned out to be no edge list."""
        if self.weight is not None:
            raise InputError(f"{self.path} is no edge list, so it has no column {self.weight!r}.")

    def refuse_targets(self) -> None:
        """For a file that has turned out to hold one graph."""
        if self.targets:
            raise InputError(f"{self.path} holds one graph, and targets are for a collection.")


def graph_files(path: str | os.PathLike[str]) -> list[str]:
    """Return the files of anything but a TU data set's folder, without the tables of targets."""
    urls = [file.url for file in list_table(path)]
    if urls[1:] and any(map(_OF_A_DATA_SET.search, urls)):
        raise InputError(
            f"{path} has no TU data set (NAME_A.txt and NAME_graph_indicator.txt) at its top. Name "
            "a local folder or a zip that holds one."
        )
    beside = {targets_beside(url) for url in urls}
    return [url for url in urls if Path(url) not in beside]


def targets_beside(path: str | os.PathLike[str]) -> Path | None:
    """Return NAME.sdf.csv for NAME.sdf, as DeepChem keeps them, if it is there."""
    name = re.sub(r"(?i)\.(?:gz|bz2|xz|zip)$", "", os.fspath(path))
    beside = Path(f"{name}.csv")
    return beside if name.lower().endswith(".sdf") and beside.is_file() else None


def data_set_in(path: str | os.PathLike[str]) -> tuple[str, list[str]] | None:
    """Return the prefix and the files of the TU data set in a folder, if it has one."""
    if not (folder := Path(path)).is_dir():
        return None
    from shoal.tasks.graphs.io import tudataset

    # Unzipping adds a level, and PyTorch Geometric keeps the files in NAME/raw.
    inner = [child for child in folder.glob("[!._]*") if child.is_dir()]
    only_child = [inner[0], inner[0] / "raw"] if len(inner) == 1 else []
    for place in (folder, folder / "raw", *only_child):
        names = [str(file) for file in place.glob("[!.]*.txt*")]
        if prefix := tudataset.find_prefix(names, place):
            return prefix, names
    return None
