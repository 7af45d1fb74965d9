"""Checkpoints that a release wrote: one for each contract case, and some of users' own work.

Before a release, `python -m tests.promises.checkpoints` adds the new cases'. It never replaces one.
"""

import contextlib
import json
import re
import sys
import tempfile
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest

import shoal
from tests.contract.cases import all_cases
from tests.promises import saved_calls, saved_jobs, saved_work
from tests.support import run_script

FOLDER = Path(__file__).with_name("stored") / "checkpoints"
#: These name temporary folders, or are too large to keep. `saved_jobs` has a job for each.
UNFIT = ("objects.map", "shoal.transform", "graphs.walks", "graphs.struc2vec_walks")
UNFIT += ("shoal.to_zarr",)
#: These name temporary folders too, or rightly go stale with each new pandas or xarray.
UNFIT += ("read_table", "to_parquet of batches", "to_parquet of groups", "shoal.tiles")
CASES = [case for case in all_cases() if case.name not in UNFIT]
SCRIPT = """
import sys, types, dask, shoal

class Reading(types.SimpleNamespace):
    pass

def read(size, rng):
    return Reading(name=f"n{rng.integers(1000)}", content=bytes(size))

options = {"scheduler": "sync"}
run = shoal.map(read, [3, 3, 2**21, -1], seed=7).submit(
    checkpoint="run/map", errors="collect", **options
)
total = dask.delayed(sum)([dask.delayed(abs)(-4), 1])
graph = shoal.submit(total, checkpoint="run/graph", **options)
print([(x.name, len(x.content)) for x in run.result() if type(x) is Reading], graph.result())
print(run.progress.resumed, graph.progress.resumed)
"""


def archive_of(name):
    return FOLDER / f"{re.sub(r'[^a-z0-9]+', '-', name.lower()).strip('-')}.zip"


def environment():
    """Return what decides whether pickles can be read, and whether functions look the same."""
    libraries = {name: version(name).split(".")[:2] for name in ("numpy", "pandas", "dask")}
    found = {"python": sys.version_info[:2], **libraries}
    return {name: [int(part) for part in parts] for name, parts in found.items()}


def unpack(name, folder):
    """Unpack a stored checkpoint, and return the facts that were noted of it."""
    with zipfile.ZipFile(archive_of(name)) as archive:
        archive.extractall(folder)
        return json.loads(archive.comment)


def unpack_to_read(name, folder):
    facts, now = unpack(name, folder), environment()
    if any(now[x] < then for x, then in facts["environment"].items()):
        pytest.skip("older libraries cannot read newer ones' pickles")
    return facts


def skip_unless_it_can_resume(facts):
    if environment()["python"] != facts["environment"]["python"]:
        pytest.skip("another Python compiles the same functions to other bytecode")


def _pack(name, folder, **facts):
    FOLDER.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(archive_of(name), "x", zipfile.ZIP_LZMA) as archive:
        archive.comment = json.dumps({"environment": environment(), **facts}).encode()
        for path in sorted(Path(folder).rglob("*")):
            if path.suffix in (".sqlite", ".value") or ".zarr/" in str(path):
                archive.write(path, path.relative_to(folder))


def _add_missing():
    for case in CASES:
        if not archive_of(case.name).exists():
            # A checkpoint notes the working folder, which should say nothing of this machine.
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir("/"):
                case.build(**case.inputs()).compute(scheduler="sync", checkpoint=folder)
                _pack(case.name, folder, results=len(list(shoal.read_checkpoint(folder))))
    if not archive_of("script").exists():
        with tempfile.TemporaryDirectory() as folder:
            output, _ = run_script(folder, SCRIPT)
            _pack("script", Path(folder, "run"), printed=output.splitlines()[0])
    if not archive_of("saved work").exists():
        with tempfile.TemporaryDirectory() as folder:
            saved_work.save_all(Path(folder))
            _pack("saved work", folder)
    if not archive_of("saved jobs").exists():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            saved_jobs.save_all()
            _pack("saved jobs", folder)
    if not archive_of("saved calls").exists():
        with tempfile.TemporaryDirectory() as folder:
            saved_calls.loop(folder)
            _pack("saved calls", folder)


if __name__ == "__main__":
    _add_missing()
