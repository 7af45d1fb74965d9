"""What makes a folder of chunks a Zarr store, and opening one."""

import warnings
from typing import Any

from shoal._errors import InputError, reason_of
from shoal.pipeline.io.urls import StorageOptions, Url
from shoal.pipeline.sinks.zarr.folder import StoreFolder
from shoal.pipeline.sinks.zarr.layout import Layout
from shoal.pipeline.sinks.zarr.lock import RECORD
from shoal.pipeline.sinks.zarr.schema import ROWS, dimensions, is_text
from shoal.pipeline.sinks.zarr.write import ROOT

VERSION = 1


def documents(layout: Layout, rows: int, record: dict[str, Any]) -> dict[str, bytes]:
    """Return the content of each zarr.json, with the root's last."""
    import zarr
    from zarr.codecs import ZstdCodec

    held: dict[str, Any] = {}
    store = zarr.storage.MemoryStore(held)
    root = zarr.create_group(store, zarr_format=3, attributes={"shoal": record})
    for path, field in layout.fields.items():
        root.create_array(
            path,
            shape=(rows, *field.shape),
            dtype=str if is_text(field) else field.dtype,
            chunks=(layout.chunk_rows[path], *field.shape),
            compressors=ZstdCodec(level=0) if field.compress else None,
            chunk_key_encoding={"name": "default", "separator": layout.separator},
            dimension_names=dimensions(path, field),
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        zarr.consolidate_metadata(store)
    return {name: held[name].to_bytes() for name in sorted(held, key=ROOT.__eq__)}


def finished_record(folder: StoreFolder) -> dict[str, Any] | None:
    """Return our record in a finished store, which is empty if another program wrote that."""
    root = folder.read_json(ROOT)
    if not isinstance(root, dict) or "zarr_format" not in root:
        return {} if any(folder.size(name) is not None for name in (".zgroup", ".zarray")) else None
    return checked_record(folder, root.get("attributes", {}).get("shoal", {}))


def checked_record(folder: StoreFolder, record: Any) -> dict[str, Any]:
    if record and (not isinstance(record, dict) or record.get("version") != VERSION):
        raise InputError(f"{folder.url} was written by another version of shoal. Upgrade shoal.")
    return record or {}


def open_store(url: Url, *, storage_options: StorageOptions = None) -> Any:
    """Open a finished store as a lazy `xarray.Dataset`. A field in a group is "group/field".

    Parameters
    ----------
    url
        Where `Transformed.store` wrote it.
    storage_options
        For the file system.
    """
    import xarray

    folder = StoreFolder.at(url, storage_options)
    try:
        record = finished_record(folder)
    except OSError as error:
        raise InputError(f"Cannot open {folder.url:.300}: {reason_of(error)}.") from None
    if record is None and folder.size(RECORD) is not None:
        raise InputError(f"{url} is unfinished. Compute its job again to resume it.")
    if not record:
        other = "" if record is None else " that a transform wrote. Use xarray.open_zarr"
        raise InputError(f"There is no store at {url}{other}.")
    options = None if folder.is_local else dict(storage_options or {}) or None
    variables: dict[str, Any] = {}
    for group in {path.rpartition("/")[0] for path in record["fields"]}:
        found = xarray.open_zarr(
            folder.url, group or None, consolidated=True, storage_options=options, zarr_format=3
        )
        variables |= {f"{group}/{name}".lstrip("/"): x for name, x in found.variables.items()}
    dataset = xarray.Dataset({path: variables[path] for path in record["fields"]})
    # xarray wants one chunking for a dimension, and the largest field's keeps blocks small.
    largest = max(variables.values(), key=lambda variable: variable.nbytes)
    if largest.size:
        dataset = dataset.chunk({ROWS: largest.encoding["chunks"][0]})
    dataset.encoding["source"] = folder.url
    for variable in dataset.variables.values():
        variable.encoding["source"] = folder.url
    return dataset
