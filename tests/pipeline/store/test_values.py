"""Values on their way between stages, and the places that hold them meanwhile."""

import json
import os
import signal
from pathlib import Path

import dask.config
import numpy as np
import pandas as pd
import pytest

import shoal
from tests.s3 import s3, s3_server  # noqa: F401
from tests.support import (
    Calls,
    assert_identical,
    dask_cluster,
    run_script,
    start_script,
    wait_until,
)


class Witness:
    """Logs each process that unpickles a large value."""

    def __init__(self, log, value):
        self.log, self.value = log, value

    def __setstate__(self, state):
        if len(state["value"]["plain"]) > 3:  # A dashboard may show one that rode in its receipt.
            Calls(state["log"]).note(os.getpid())
        vars(self).update(state)


def sample(number):
    count = (3, 20_000, 150_000)[number % 3]  # In a receipt, read from a segment, and mapped.
    values = np.arange(count) + number
    return {
        "plain": values / 7,
        "swapped": values.astype(">i2"),
        "columns": np.asfortranarray(np.stack([values, values]).astype("f4")),
        "masked": np.ma.masked_array(values[:9], values[:9] % 2, fill_value=-5),
        "table": pd.DataFrame({"a": pd.array([1, None], "Int8")}, pd.Index(["x", "y"], name="k")),
        "others": (True, 1, 1.0, np.float16(number), bytearray(b"a"), {number}, None),
    }


def check(witness, number):
    found, expected = witness.value, sample(number)
    assert_identical(found, expected)
    assert found["masked"].mask.tolist() == expected["masked"].mask.tolist()
    assert found["masked"].fill_value == -5 and found["columns"].flags.f_contiguous
    assert found["plain"].flags.aligned
    found["plain"] += 1  # The other reader must not see this.
    return number


def check_all(number, witnesses):
    assert_identical(witnesses[number].value, sample(number))
    return number


def pass_values_on(tmp_path, **options):
    """Return the processes that opened a value."""
    log = str(tmp_path / "opened.log")
    made = shoal.map(lambda number: Witness(log, sample(number)), range(6))
    passed = made.saved().map(lambda witness: witness)
    readers = [shoal.map(check, passed, range(6)) for _ in range(2)]
    sharer = shoal.map(check_all, range(6), shared={"witnesses": passed})
    assert shoal.compute(*readers, sharer, **options) == (list(range(6)),) * 3
    return set(map(int, Calls(log).take()))


def files_in(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file()]


def keys_in(bucket):
    listing = bucket.client.list_objects_v2(Bucket=bucket.bucket)
    return [entry["Key"] for entry in listing.get("Contents", [])]


@pytest.mark.parametrize(
    ("scheduler", "uses"),
    [
        ("processes", ""),
        ("processes", "store checkpoint"),
        ("threads", ""),
        ("threads", "store"),
        pytest.param("threads", "checkpoint", marks=pytest.mark.slow),
        pytest.param("cluster", "", marks=pytest.mark.slow),
        pytest.param("cluster", "store", marks=pytest.mark.slow),
        pytest.param("cluster", "checkpoint", marks=pytest.mark.slow),
    ],
    indirect=["scheduler"],
)
def test_values_pass_unchanged_and_the_driver_opens_none(scheduler, uses, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    with dask.config.set({"temporary-directory": str(temporary)}):
        openers = pass_values_on(tmp_path, **{name: tmp_path / name for name in uses.split()})
    if scheduler != "threads":
        assert openers and os.getpid() not in openers
    assert not list(tmp_path.rglob("shoal-scratch-*"))
    assert bool(files_in(tmp_path / "store")) == (uses == "store checkpoint")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["processes", "cluster"])
def test_values_pass_through_a_bucket(target, s3, tmp_path):  # noqa: F811
    def run(scheduler):
        options = {"scheduler": scheduler, "store": f"{s3.url}/scratch"}
        assert os.getpid() not in pass_values_on(tmp_path, **options)
        assert not keys_in(s3)
        assert pass_values_on(tmp_path, checkpoint=tmp_path / "saved", **options)
        assert keys_in(s3) and all(key.endswith(".segment") for key in keys_in(s3))
        assert sum(path.stat().st_size for path in files_in(tmp_path / "saved")) < 1e6
        arrays, options["checkpoint"] = shoal.map(np.ones, [50_000] * 3), tmp_path / "arrays"
        assert shoal.map(len, arrays).compute(**options) == [50_000] * 3
        again = shoal.map(sum, arrays).submit(**options)
        assert (again.result(), again.progress.resumed) == ([50_000] * 3, 3)

    if target == "processes":
        run(target)
    else:
        with dask_cluster(workers=1) as client:  # Its worker must inherit the bucket's address.
            run(client)


