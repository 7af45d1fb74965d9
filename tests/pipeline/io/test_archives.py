import gzip
import io
import os
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import shoal
from shoal import InputError
from shoal.data import Tokens
from shoal.pipeline.io import archives
from tests.s3 import s3, s3_server  # noqa: F401

MEMBERS = {
    "a.txt": b"1\n2\n",
    "in/b.txt": b"3\n",
    "in/c.txt.gz": gzip.compress(b"4\n", mtime=0),
    "in/._b.txt": b"a resource fork",
    "tokens.bin": np.arange(9, dtype="<u2").tobytes(),
}
NAMES = ["all.zip", "all.tar", "all.tar.gz", "all.tgz"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pack(name, members=MEMBERS, prefix=""):
    """Write an archive, and return a function from a pattern to its URL there."""
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            for member, content in members.items():
                archive.writestr(prefix + member, content)
        return lambda pattern: f"zip://{pattern}::{name}"
    with tarfile.open(name, "w:gz" if name.endswith("gz") else "w") as archive:
        for member, content in members.items():
            info = tarfile.TarInfo(prefix + member)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return lambda pattern: f"tar://{pattern}::{name}"


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("prefix", ["", "./"])
@pytest.mark.parametrize("name", NAMES)
def test_members_are_read_as_files_are(name, prefix, large, monkeypatch):
    monkeypatch.setattr(archives, "_LARGE_BYTES", 0 if large else 100)
    url = pack(name, prefix=prefix)
    files = shoal.files(url("**/*.txt*"))
    assert list(files) == [url(prefix + x) for x in ("a.txt", "in/b.txt", "in/c.txt.gz")]
    assert files.sizes[:2] == [4, 2]
    assert list(files.records(interleave=2)) == ["1", "3", "2", "4"]
    assert list(shoal.files(url("i**"), folders=True)) == [url(f"{prefix}in")]
    assert Tokens(url("tokens.bin"))[2:4].tolist() == [2, 3]
    with pytest.raises(InputError, match="no such file"):
        shoal.files(url("b.txt"))


def test_links_are_followed_only_inside_the_archive():
    Path("outside").write_text("secret")
    links = {"in/up": "../a", "loop": "loop", "out": os.path.abspath("outside")}
    url = pack("all.tar", {"a": b"1\n", **links})
    assert list(shoal.files(url("**"))) == [url("a"), url("in/up")]
    assert list(shoal.files(url("**")).records()) == ["1", "1"]


@pytest.mark.parametrize("name", NAMES[:2])
def test_an_index_is_read_once_until_the_archive_changes(name, monkeypatch):
    opened, real = [], archives.archive_system
    monkeypatch.setattr(archives, "archive_system", lambda *x: opened.append(x) or real(*x))
    for count in (30, 60):
        url = pack(name, {f"{n:02}": b"%d" % n for n in range(count)})
        assert list(shoal.files(url("*")).records()) == list(map(str, range(count)))
    assert len(opened) == 2


@pytest.mark.parametrize("name", NAMES[:3])
def test_an_archive_that_cannot_be_read_is_named(name):
    url = pack(name)
    with pytest.raises(InputError, match=f"{name}: it is a {url('')[:3]} archive. Name the files"):
        list(shoal.files(name).records())
    for content in (b"some text", Path(name).read_bytes()[:100]):
        Path(name).write_bytes(content)
        with pytest.raises(InputError, match=f"Cannot read {name} as a"):
            shoal.files(url("*"))
    os.remove(name)
    with pytest.raises(InputError, match=f"{name}: no such file"):
        shoal.files(url("*"))


@pytest.mark.parametrize("name", NAMES[:3])
def test_random_damage_is_refused_or_harmless(name):
    pack(name, {"a": b"1\n" * 50, "in/b": b"3\n"})
    whole, rng, refused = Path(name).read_bytes(), np.random.default_rng(0), 0
    for number in range(int(os.environ.get("SHOAL_FUZZ_ROUNDS", 100))):
        content = bytearray(whole)
        content[rng.integers(min(len(whole), 1600))] = rng.integers(256)
        Path(damaged := f"{number}{name}").write_bytes(content)
        try:
            lines = list(shoal.files(f"{name[4:7]}://**::{damaged}").records())
            assert name != "all.zip" or set(lines) <= {"1", "3"}  # Only a zip's CRC is checked.
        except InputError:
            refused += 1
    assert refused > 10


def test_an_archive_in_a_bucket(s3):  # noqa: F811
    pack("all.zip")
    s3.put({"all.zip": Path("all.zip").read_bytes()})
    files = shoal.files(f"zip://*.txt::{s3.url}/all.zip", storage_options={"s3": s3.options})
    assert list(files.records()) == ["1", "2"]
