"""A checkpoint that a release wrote is read whole, and resumed with nothing done twice."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import dask
import pytest

import shoal
from shoal.cluster import scheduler_file
from tests import stand_ins
from tests.promises.checkpoints import (
    CASES,
    FOLDER,
    SCRIPT,
    archive_of,
    skip_unless_it_can_resume,
    unpack,
    unpack_to_read,
)
from tests.support import run_script

STORED = FOLDER.parent / "runs"
RELEASED = [case for case in CASES if archive_of(case.name).exists()]


def test_every_stored_checkpoint_is_tested():
    others = ["script", "saved work", "saved calls", "saved jobs", "saved pairs", "transcribe"]
    assert set(FOLDER.iterdir()) == set(map(archive_of, [*others, *(x.name for x in RELEASED)]))


@pytest.mark.filterwarnings("error:Result .* cannot be read")
@pytest.mark.parametrize("case", RELEASED, ids=lambda case: case.name)
def test_a_workloads_checkpoint(case, tmp_path):
    facts = unpack_to_read(case.name, tmp_path)
    assert len(list(shoal.read_checkpoint(tmp_path))) == facts["results"]
    skip_unless_it_can_resume(facts)
    inputs = case.inputs()
    run = case.build(**inputs).submit(scheduler="sync", checkpoint=tmp_path)
    case.check(run.result(), **inputs)
    stages = [x.stage for x in shoal.read_checkpoint(tmp_path)]
    # What these work out between stages may differ in its last bits on another processor.
    if case.name.startswith(("factors.ALS.fit", "factors.recompute", "linkage.link")):
        assert run.progress.resumed >= min(stages.count(stages[0]), facts["results"])
    else:
        assert run.progress.resumed == run.progress.done - case.unsaved == facts["results"]


def test_a_scripts_checkpoint(tmp_path):
    facts = unpack_to_read("script", tmp_path / "run")
    saved = [
        (x.index, x.item, len(x.value.content)) for x in shoal.read_checkpoint(tmp_path / "run/map")
    ]
    assert saved == [(0, 3, 3), (1, 3, 3), (2, 2**21, 2**21)]
    skip_unless_it_can_resume(facts)
    output, _ = run_script(tmp_path, SCRIPT)
    assert output.splitlines()[0] == facts["printed"]
    assert output.splitlines()[1].split()[0] == "3"
    assert output.splitlines()[1].split()[1] != "0"


def test_a_later_format_is_refused_and_left_alone(tmp_path):
    unpack("script", tmp_path)
    with closing(sqlite3.connect(path := tmp_path / "map" / "checkpoint.sqlite")) as database:
        database.execute("PRAGMA user_version = 1000")
    before = path.read_bytes()
    with pytest.raises(shoal.CheckpointError, match="Upgrade shoal"):
        shoal.map(abs, [1]).compute(checkpoint=path.parent, stale="redo")
    assert path.read_bytes() == before


def test_the_record_of_a_run(cli, tmp_path):
    unpack("script", tmp_path)
    shutil.copy(STORED / "status.json", tmp_path / "map")
    status = json.loads(cli("status", tmp_path / "map", "--json").stdout)
    assert [status[key] for key in ("state", "done", "failed", "saved")] == ["finished", 3, 1, 3]
    shown = cli("status", tmp_path / "map", "--report", tmp_path / "report.html").stdout
    assert "negative count" in shown and "negative count" in (tmp_path / "report.html").read_text()


def test_a_scheduler_file():
    options, dashboard = scheduler_file.read(STORED / "scheduler.json")
    assert (options, dashboard) == ({"address": "tcp://127.0.0.1:1"}, "http://127.0.0.1:2/status")


def test_the_record_of_a_killed_drivers_jobs(cli, tmp_path):
    record = shutil.copy(STORED / "shoal-0a1b2c3d.json", tmp_path)
    os.utime(record, (0, 0))
    with (
        stand_ins.installed("pbs", tmp_path / "queue") as queue,
        dask.config.set({"shoal.state-folder": str(tmp_path)}),
    ):
        subprocess.run(["qsub"], input=b"#PBS -N shoal-0a1b2c3d -q stalled", check=True)
        assert len(queue.live()) == 1
        assert cli("cluster", "clean").exit_code == 0
        assert not queue.live() and not os.path.exists(record)
