"""`read`: recognises a graph file's format by its content."""

import io
import os
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from shoal.cluster.errors import InputError
from shoal.pipeline.data.tables import read_table
from shoal.pipeline.data.text import read_bytes, to_utf8
from shoal.tasks.graphs import tu_sets
from shoal.tasks.graphs.collection import GraphCollection
from shoal.tasks.graphs.edge_lists import parse_edges
from shoal.tasks.graphs.graph import Graph, true_or_false


def read(
    path: str | os.PathLike[str], directed: bool = False, *, header: bool | None = None
) -> Graph | GraphCollection:
    """Read an edge list as a `Graph`, or a TU data set as a `GraphCollection`.

    Parameters
    ----------
    path : str or path
        An edge list (text, gzipped, zipped or Parquet) with a source, a target and perhaps a
        weight in each row; or a folder or zip with ``NAME_A.txt`` and ``NAME_graph_indicator.txt``.
        The separator, comments and a header are recognised.
    directed : bool
        Whether a row is an arc from its source to its target.
    header : bool, optional
        Whether an edge list's first row names the columns, for files that leave it in doubt.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"path must name a file or folder, not be a {type(path).__name__}. "
            "For a graph in memory, use graphs.Graph."
        )
    directed = true_or_false("directed", directed)
    header = None if header is None else true_or_false("header", header)
    if Path(path).is_dir():
        return _read_folder(Path(path), directed)
    content = read_bytes(path)
    if content.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _read_zip(content, path, directed, header)
    if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
        table = read_table(path)
        try:
            return Graph(table, directed=directed)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    content = to_utf8(content, path)
    edges = parse_edges(content, path, header)
    del content  # Building the rows takes memory too.
    return Graph._of(edges, directed)


def _read_folder(folder: Path, directed: bool) -> GraphCollection:
    # Unzipping adds a level, and PyTorch Geometric keeps the files in NAME/raw.
    inner = [child for child in folder.glob("[!._]*") if child.is_dir()]
    only_child = [inner[0], inner[0] / "raw"] if len(inner) == 1 else []
    for place in (folder, folder / "raw", *only_child):
        names = [str(file) for file in place.glob("[!.]*.txt*")]
        if prefix := tu_sets.find_prefix(names, place):
            return tu_sets.parse_set(prefix, names, read_bytes, directed)
    raise InputError(
        f"{folder} is a folder with no TU data set (NAME_A.txt and NAME_graph_indicator.txt). "
        "For an edge list, name the file."
    )


def _read_zip(
    content: bytes, path: object, directed: bool, header: bool | None
) -> Graph | GraphCollection:
    def unpack(name: str) -> bytes:
        try:
            return archive.read(members[name])
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"Cannot unpack {name}: {error}.") from None

    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except zipfile.BadZipFile:
        raise InputError(f"Cannot read {path}: the zip is damaged or incomplete.") from None
    members = {
        f"{path}/{member.filename}": member
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
    }
    if prefix := tu_sets.find_prefix(members, path):
        return tu_sets.parse_set(prefix, members, unpack, directed)
    if len(members) != 1:
        raise InputError(
            f"{path} is a zip of {len(members)} files, with no TU data set among them. "
            "Unpack it, or export it as text, and name the edge list."
        )
    [name] = members
    return Graph._of(parse_edges(to_utf8(unpack(name), name), name, header), directed)
