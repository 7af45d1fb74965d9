import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

from shoal import InputError
from shoal.pipeline.io.damage import reading
from shoal.pipeline.io.npy import locate_npy, locate_npz
from tests.support import assert_identical, capped

VALUES = np.arange(24, dtype="f4").reshape(4, 3, 2)
ARRAYS = {
    "plain": VALUES,
    "fortran": np.asfortranarray(VALUES),
    "big-endian": VALUES.astype(">i2"),
    "folder/été": np.array(["a", "été"]),
    "records": np.array([(1, 2.5)], [("n", "i1"), ("x", "f8")]),
    "empty": VALUES[:0],
    "single": np.array(7),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def header(shape, descr="<f4"):
    content = io.BytesIO()
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(content, fields)
    return content.getvalue()


def assert_reads(stored, expected):
    assert_identical(stored.read(), expected)
    if expected.ndim > 1:
        rows = [row if isinstance(row, np.ndarray) else row.read() for row in stored.rows()]
        assert_identical(rows, list(expected))
    if stored.seekable and expected.size > 1:
        with reading(stored.path), open(stored.path, "rb") as file:
            assert_identical(stored.read_rows(file, 1, 2), expected[1:2])


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
def test_an_npy_file_reads_as_numpy_wrote_it(version):
    for values in ARRAYS.values():
        with open("a.npy", "wb") as file:
            np.lib.format.write_array(file, values, version)
        assert_reads(locate_npy("a.npy"), values)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_reads_as_numpy_wrote_it(save):
    save("a.npz", **ARRAYS)
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.writestr("__MACOSX/._plain.npy", b"a resource fork")
        archive.writestr("README", b"not an array")
    found = locate_npz("a.npz")
    assert list(found) == list(ARRAYS)
    for name, values in ARRAYS.items():
        assert_reads(found[name], values)


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_nothing_is_unpickled():
    for values in (np.array([RunsCode()]), np.array([(RunsCode(),)], [("inner", "O")])):
        np.save("a.npy", values)
        np.savez("a.npz", first=values)
        for locate, name in [(locate_npy, "a.npy"), (locate_npz, "a.npz")]:
            with pytest.raises(InputError, match="Python objects"):
                locate(name)
    assert not os.path.exists("ran")


@pytest.mark.filterwarnings("ignore")  # NumPy remarks on some damaged headers.
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_random_damage_is_refused_or_harmless(save):
    content, rng, refused = io.BytesIO(), np.random.default_rng(0), 0
    save(content, VALUES)
    for _ in range(int(os.environ.get("SHOAL_FUZZ_ROUNDS", 300))):
        damaged = bytearray(content.getvalue())
        start = rng.integers(len(damaged))
        noise = rng.choice(list(b"\0\1\x7f\xff09-,()'OV"), rng.integers(1, 5)).tolist()
        damaged[start : start + rng.choice([0, len(noise), len(noise), 999])] = noise
        Path("a").write_bytes(damaged)
        try:
            if save is np.save:  # It has no checksum, so its values may change.
                assert locate_npy("a").read().nbytes <= len(damaged)
            else:
                for stored in locate_npz("a").values():
                    assert_identical(stored.read(), VALUES)
        except InputError:
            refused += 1
    assert refused > 100


def test_claims_are_not_believed(tmp_path):
    claims = {
        "long.npy": (header((10**12, 32)) + bytes(64), "too short for its shape"),
        "wide.npy": (header((4,), "|V2000000000"), "too short for its shape"),
        "hollow.npy": (header((10**15, 0, 32)), "too short for its shape"),
        "negative.npy": (header((-4, -1)) + bytes(16), "shape"),
        "header.npy": (b"\x93NUMPY\2\0\xff\xff\xff\xff{", "header claims"),
        "nested.npy": (b"\x93NUMPY\1\0\x28\x23" + b"[" * 9000, "nested.npy"),
        "later.npy": (b"\x93NUMPY\4\0" + header((0,))[8:], "version 4"),
    }
    for name, (content, _) in claims.items():
        Path(name).write_bytes(content)
    for name, size in [("bomb.npz", 2**31), ("short.npz", 2**29)]:
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.npy", header((size // 8,)) + bytes(2**16))
            archive.getinfo("a.npy").file_size = size
    messages = capped(
        tmp_path,
        "from shoal.pipeline.io.npy import locate_npy, locate_npz",
        *(f"locate_npy({name!r}).read()" for name in claims),
        "locate_npz('bomb.npz')",
        "locate_npz('short.npz')['a'].read()",
        megabytes=100,
    )
    causes = [*(cause for _, cause in claims.values()), "would unpack to", "short.npz"]
    for message, cause in zip(messages, causes, strict=True):
        assert cause in message
