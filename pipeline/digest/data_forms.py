"""The content of arrays and tables, without the caches, padding and layout that their pickles hold.

A value's library has been imported by the time that the value is met.
"""

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from shoal._imported import is_a

_LIBRARIES = ("numpy", "pandas", "pyarrow", "scipy", "xarray", "torch")
_SPARSE_FORMATS = ("csr", "csc", "bsr", "coo")


class Form(NamedTuple):
    """What stands for a value in a digest."""

    #: Types, shapes, the names of fields and the like, among which no library is sought.
    labels: Any
    content: Any = None
    #: Bytes, which are hashed where they lie.
    buffer: Any = None
    #: The modules whose code gives the value its behaviour. Data has none.
    modules: Iterable[str] = ()


def libraries_of(value: Any) -> frozenset[str]:
    """Name the packages that define a value's class and its bases."""
    kind: Any = type(value)
    return _libraries_of(kind)


@functools.lru_cache(1024)
def _libraries_of(kind: type) -> frozenset[str]:
    return frozenset(str(base.__module__).partition(".")[0] for base in kind.__mro__)


def data_form(value: Any) -> Form | None:
    if libraries_of(value).isdisjoint(_LIBRARIES):
        return None
    if is_a(value, "numpy", "ndarray", "generic", "dtype"):
        return _numpy_form(value)
    if is_a(value, "pandas", "DataFrame", "Series", "Index"):
        return _pandas_form(value)
    if is_a(value, "pandas.api.extensions", "ExtensionArray"):
        return _extension_form(value)
    if is_a(value, "pyarrow", "Table", "RecordBatch"):
        return Form((type(value), value.schema.serialize().to_pybytes(), len(value)), value.columns)
    if is_a(value, "pyarrow", "Array", "ChunkedArray"):
        return _arrow_form(value)
    if is_a(value, "scipy.sparse", "sparray", "spmatrix") and value.format in _SPARSE_FORMATS:
        return _sparse_form(value)
    if is_a(value, "xarray", "Variable", "DataArray", "Dataset", "DataTree"):
        return _xarray_form(value)
    if is_a(value, "torch", "Tensor"):
        return _tensor_form(value)
    return None


def _numpy_form(value: Any) -> Form:
    import numpy as np

    kind = type(value)
    if isinstance(value, np.dtype):
        return Form(("dtype", _dtype_labels(value)))
    if kind is np.ndarray or kind is np.memmap:
        return _array_form("array", value)
    if isinstance(value, np.generic) and kind.__module__ == "numpy":
        return _array_form(kind.__name__, np.asarray(value))
    attributes = getattr(value, "__dict__", {})
    if isinstance(value, np.ma.MaskedArray) and value is not np.ma.masked:
        with np.errstate(all="ignore"):  # A default fill value is cast only when it is used.
            fill = np.asarray(value.view().fill_value).astype(value.dtype)
        return Form((kind, value.hardmask, fill), (value.data, np.ma.getmaskarray(value)))
    return Form((kind, sorted(attributes.items())), np.asarray(value))


def _array_form(name: str, array: Any) -> Form:
    import numpy as np

    dtype = array.dtype
    layout = array.shape, array.flags.f_contiguous and not array.flags.c_contiguous
    labels = ascii((name, _dtype_labels(dtype), layout)), dict(dtype.metadata or {}) or None
    if dtype.names is not None:  # Field by field, since the bytes between them are arbitrary.
        return Form(labels, [array[field] for field in dtype.names])
    if dtype.hasobject:
        return Form(labels, array.ravel().tolist())
    content = np.ascontiguousarray(array).reshape(-1)
    if dtype.char in "gG" and np.finfo(dtype).nmant == 63:  # 10 bytes, and then padding.
        native = content.astype(dtype.newbyteorder("=")).view("u1")
        content = native.reshape(-1, np.finfo(dtype).dtype.itemsize)[:, :10].ravel()
    return Form(labels, buffer=content.view("u1") if dtype.itemsize else b"")


def _dtype_labels(dtype: Any) -> str:
    is_simple = dtype.kind in "biufcmMSU" and dtype.isbuiltin != 2
    return str(dtype.str if is_simple else dtype)


def _pandas_form(value: Any) -> Form:
    import pandas as pd

    kind = type(value)
    if isinstance(value, pd.MultiIndex):
        return Form((kind, list(value.names), list(value.codes)), list(value.levels))
    if isinstance(value, pd.RangeIndex):
        return Form((kind, value.name, value.start, value.stop, value.step))
    if isinstance(value, pd.Index):
        return Form((kind, value.name, getattr(value, "freq", None)), _values_of(value))
    extras = [getattr(value, name, None) for name in sorted(value._metadata)]
    labels = kind, value.flags.allows_duplicate_labels, extras
    if isinstance(value, pd.Series):
        return Form((labels, value.name), (value.attrs, value.index, _values_of(value)))
    columns = [_values_of(column) for _, column in value.items()]
    return Form((labels, value.columns), (value.attrs, value.index, columns))


def _values_of(column: Any) -> Any:
    return column.to_numpy() if is_a(column.dtype, "numpy", "dtype") else column.array


