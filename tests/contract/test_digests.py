"""Digests differ for values that a function could tell apart, and for no others."""

import collections
import dataclasses
import datetime
import decimal
import enum
import functools
import math
import pickle
import random
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import shoal
from shoal.pipeline.digest.digester import Digester
from shoal.pipeline.sinks.zarr.transform.digests import samples_digest
from tests.support import ROOT, run_script

BIG = 2**60
DAYS = ["2020-01-01", "2020-01-02", "2020-01-03"]
#: For each type, values that lie close together.
NUMPY_POOLS = {
    **{kind: [0, 1, 2] for kind in ("i4", "u4", ">i4", "f4", "g", "G", "m8[s]", "m8[ms]")},
    "i8": [0, BIG, BIG + 1],
    "f8": [0.0, -0.0, math.nan],
    "M8[s]": [*DAYS[:2], "NaT"],
    "M8[ns]": [*DAYS[:2], "NaT"],
    "U2": ["", "a", "ab"],
    "S2": [b"", b"a", b"ab"],
    "O": [None, math.nan, pd.NA, 1, 1.0, True, "1", np.int64(1), pd.NaT],
}
PANDAS_POOLS = [
    *((kind, NUMPY_POOLS[kind]) for kind in ("i4", "i8", "f8", "M8[s]", "M8[ns]", "O")),
    *((kind, [BIG, BIG + 1, None]) for kind in ("Int64", "UInt64", "int64[pyarrow]")),
    *((kind, [0.5, 1.0, None]) for kind in ("Float32", "Float64", "double[pyarrow]", "Sparse")),
    *((kind, [True, False, None]) for kind in ("boolean", "bool[pyarrow]")),
    *((kind, ["a", "ab", "", None]) for kind in ("string[python]", "string[pyarrow]")),
    *((f"datetime64[ns, {zone}]", [*DAYS[:2], None]) for zone in ("UTC", "Europe/London")),
    *((f"period[{span}]", ["2020-01-01", "2021-01-01", None]) for span in "DM"),
    *(
        (pd.CategoricalDtype(list(order), ordered), ["a", "b", None])
        for order in ("ab", "ba", "abc")
        for ordered in (False, True)
    ),
    (pd.ArrowDtype(pa.list_(pa.int64())), [[], [1], [1, None], None]),
    (pd.ArrowDtype(pa.struct([("x", pa.int64())])), [{"x": 1}, {"x": None}, None]),
    (pd.ArrowDtype(pa.decimal128(5, 2)), [decimal.Decimal(1), decimal.Decimal(2), None]),
    (pd.IntervalDtype("f8", "right"), [pd.Interval(0, 1), pd.Interval(0, 2), None]),
]
INDEXES = [
    pd.RangeIndex(3),
    pd.Index([0, 1, 2]),
    pd.Index([0, 1, 2], name="n"),
    pd.date_range(DAYS[0], periods=3),
    pd.DatetimeIndex(pd.date_range(DAYS[0], periods=3), freq=None),
    pd.MultiIndex.from_arrays([[0, 1, 2], list("abc")]),
]
ATTRS = [{}, {"unit": "m"}, {"unit": "km"}]


def cells(pool, picks, padding):
    """Return three values, and some before them that a slice will hide."""
    return [pool[n % len(pool)] for n in (*padding, *picks)]


def numpy_value(padding, picks, kind, shape, wrap):
    array = np.array(cells(NUMPY_POOLS[kind], picks, padding), kind)[len(padding) :].reshape(shape)
    if wrap == "masked":
        return np.ma.array(array, mask=[n % 2 for n in picks])
    if wrap == "record":
        fields = np.dtype([("a", "u1"), ("b", kind)], align=True)
        record = np.empty(shape, fields)
        if kind != "O":
            record.reshape(-1).view("u1")[:] = sum(padding)
        record["a"], record["b"] = 1, array
        return record
    return array.tolist() if wrap == "list" and kind[0] not in "gG" else array


def pandas_value(padding, picks, column, index, name, attrs, unique, wrap):
    kind, pool = PANDAS_POOLS[column]
    value = pd.Series(cells(pool, picks, padding), dtype=kind, name=name).iloc[len(padding) :]
    value = value.set_axis(INDEXES[index].copy())
    value = value.to_frame() if wrap == "frame" else value
    value.attrs, value.flags.allows_duplicate_labels = attrs, not unique
    return pd.Index(value, dtype=kind) if wrap == "index" else value