SCRIPT_CLASSES = """
    import dataclasses, enum, json, sys, typing
    import shoal

    class Colour(enum.Enum):
        RED = 1

    class Pair(typing.NamedTuple):
        left: int

    @dataclasses.dataclass(frozen=True)
    class Record:
        @dataclasses.dataclass
        class Part:
            padding: bytes

        colour: Colour
        pair: Pair
        part: Part

    def make(number):
        return Record(Colour.RED, Pair(number), Record.Part(bytes(number * 50_000)))

    def facts(record, number):
        return [
            isinstance(record, Record),
            record.colour is Colour.RED,
            isinstance(record.pair, Pair),
            isinstance(record.part, Record.Part),
            dataclasses.replace(record) == make(number),
        ]

    def shared_facts(number, records):
        return facts(records[number], number)

    made = shoal.map(make, range(3))
    run = shoal.submit(
        shoal.map(facts, made, range(3)).unsaved(),
        shoal.map(shared_facts, range(3), shared={"records": made}).unsaved(),
        shoal.map(lambda record: record, made).unsaved(),
        scheduler=sys.argv[1],
        checkpoint="saved",
    )
    as_items, as_shared, returned = run.result()
    found = as_items + as_shared + list(map(facts, returned, range(3)))
    print(json.dumps([run.progress.resumed, found]))
"""


@pytest.mark.slow
def test_a_scripts_classes_are_its_own_in_later_stages_and_later_runs(tmp_path):
    for target, resumed in [("processes", 0), ("processes", 3), ("threads", 3)]:
        output, _ = run_script(tmp_path, SCRIPT_CLASSES, target)
        assert json.loads(output) == [resumed, [[True] * 5] * 9]


@pytest.mark.parametrize(
    ("store", "message"),
    [
        (3, "store must be a folder's path or a URL, not 3"),
        ("", "store must be a folder's path or a URL"),
        ("file/below", "Cannot keep results in .*below.*store="),
        ("nonsense://place", "nonsense"),
        ("nonsense://me:secret@place", "no password"),
    ],
)
def test_a_bad_store_is_refused_before_the_work(store, message, calls, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    with pytest.raises(shoal.InputError, match=message):
        shoal.map(calls.note, range(3)).compute(store=store, scheduler="processes")
    assert not calls.all()


@pytest.mark.slow
def test_a_missing_bucket_is_refused_before_the_work(s3_server, calls):  # noqa: F811
    with pytest.raises(shoal.InputError, match="no-such-bucket"):
        shoal.map(calls.note, range(3)).compute(store="s3://no-such-bucket/x", scheduler="sync")
    assert not calls.all()


STUCK = """
    import pathlib, sys, time
    import shoal

    def stick(value):
        pathlib.Path("stuck").touch()
        time.sleep(100)

    shoal.map(bytes, [100_000] * 4).saved().map(stick).compute(scheduler="sync", store=sys.argv[1])
"""


@pytest.mark.slow
@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_the_next_run_removes_what_a_killed_driver_left(place, s3, tmp_path):  # noqa: F811
    import psutil

    store = str(tmp_path / "store") if place == "folder" else f"{s3.url}/store"
    job = shoal.map(abs, [1])

    def segments():
        return [x for x in [*keys_in(s3), *map(str, files_in(tmp_path))] if x.endswith(".segment")]

    with start_script(tmp_path, STUCK, store) as driver:
        try:
            wait_until((tmp_path / "stuck").exists)
            job.compute(scheduler="sync", store=store)
            assert segments()  # A live driver's are left alone.
            for janitor in psutil.Process(driver.pid).children():  # As when a whole job is killed.
                janitor.kill()
        finally:
            driver.send_signal(signal.SIGKILL)
    assert segments()
    # A task that outlived its run may write one more, though the driver's process lives on.
    s3.put({f"store/shoal-scratch-{'0' * 12}-1-late/a.segment": b""} if place == "bucket" else {})
    job.compute(scheduler="sync", store=store)
    assert not keys_in(s3) and not list(tmp_path.glob("store/*"))
