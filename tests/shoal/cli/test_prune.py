import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

import shoal
from shoal.pipeline.checkpoint.index import Checkpoint
from tests.promises import saved_work
from tests.promises.checkpoints import skip_unless_it_can_resume, unpack_to_read


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def filled(size, byte):
    return bytes([byte]) * size


def resumed(byte, folder="run", name=None, **options):
    """Run a stage with one large result and one small one, and say how many were saved."""
    job = shoal.map(filled, [1 << 20, 1], shared={"byte": byte}, name=name)
    run = job.submit(checkpoint=folder, scheduler="sync", stale="redo", **options)
    assert run.result() == [filled(1 << 20, byte), filled(1, byte)]
    return run.progress.resumed


def segments():
    return set(Path().rglob("*.segment"))


@pytest.mark.parametrize("store", [None, "store"])
def test_removes_old_versions_with_their_files_and_nothing_else(cli, store):
    resumed(1, store=store)
    old = segments()
    resumed(2, store=store), resumed(1, name="other", store=store), resumed(1, "next", store=store)
    everything = segments()
    (notes := next(iter(old)).with_name("notes.txt")).write_text("the user's own")

    told = json.loads(cli("prune", "run", "--dry-run", "--json").stdout)
    assert told["removed"] is False and segments() == everything
    ((stage, results, nbytes),) = (row.values() for row in told["versions"])
    assert (stage, results, nbytes >> 20) == ("filled", 2, 1)

    assert cli("prune", "run").stdout.startswith("Removed an old version of 'filled', with 2 ")
    assert segments() == everything - old and notes.exists()
    assert cli("prune", "run").stdout == "There are no old versions.\n"
    assert [resumed(2), resumed(1, name="other"), resumed(1, "next"), resumed(1)] == [2, 2, 2, 0]


def test_a_copy_leaves_the_originals_files_in_their_store(cli):
    resumed(1, store="store")
    shutil.copytree("run", "copy")
    resumed(2, "copy", store="store")
    assert "Removed" in cli("prune", "copy").stdout
    assert [resumed(1), resumed(2, "copy")] == [2, 2]


def test_a_store_that_has_gone_is_no_obstacle(cli):
    resumed(1, store="store"), resumed(2, store="store")
    shutil.rmtree("store")
    assert "Removed" in cli("prune", "run").stdout
    assert resumed(2) < 2


def test_a_folder_that_is_in_use_or_missing_is_refused(cli):
    resumed(1), resumed(2)
    with closing(Checkpoint("run", drive=True)):
        refusal = cli("prune", "run")
        assert refusal.exit_code == 2 and "Another run" in refusal.stderr
        assert "Would remove" in cli("prune", "run", "--dry-run").stdout
    refusal = cli("prune", "missing")
    assert refusal.exit_code == 2 and "no checkpoint" in refusal.stderr
    assert not Path("missing").exists()


def test_what_format_1_saved_stays_until_it_is_old(cli, tmp_path):
    skip_unless_it_can_resume(unpack_to_read("saved work", tmp_path))
    before = Path("frames/checkpoint.sqlite").read_bytes()
    assert cli("prune", "frames").stdout == "There are no old versions.\n"
    assert Path("frames/checkpoint.sqlite").read_bytes() == before
    saved_work.frames(offset=1).compute(checkpoint="frames", scheduler="sync", stale="redo")
    assert "with 4 results" in cli("prune", "frames").stdout
    assert [x.value for x in shoal.read_checkpoint("frames")] == [1, 1001, 2001, 3001]
    assert saved_work.frames().plan(checkpoint="frames").saved == 0
