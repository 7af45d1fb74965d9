"""`to_zarr` after failures, kills and edits, and beside older stores."""

import os
import shutil
import signal
import time
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr
import zarr

import shoal
from shoal import InputError, ItemError
from shoal.pipeline.sinks.folder import StoreFolder
from tests.pipeline.sinks.zarr.transforms import files_in, picture
from tests.pipeline.weather import BOTH, CHUNKS, assert_same, summary, weather
from tests.s3 import s3, s3_server  # noqa: F401
from tests.support import Calls, start_script

VALUES = np.arange(12.0).reshape(3, 4)
ALL = ["0", "10", "2", "8"]
BAD = set()


def doubled(tile):
    Calls("calls.log").note(corner := int(tile[0, 0]))
    if corner in BAD:
        raise ZeroDivisionError("bad tile")
    return 2 * tile


def run(values=VALUES, checkpoint="c", **options):
    """Return the tiles that ran, having checked the store."""
    job = shoal.map_batches(doubled, values, dim=[0, 1], batch_size=2).to_zarr("s", **options)
    result = job.compute(checkpoint=checkpoint, errors="collect", stale="keep")
    for found in (result.compute(), zarr.open_array("s")[...]):
        np.testing.assert_array_equal(found, 2 * values, strict=True)
    assert not os.path.exists("s.shoal-partial") and os.listdir("s/.shoal") == ["tiles.json"]
    return Calls("calls.log").take()


def fail(*arguments, **options):
    BAD.add(8)
    try:
        with pytest.raises(ItemError, match=r"axis 0 2:3, axis 1 0:2.*bad tile"):
            run(*arguments, **options)
    finally:
        BAD.clear()
    Calls("calls.log").take()


def test_only_what_is_missing_runs_again():
    fail()
    with pytest.raises(FileNotFoundError):
        zarr.open("s", mode="r")
    assert run() == ["8"]
    assert run() == run(overwrite=True) == []
    shutil.rmtree("s")
    assert run() == ALL


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 3)])
def test_a_staged_file_that_is_lost_is_made_again(damage):
    fail()
    damage(next(Path("s/.shoal/tiles").iterdir()))
    assert len(run()) > 1


def test_a_changed_tile_is_the_only_one_that_runs_again():
    run()
    changed, before = np.where(VALUES == 3, -1, VALUES), files_in("s")
    with pytest.raises(InputError, match=r"other results.*overwrite=True"):
        run(changed)
    assert files_in("s") == before and Calls("calls.log").take() == ["2"]
    assert run(changed, overwrite=True) == []
    assert run(np.hstack([changed, np.full((3, 1), 50)]), overwrite=True) == ["50", "50"]


def test_a_datasets_unchanged_tiles_come_from_the_older_store(calls):
    def noted(tile):
        calls.note("tile")
        return summary(tile)

    shoal.map_batches(lambda tile: tile, weather(), batch_size=CHUNKS).to_zarr("in").compute()
    for count in (9, 1):
        data = xr.open_zarr("in")
        job = shoal.map_batches(noted, data, dim=BOTH).to_zarr("s", overwrite=True)
        result = job.compute(checkpoint="c", scheduler="processes")
        assert_same(result.compute(), summary(data.compute()))
        assert len(calls.take()) == count
        zarr.open_array("in/rain")[0, 4, 6] = 7


def test_a_checkpoint_holds_no_values_whatever_the_step_needs():
    values = np.random.default_rng(0).random((4, 1 << 16))
    shoal.map_batches(abs, values, max_concurrent=1).to_zarr("s").compute(checkpoint="c")
    assert sum(map(len, files_in("c").values())) < values.nbytes / 10


def test_other_work_is_replaced_only_on_request_and_only_when_whole():
    run(-VALUES, checkpoint=None)
    before = files_in("s")
    for checkpoint in (None, "c"):
        with pytest.raises(InputError, match=r"a store already.*overwrite=True"):
            run(checkpoint=checkpoint)
    assert Calls("calls.log").take() == []
    fail(overwrite=True)
    assert files_in("s") == before
    assert run(overwrite=True) == ["8"]
    os.remove("s/c.0.0")
    with pytest.raises(InputError, match="a store already"):
        run()
    assert run(overwrite=True) == ALL


def test_inputs_other_files_and_a_transforms_work_are_left_alone():
    dataset = picture(range(3)).store("in").compute()
    for data, dim in [
        (dataset, "sample"),
        (dataset["image"] + 1, None),
        (dataset["image"].data, 0),
    ]:
        with pytest.raises(InputError, match="read from it"):
            shoal.map_batches(abs, data, dim=dim).to_zarr("in", overwrite=True)
    with pytest.raises(InputError, match="not a Zarr store"):
        shoal.map(abs, [1]).to_zarr(".", overwrite=True).compute()
    with pytest.raises(ItemError):
        picture([*range(12), None]).store("s").compute()
    with pytest.raises(InputError, match="unfinished work of a transform"):
        run()
    assert run(overwrite=True) == ALL


