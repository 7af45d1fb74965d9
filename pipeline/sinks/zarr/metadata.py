"""What makes a folder of chunks a Zarr store, and the record that we keep in one."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from shoal._errors import InputError
from shoal.pipeline.sinks.folder import StoreFolder
from shoal.pipeline.sinks.zarr.chunks import Array

VERSION = 1
#: Written last. Until then, no Zarr reader finds a store.
ROOT = "zarr.json"

_NAME = re.compile(r"(?!__|zarr\.json$)[^./\\\0*?\[][^/\\\0*?\[]*")
_LONGEST_NAME_BYTES = 255


def name_problem(name: Any) -> str:
    """Say why an array or a group cannot have a name, if it cannot."""
    if not isinstance(name, str) or not _NAME.fullmatch(name) or not name.isprintable():
        return "cannot name a Zarr array"
    is_long = len(name.encode()) > _LONGEST_NAME_BYTES
    return f"is over {_LONGEST_NAME_BYTES} bytes, too long for the name of its folder" * is_long


def documents(arrays: Sequence[Array], attrs: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the content of each zarr.json, with the root's last."""
    import zarr
    from zarr.codecs import ZstdCodec

    held: dict[str, Any] = {}
    store, is_group = zarr.storage.MemoryStore(held), all(array.path for array in arrays)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        warnings.filterwarnings("ignore", "The data type .* does not have a Zarr V3 specification")
        if is_group:
            zarr.create_group(store, zarr_format=3, attributes=dict(attrs))
        for array in arrays:
            zarr.create_array(
                store,
                name=array.path or None,
                shape=array.shape,
                dtype=str if array.coding.dtype.hasobject else array.coding.dtype,
                chunks=array.chunks,
                compressors=ZstdCodec(level=0) if array.coding.compress else None,
                chunk_key_encoding={"name": "default", "separator": array.separator},
                dimension_names=array.dims,
                attributes=dict(array.attrs),
                zarr_format=3,
            )
        if is_group:
            zarr.consolidate_metadata(store)
    return {name: held[name].to_bytes() for name in sorted(held, key=lambda x: (x == ROOT, x))}


def finished_record(folder: StoreFolder) -> dict[str, Any] | None:
    """Return a transform's record in a finished store, which is empty if other work wrote that."""
    root = folder.read_json(ROOT)
    if not isinstance(root, dict) or "zarr_format" not in root:
        return {} if any(folder.size(name) is not None for name in (".zgroup", ".zarray")) else None
    return checked_record(folder, record_in(root.get("attributes", {})))


def record_in(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Return a transform's record among a store's attributes, where the user may have its name."""
    record = attrs.get("shoal")
    return record if isinstance(record, dict) and "version" in record else {}


def checked_record(folder: StoreFolder, record: Any) -> dict[str, Any]:
    if record and (not isinstance(record, dict) or record.get("version") != VERSION):
        raise InputError(f"{folder.url} was written by another version of shoal. Upgrade shoal.")
    return record or {}
