"""Where a checkpoint may be, and who may have written it."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest

import shoal
from shoal.tasks.factors import ALS

JOB = shoal.map(bytes, [1, 2**20])
STRANGER = 54321
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


def resumed(folder):
    run = JOB.submit(checkpoint=folder, scheduler="sync")
    run.result()
    return run.progress.resumed


def fit(folder):
    return ALS(1, iterations=1).fit(np.eye(2), checkpoint=folder, scheduler="sync")


def plan(folder):
    return JOB.plan(checkpoint=folder)


@pytest.mark.parametrize("url", ["memory://bucket/run", Path("memory://bucket/run")])
@pytest.mark.parametrize("use", [resumed, plan, shoal.read_checkpoint, fit])
def test_a_url_is_refused(tmp_path, monkeypatch, use, url):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(shoal.InputError, match="is a URL"):
        use(url)
    assert not os.listdir()


def test_commands_refuse_a_url(cli):
    for words in (["map", "builtins:str", "a", "--checkpoint"], ["status"]):
        ended = cli(*words, "memory://bucket/run")
        assert ended.exit_code == 2 and "is a URL" in ended.stderr


def test_a_file_url_and_the_home_folder_are_honoured(tmp_path, monkeypatch, cli):
    monkeypatch.setenv("HOME", str(tmp_path))
    url = (tmp_path / "a run").as_uri()
    assert [resumed(url), resumed("~/a run"), plan(url).saved] == [0, 2, 2]
    assert cli("status", url).exit_code == cli("status", "~/a run").exit_code == 0


@pytest.mark.parametrize("use", [resumed, fit])
def test_nothing_in_a_new_checkpoint_is_for_everyone_to_write(tmp_path, use):
    umask = os.umask(0)
    try:
        use(tmp_path / "runs" / "new")
    finally:
        os.umask(umask)
    assert [path for path in tmp_path.rglob("*") if path.stat().st_mode & stat.S_IWOTH] == []


@pytest.mark.parametrize("pattern", ["run", "run/*.sqlite", "run/values", "run/values/*.segment"])
def test_what_everyone_can_write_is_not_unpickled(tmp_path, pattern):
    resumed(tmp_path / "run")
    (path,) = tmp_path.glob(pattern)
    path.chmod(path.stat().st_mode | stat.S_IWOTH)
    for use in (resumed, plan, shoal.read_checkpoint):
        with pytest.raises(shoal.CheckpointError, match="everyone can write"):
            use(tmp_path / "run")


def test_a_private_folder_in_a_public_one_is_used(tmp_path):
    tmp_path.chmod(0o1777)
    assert [resumed(tmp_path / "run"), resumed(tmp_path / "run")] == [0, 2]


@as_root
@pytest.mark.parametrize(("parent", "is_trusted"), [(0o1777, False), (0o2770, True)])
@pytest.mark.parametrize("inside", ["", "inner"])
def test_another_users_checkpoint_is_used_only_in_a_groups_folder(
    tmp_path, parent, is_trusted, inside
):
    folder = tmp_path / "run" / inside
    resumed(folder)
    for path in tmp_path.rglob("*"):
        os.chown(path, STRANGER, -1)
    tmp_path.chmod(parent)
    if is_trusted:
        assert resumed(folder) == 2
    else:
        with pytest.raises(shoal.CheckpointError, match="another user put"):
            resumed(folder)
