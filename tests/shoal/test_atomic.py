import os
import stat

import pytest

from shoal._atomic import atomic_write, remove_partials, replacing
from tests.support import start_script


def modes(folder):
    return sorted(stat.S_IMODE(path.lstat().st_mode) for path in folder.iterdir())


def test_a_private_file_is_never_open_to_others_and_follows_no_link(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    (public := tmp_path / "public").write_text("old")
    (path := folder / "key").symlink_to(public)
    with replacing(path, mode=0o600) as file:
        assert modes(folder)[0] == 0o600
        file.write(b"secret")
    assert modes(folder) == [0o600] and path.read_text() == "secret" and public.read_text() == "old"


@pytest.mark.parametrize("mode", [0o600, 0o666, 0o444])
def test_an_output_keeps_its_mode_throughout(tmp_path, mode):
    (path := tmp_path / "out").touch()
    path.chmod(mode)
    with atomic_write(path) as file:
        assert modes(tmp_path) == [mode, mode]
        file.write(b"new")
    assert modes(tmp_path) == [mode] and path.read_text() == "new"


def test_what_a_killed_writer_left_is_removed_and_nothing_else(tmp_path):
    script = """
import os, pathlib
from shoal._atomic import replacing
with replacing(pathlib.Path("folder/[a].npz")), replacing(pathlib.Path("folder/a.npz")):
    os._exit(0)
"""
    (folder := tmp_path / "folder").mkdir()
    with start_script(tmp_path, script) as writer:
        writer.communicate()
    remove_partials(folder / "[a].npz")
    (left,) = os.listdir(folder)
    assert left.startswith(".a.npz.")