def _extension_form(array: Any) -> Form | None:
    import pandas as pd

    arrays, dtype = pd.arrays, array.dtype
    labels = type(array), str(dtype), repr(getattr(dtype, "na_value", None))
    if isinstance(array, pd.Categorical):
        return Form((labels, array.ordered, array.codes), array.categories)
    if isinstance(array, arrays.IntegerArray | arrays.FloatingArray | arrays.BooleanArray):
        missing = array.isna()
        return Form((labels, missing), array[~missing].to_numpy(dtype.numpy_dtype))
    if isinstance(array, arrays.DatetimeArray | arrays.TimedeltaArray | arrays.PeriodArray):
        return Form((labels, getattr(array, "tz", None)), array.asi8)
    if isinstance(array, arrays.IntervalArray):
        return Form(labels, (_values_of(array.left), _values_of(array.right)))
    if isinstance(array, arrays.SparseArray):
        return Form((labels, array.kind, len(array), array.sp_index.indices), array.sp_values)
    if isinstance(array, arrays.ArrowExtensionArray):
        return Form(labels, array.__arrow_array__())
    if isinstance(array, arrays.NumpyExtensionArray):
        return Form(labels, array.to_numpy())
    return None


def _arrow_form(array: Any) -> Form:
    """Describe an array by its values, whichever chunks and slices of buffers hold them."""
    import pyarrow as pa

    described = pa.schema([("", array.type)]).serialize().to_pybytes()
    labels = isinstance(array, pa.ChunkedArray), described, len(array)
    if array.type in (pa.string(), pa.binary()):  # Joined chunks may outgrow 32-bit offsets.
        array = array.cast(pa.large_string() if array.type == pa.string() else pa.large_binary())
    try:
        whole = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        if isinstance(whole, pa.ExtensionArray):
            return Form(labels, whole.storage)
        if isinstance(whole, pa.DictionaryArray):
            return Form((labels, whole.indices), whole.dictionary)
        if not whole.null_count:
            return Form(labels, _arrow_values(whole))
        missing = whole.is_null().to_numpy(zero_copy_only=False)
        return Form((labels, missing), _arrow_values(whole.drop_null()))
    except pa.ArrowNotImplementedError:
        return Form(labels, array.to_pylist())


def _arrow_values(array: Any) -> Any:
    import numpy as np
    import pyarrow as pa

    kind, start, stop = array.type, array.offset, array.offset + len(array)
    if start == stop:
        return None
    if kind == pa.bool_():
        return array.to_numpy(zero_copy_only=False)
    if kind in (pa.large_string(), pa.large_binary()):
        _, offsets, content = array.buffers()
        bounds = np.frombuffer(offsets, "i8", stop + 1)[start:]
        text = memoryview(content or b"")[bounds[0] : bounds[-1]]
        return Form(np.diff(bounds), buffer=text)
    if pa.types.is_primitive(kind) or isinstance(array, pa.FixedSizeBinaryArray):
        width = kind.bit_width // 8
        return Form(None, buffer=memoryview(array.buffers()[1])[start * width : stop * width])
    if isinstance(array, pa.StructArray):
        return array.flatten()
    if isinstance(array, pa.FixedSizeListArray):
        return array.flatten()
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return array.value_lengths(), array.flatten()
    return array.to_pylist()


def _sparse_form(matrix: Any) -> Form:
    if matrix.format == "coo":
        where, values = matrix.coords, matrix.data
    else:
        stored = matrix.indptr[-1]
        where, values = (matrix.indptr, matrix.indices[:stored]), matrix.data[:stored]
    shape = tuple(map(int, matrix.shape))
    return Form((type(matrix), shape), (values, [index.astype("int64") for index in where]))


def _xarray_form(value: Any) -> Form:
    import numpy as np
    import xarray as xr

    kind = type(value)
    if isinstance(value, xr.DataTree):
        return Form((kind, value.name), value.to_dict())
    if isinstance(value, xr.Variable):
        # Through a selection, or the values of a file would stay in the caller's variable.
        data = np.asarray(value.data) if value.chunks else value[...].data
        return Form((kind, value.dims, value.chunks, value.encoding), (value.attrs, data))
    indexes = [
        (name, type(x), getattr(x, "index", x))
        for name in value.coords
        if (x := value.xindexes.get(name)) is not None
    ]
    if isinstance(value, xr.DataArray):
        variables = value.coords.variables
        return Form(
            (kind, value.name, [*variables], indexes), [value.variable, *variables.values()]
        )
    labels = kind, [*value.data_vars], [*value.coords], indexes, value.encoding
    return Form(labels, (value.attrs, [value.variables[name] for name in labels[1] + labels[2]]))


def _tensor_form(tensor: Any) -> Form:
    import torch

    device, shape = tensor.device.type, tuple(tensor.shape)
    traits = str(tensor.dtype), str(tensor.layout), device, shape, tensor.requires_grad
    labels = type(tensor), traits, sorted(vars(tensor).items()), tensor.is_leaf and tensor.grad
    if device == "meta" or not math.prod(shape):
        return Form(labels)
    values = tensor.detach().cpu()
    if values.is_quantized:
        return Form(labels, (values.int_repr(), values.dequantize()))
    if values.layout != torch.strided:
        entries = values.to_sparse_coo().coalesce()
        return Form(labels, (entries.indices(), entries.values()))
    flat = values.resolve_conj().resolve_neg().reshape(-1)
    if flat.stride() != (1,):
        flat = flat.clone(memory_format=torch.contiguous_format)
    return Form(labels, buffer=flat.view(torch.uint8).numpy())