def xarray_value(padding, picks, kind, dim, role, attrs, encoding, wrap):
    def variable(picks):
        values = numpy_value(padding, picks, kind, 3, "array")
        return xr.Variable(dim, values, attrs, encoding)

    dataset = xr.Dataset({"v": variable(picks), "w": (dim, [5, 6, 7])})
    dataset = dataset if role == "variable" else dataset.set_coords("w")
    dataset = dataset.set_xindex("w") if role == "index" else dataset
    return {"dataset": dataset, "array": dataset["v"], "variable": dataset["v"].variable}[wrap]


def one_of(*choices):
    return st.sampled_from(choices)


PICKS = st.tuples(*[st.integers(0, 8)] * 3)
TRAITS = {
    numpy_value: [
        PICKS,
        one_of(*NUMPY_POOLS),
        one_of((3,), (1, 3), (3, 1)),
        one_of("array", "masked", "record", "list"),
    ],
    pandas_value: [
        PICKS,
        st.integers(0, len(PANDAS_POOLS) - 1),
        st.integers(0, len(INDEXES) - 1),
        one_of(None, "a", 0),
        one_of(*ATTRS),
        st.booleans(),
        one_of("series", "frame", "index"),
    ],
    xarray_value: [
        PICKS,
        one_of("i4", "i8", "f8", "U2", "M8[ns]"),
        one_of("x", "y"),
        one_of("variable", "coordinate", "index"),
        one_of(*ATTRS),
        one_of({}, {"dtype": "i2"}),
        one_of("dataset", "array", "variable"),
    ],
}


def seen(value):
    """Return what a function can learn of a value through its public attributes."""
    if isinstance(value, xr.Dataset | xr.DataArray):
        own = value.data_vars if isinstance(value, xr.Dataset) else {value.name: value}
        groups = [{name: seen(x.variable) for name, x in y.items()} for y in (own, value.coords)]
        return type(value), groups, list(value.xindexes)
    if isinstance(value, xr.Variable):
        return value.dims, value.attrs, value.encoding, seen(value.values)
    if isinstance(value, pd.DataFrame):
        return seen(value.columns), seen(value.iloc[:, 0])
    if isinstance(value, pd.Series):
        labels = repr(value.name), value.attrs, repr(value.flags), seen(value.index)
        return labels, value.dtype.name, repr(value.dtype), repr(list(value))
    if isinstance(value, pd.Index):
        return repr(value), repr(value.dtype), repr(list(value))
    if isinstance(value, np.ma.MaskedArray):
        return seen(value.data), value.mask.tolist()
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, repr(value.tolist())
    return repr(value)


def digest(value):
    return Digester().digest(value)


@pytest.mark.parametrize("build", TRAITS)
@settings(max_examples=40)
@given(data=st.data())
def test_digests_agree_just_when_a_function_would_see_no_difference(build, data):
    traits = [data.draw(strategy) for strategy in TRAITS[build]]
    value = build([], *traits)
    expected = digest(value)
    for place, strategy in enumerate(TRAITS[build]):
        other = build([], *traits[:place], data.draw(strategy), *traits[place + 1 :])
        assert (digest(other) == expected) == (seen(other) == seen(value))
    padded = build(data.draw(st.lists(st.integers(0, 8), min_size=1, max_size=9)), *traits)
    repr(padded), getattr(getattr(padded, "index", None), "is_unique", None)  # Fills caches.
    assert digest(padded) == digest(value) == expected


@dataclasses.dataclass
class Point:
    x: object


class Tags(frozenset):
    pass


class Metres(np.ndarray):
    pass


class Colour(enum.Flag):
    RED, BLUE = 1, 2


class Place:
    def __init__(self, role):
        self.role = role

    def __fspath__(self):
        return "1"


def with_attribute(value, unit):
    value.unit = unit
    return value


