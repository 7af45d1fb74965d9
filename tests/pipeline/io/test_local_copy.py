import errno
import logging
import os
import pickle
import warnings
from pathlib import Path

import pytest

from shoal import InputError
from shoal.data import ScratchCopy
from shoal.pipeline.io import local_copy
from tests.nodes import node
from tests.s3 import s3, s3_server  # noqa: F401
from tests.support import run_script, start_script

CONTENT = bytes(range(256)) * 4000


@pytest.fixture(autouse=True)
def slow_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOCALSCRATCH", str(tmp_path / "fast"))
    Path("data.bin").write_bytes(CONTENT)


def copies():
    return [path for path in Path("fast").rglob("*.*") if path.suffix not in (".lock", ".lease")]


def test_a_copy_is_made_once_and_reported(caplog):
    with caplog.at_level(logging.INFO, "shoal"):
        (first := ScratchCopy("data.bin")).wait()
    assert first.ready and Path(first).read_bytes() == CONTENT and first.path.endswith("data.bin")
    assert first.bytes_copied == len(CONTENT) and first.rate > 0 and "1024000 bytes" in caplog.text
    again = pickle.loads(pickle.dumps(first))
    assert again.path == first.path and again.wait() and again.bytes_copied == 0


def test_namesakes_and_edited_files_get_their_own_copies():
    os.mkdir("other")
    Path("other/data.bin").write_bytes(b"one")
    paths = [ScratchCopy(name).wait() for name in ("data.bin", "other/data.bin")]
    Path("other/data.bin").write_bytes(b"two")
    os.utime("other/data.bin", (1, 1))
    paths.append(ScratchCopy("other/data.bin").wait())
    assert [Path(path).read_bytes() for path in paths] == [CONTENT, b"one", b"two"]


def test_the_original_is_used_with_no_folder_or_from_inside_it(tmp_path, monkeypatch):
    monkeypatch.delenv("LOCALSCRATCH")
    os.symlink(tmp_path, "link")
    for folder in (None, "link"):
        assert ScratchCopy("data.bin", folder).wait() == str(tmp_path / "data.bin")
    assert ScratchCopy("data.bin", "data").wait().startswith(str(tmp_path / "data/"))
    with pytest.raises(InputError, match="no such file"):
        ScratchCopy("absent")


@pytest.mark.parametrize("fault", ["full", "edited", "no folder"])
def test_a_failed_copy_warns_once_and_leaves_nothing(tmp_path, monkeypatch, fault):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "It failed")

    def open_and_edit(path, storage_options):
        os.utime(path, (1, 1))
        return open(path, "rb")

    if fault == "edited":
        monkeypatch.setattr(local_copy, "open_url", open_and_edit)
    else:
        monkeypatch.setattr("os.fsync", fail)
    folder = "data.bin.not/fast" if fault == "no folder" else None
    Path("data.bin.not").touch()
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(1 if fault == "edited" else 2):
            assert ScratchCopy("data.bin", folder).wait() == str(tmp_path / "data.bin")
    assert sum("read in place" in str(x.message) for x in caught) == 1 and not copies()


EIGHT = """
import os
from shoal.data import ScratchCopy
import fsspec.core

gate, opener = os.pipe()
for _ in range(8):
    if not os.fork():
        os.read(gate, 1)
        copy = ScratchCopy("data.bin")
        size = os.path.getsize(copy.wait())
        os.write(1, f"{copy.ready},{size},{copy.bytes_copied}\\n".encode())
        os._exit(0)
os.write(opener, b"." * 8)
for _ in range(8):
    os.wait()
"""


@pytest.mark.parametrize("locks", [None, "ENOSYS", "local"])
def test_eight_processes_make_one_copy(tmp_path, locks):
    lines = run_script(tmp_path, EIGHT, **(node(locks) if locks else {}))[0].split()
    assert sorted(lines) == ["True,1024000,0"] * 7 + ["True,1024000,1024000"]
    assert len(copies()) == 1


STUCK = """
import io, sys
from shoal.pipeline.io import local_copy

class Stuck(io.BytesIO):
    def read(self, size):
        if self.tell():
            print("midway", flush=True)
            sys.stdin.read()
        return super().read(size)

local_copy.open_url = lambda *arguments: Stuck(bytes(100_000))
local_copy.ScratchCopy("data.bin").wait()
"""


def test_a_killed_copier_is_replaced_and_its_half_is_never_read(tmp_path):
    with start_script(tmp_path, STUCK, stdin=-1) as copier:
        assert copier.stdout.readline() == "midway\n"
        copy = ScratchCopy("data.bin")
        assert copy.wait(0.05) == str(tmp_path / "data.bin") and not copy.ready
        assert [path.stat().st_size for path in copies()] == [100_000]
        copier.kill()
    assert Path(copy.wait()).read_bytes() == CONTENT and copy.ready and len(copies()) == 1


def test_a_copy_of_an_object_follows_its_changes(s3):  # noqa: F811
    for content in (b"one", b"two"):
        s3.put({"data.bin": content})
        copy = ScratchCopy(f"{s3.url}/data.bin", storage_options=s3.options)
        with copy.open() as file:
            assert file.read() == content
        assert Path(copy.wait()).read_bytes() == content