class Killed(BaseException):
    pass


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.slow
def test_a_run_may_end_at_any_change_to_the_store(overwrite, monkeypatch):
    left = [0]

    def until_killed(real):
        def call(*arguments):
            left[0] -= 1
            if left[0] == 0:
                raise Killed
            return real(*arguments)

        return call

    monkeypatch.setattr(StoreFolder, "write", until_killed(StoreFolder.write))
    monkeypatch.setattr(os, "rename", until_killed(os.rename))
    monkeypatch.setattr(StoreFolder, "remove", until_killed(StoreFolder.remove))
    for changes in range(1, 100):
        for folder in ("s", "c"):
            shutil.rmtree(folder, ignore_errors=True)
        if overwrite:
            zarr.create_array("s", data=VALUES)
        left[0] = changes
        try:
            run(overwrite=overwrite)
        except (Killed, ItemError):
            if os.path.exists("s/zarr.json"):
                assert zarr.open_array("s")[...].tolist() in (
                    VALUES.tolist(),
                    (2 * VALUES).tolist(),
                )
            left[0] = 0
            run(overwrite=overwrite)
        else:
            break
    assert 12 < changes < 99


def test_every_task_may_run_twice():
    job = shoal.map_batches(summary, weather(), batch_size={"lat": 3, "lon": 4}).to_zarr("s")
    graph, (key,), results = dict(job.__dask_graph__()), job.__dask_keys__(), {}
    order = dask.core.toposort(graph)
    # At once, and then all but the claim after the commit.
    for name in [
        *(x for x in order for _ in range(2)),
        *(x for x in order if "to_zarr" not in str(x)),
    ]:
        results[name] = graph[name](results)
    assert_same(results[key].compute(), summary(weather()))
    assert os.listdir() == ["s"] and os.listdir("s/.shoal") == ["tiles.json"]


SCRIPT = """
import os, signal, time, numpy as np, shoal

def double(tile):
    print(tile[0, 0], flush=True)
    if tile[0, 0] == 8 and not os.path.exists("killed"):
        os.mkdir("killed")
        time.sleep(1)
        os.kill(os.getpid(), signal.SIGKILL)
    return 2 * tile

job = shoal.map_batches(double, np.arange(12).reshape(3, 4), dim=[0, 1], batch_size=2)
job.to_zarr("s").compute(scheduler="sync", checkpoint="c")
"""


@pytest.mark.slow
def test_a_killed_script_resumes(tmp_path):
    for status, called in [(-signal.SIGKILL, "0 2 8"), (0, "8 10"), (0, "")]:
        with start_script(tmp_path, SCRIPT) as script:
            output, errors = script.communicate()
        assert (script.returncode, output.split()) == (status, called.split()), errors
    np.testing.assert_array_equal(zarr.open_array("s")[...], 2 * VALUES)


@pytest.mark.slow
def test_from_a_bucket_to_a_bucket(s3, cluster):  # noqa: F811
    how, data = {"storage_options": s3.options}, weather()[["rain"]].drop_vars("zone")
    first = shoal.map_batches(abs, data, batch_size={"lat": 3, "lon": 4})
    source = first.to_zarr(f"{s3.url}/in", **how).compute()
    job = shoal.map_batches(np.negative, source, dim=BOTH)
    for resumed in (0, 5):
        started = job.to_zarr(f"{s3.url}/s", **how).submit(scheduler=cluster, checkpoint="c")
        xr.testing.assert_equal(started.result(), -data)
        assert started.progress.resumed == resumed
    xr.testing.assert_equal(first.to_zarr(f"{s3.url}/s", overwrite=True, **how).compute(), data)
    assert [x for x in shoal.files(f"{s3.url}/s*/**", **how) if "partial" in x] == []


def test_an_edited_chunk_is_not_taken_for_a_saved_tile(tmp_path):
    import zarr

    def stored(**options):
        job = shoal.map_batches(np.sqrt, values, dim=[0, 1], batch_size=4).to_zarr(url, **options)
        return job.compute(checkpoint=tmp_path / "run", scheduler="sync").compute(scheduler="sync")

    values, url = np.random.default_rng(0).random((8, 8)), str(tmp_path / "roots.zarr")
    stored()
    time.sleep(0.02)  # Files' times are coarse.
    zarr.open(url, mode="r+")[0, 0] = 99
    with pytest.raises(shoal.InputError, match="overwrite=True"):
        stored()
    np.testing.assert_array_equal(stored(overwrite=True), np.sqrt(values))