def distinct_values():
    import cmath

    loop = []
    loop.append(loop)
    ring = Point(None)
    ring.x = {Place(ring), "a", "b"}
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    table, noon = pa.table({"a": [1, 2, 3]}), datetime.datetime(2020, 1, 1, 12)
    counts = xr.DataArray(np.arange(4), dims="x")
    draws = random.Random(0)
    drawn = [
        pandas_value([], draws.sample(range(9), 3), column, column % 6, "a", ATTRS[1], False, "")
        for column in range(len(PANDAS_POOLS))
    ]
    return [
        *drawn,
        *[None, 0, 1, 1.0, True, "1", b"1", bytearray(b"1"), memoryview(b"1"), 10**5000],
        *[np.int64(1), np.int32(1), np.float64(1), np.True_, np.str_("1"), np.array(1)],
        *[Path("1"), PurePosixPath("1"), Place("input"), Place("output"), pd.NA, pd.NaT, math.nan],
        *[[1], (1,), {1}, {1: 1}, loop, ring, [[1], 2], [[1, 2]], collections.OrderedDict({1: 1})],
        *[{"a": 1, "b": 2}, {"b": 2, "a": 1}, frozenset("abcdef"), Tags("abcdef"), range(3)],
        *[len, np.add, np.mean, np.ma.mean, math.sqrt, cmath.sqrt, np.sqrt, ",".join, ";".join],
        *[noon, noon.replace(fold=1), noon.replace(tzinfo=datetime.UTC), pd.Timestamp(noon)],
        *[pd.Timestamp(noon).as_unit("s"), np.datetime64(noon), Colour.RED, ~Colour.RED, Colour(3)],
        *[np.array(x, object) for x in (["a-b", "c"], ["a", "b-c"])],
        *[np.zeros(4), np.zeros(4, ">f8"), np.zeros(4).view(Metres), np.zeros(4, "i4,i4")],
        *[with_attribute(np.zeros(4).view(Metres), unit) for unit in ("m", "km")],
        *[np.zeros(4, np.dtype("f8", metadata={"unit": "m"})), np.zeros(4, "V8"), np.ma.masked],
        *[np.ma.array([1, 2], mask=[0, 1], **x) for x in ({}, {"fill_value": 0}, {"hard_mask": 1})],
        *[frame, frame[::-1], frame[["b", "a"]], frame.rename_axis(columns="c"), frame.iloc[:0]],
        *[pd.Series([0, 1], dtype=pd.SparseDtype("i8", fill)) for fill in (0, 1)],
        *[table, table.slice(1), table.slice(0, 2), table.replace_schema_metadata({"a": "b"})],
        *[table["a"], pa.array([1, 2, 3]), table.to_batches()[0], pa.nulls(3), pa.nulls(2)],
        *[pa.array(list(x)).dictionary_encode() for x in ("ab", "ba")],
        *[pa.array([[("k", n)]], pa.map_(pa.string(), pa.int8())) for n in (1, 2)],
        *[scipy.sparse.csr_array(np.eye(2) * n) for n in (1, 2)],
        *[getattr(scipy.sparse, x)(np.eye(2)) for x in ("csr_matrix", "csc_array", "lil_array")],
        *[counts, counts.rename("n"), counts.chunk(2), counts.chunk(1), (counts + 1).chunk(2)],
        *[counts.assign_coords(x=index) for index in (range(4), pd.CategoricalIndex(range(4)))],
        *[
            Point(1),
            Point(2),
            Point(Point(1)),
            functools.partial(pow, 2),
            functools.partial(pow, 3),
        ],
        *[lambda x: x + 1, lambda x: x + 2, lambda x, y=1: x, lambda x, y=2: x],
        {lambda x: x - 1, lambda x: x - 1, "a"},
        *[np.random.default_rng(0), np.random.default_rng(1)],
    ]


@pytest.mark.slow
def test_different_values_have_different_digests_that_hold_in_another_process(tmp_path):
    values = distinct_values()
    digests = [digest(value).hex() for value in values]
    assert [x for x, y in zip(values, digests, strict=True) if digests.count(y) > 1] == []
    source = """
        from tests.contract.test_digests import digest, distinct_values
        print(*(digest(value).hex() for value in distinct_values()))
    """
    output, _ = run_script(tmp_path, source, PYTHONHASHSEED="7", PYTHONPATH=str(ROOT))
    assert [x for x, a, b in zip(values, digests, output.split(), strict=True) if a != b] == []


