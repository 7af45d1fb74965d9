"""Opening the store of a transform."""

from typing import Any

from shoal._errors import InputError, reason_of
from shoal.pipeline.io.urls import StorageOptions, Url
from shoal.pipeline.sinks.folder import StoreFolder
from shoal.pipeline.sinks.zarr.lock import RECORD
from shoal.pipeline.sinks.zarr.metadata import finished_record
from shoal.pipeline.sinks.zarr.transform.schema import ROWS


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
    options = folder.remote_options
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