def test_tables_and_arrays_keep_their_digests_through_a_pickle():
    for value in distinct_values():
        if isinstance(value, pd.Series | pd.DataFrame | xr.DataArray | pa.Table | pa.Array):
            assert digest(pickle.loads(pickle.dumps(value, 5))) == digest(value), value


def test_equal_values_have_equal_digests_however_they_were_made():
    by_column = pd.DataFrame({"a": [1.0]})
    by_column["b"] = [2.0]
    inspected = scipy.sparse.csr_array(np.eye(2))
    assert inspected.has_canonical_format
    day = datetime.date(2020, 1, 1)
    for one, other in [
        (by_column, pd.DataFrame([[1.0, 2.0]], columns=["a", "b"])),
        (inspected, scipy.sparse.csr_array(np.eye(2))),
        (np.ones((4, 3))[::2], np.ones((2, 3))),
        ([day, day], [day, day.replace()]),
        (pa.chunked_array([["a"], [], [None, "b"]]), pa.chunked_array([["a", None, "b"]])),
        (pd.array([1, 7]).reshape(2) + pd.array([0, None]), pd.array([1, None])),
    ]:
        assert digest(one) == digest(other)


def test_tensors_are_known_by_their_own_bits():
    torch = pytest.importorskip("torch")
    ones = torch.ones(2, 2)
    tensors = [
        *[torch.tensor([x]) for x in (BIG, BIG + 1, 1 + 1j, 1 + 2j, True)],
        *[
            ones,
            ones.bfloat16(),
            ones.to_sparse(),
            ones.clone().requires_grad_(),
            ones[0],
            ones[:0],
        ],
        *[torch.nn.Parameter(ones), torch.tensor(1.0)],
    ]
    assert len(set(map(digest, tensors))) == len(tensors)
    assert digest(torch.ones(1).expand(2, 2)) == digest(torch.ones(3, 2).T[:, 1:]) == digest(ones)


def test_values_that_stay_in_files_are_known_by_their_content(tmp_path):
    import h5py
    import zarr

    digests = []
    for number in (1, 2, 1):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            dataset = file.create_dataset("v", data=[number])
            xr.Dataset({"v": ("x", [number])}).to_netcdf(tmp_path / "a.nc", engine="scipy")
            with xr.open_dataset(tmp_path / "a.nc") as lazy:
                values = [dataset, lazy, lazy.chunk(), zarr.array(np.array([number]))]
                digests.append(list(map(digest, values)))
    assert digests[0] == digests[2] and not set(digests[0]) & set(digests[1])


def test_a_stores_samples_differ_by_mask_by_nested_file_and_by_more_than_a_crc(tmp_path):
    from google_crc32c import value as crc32c

    def ending_in_its_crc(fill):
        content = bytes([fill]) * 20_000
        return np.frombuffer(content + crc32c(content).to_bytes(4, "little"), "u1")

    zeros, path = np.zeros(5000), tmp_path / "a"
    samples = [
        *map(ending_in_its_crc, (1, 2)),
        *[zeros, np.ma.array(zeros, mask=True, fill_value=0), (1, 2), [1, 2], Point([[[path]]])],
    ]
    assert crc32c(samples[0].tobytes()) == crc32c(samples[1].tobytes())
    digests = [samples_digest([sample]) for sample in samples]
    path.write_text("new")
    assert len({*digests, samples_digest(samples[-1:])}) == len(samples) + 1


@pytest.mark.parametrize(
    ("keys", "draw"),
    [
        ([3, np.int64(3)], 341859511),
        (["a", np.str_("a")], 170593649),
        ([0.5, np.float64(0.5)], 418460148),
        ([b"a", bytearray(b"a")], 981871391),
        ([("a", 3), ("a", np.int64(3))], 813738215),
        ([Path("a/b"), PurePosixPath("a/b")], 693641219),
        ([datetime.date(2020, 1, 1)], 506214514),
        ([np.arange(3)], 761108072),
    ],
)
def test_a_keys_random_stream_is_what_the_first_release_gave(keys, draw):
    job = shoal.map(lambda x, rng: int(rng.integers(10**9)), keys, seed=1, key=lambda x: x)
    assert job.compute(scheduler="sync") == [draw] * len(keys)
