"""Causes, and every failure from `shoal status`."""

import csv
import json
import os
import signal
import threading

import pandas as pd
import pytest

import shoal
from shoal.pipeline.monitor.causes import place_in
from tests.support import wait_until

FOLDER = "/data/" + "a long name/" * 100


def look_up(path):
    row, number = pd.Series({"a": 1}), int(path[-2:])
    print("looking at", number)
    if number % 3 == 0:
        return row["price"]
    if number % 3 == 1:
        return row["customer"]
    return row["date"]


@pytest.fixture
def folder(tmp_path):
    paths = [f"={FOLDER}{number:02}" for number in range(60)]
    shoal.map(look_up, paths).compute(errors="collect", checkpoint=tmp_path / "saved")
    return tmp_path / "saved"


def test_every_failure_is_listed_under_the_users_line(folder, cli):
    lines = cli("status", folder, "--failures").stdout.splitlines()[1:]
    first = look_up.__code__.co_firstlineno
    assert sorted(x for x in lines if not x.startswith(" ")) == [
        f"20 of KeyError at test_failures.py, line {first + n}, in look_up" for n in (4, 6, 7)
    ]
    assert sorted(x.partition("): ")[0][-2:] for x in lines if x.startswith(" ")) == [
        f"{number:02}" for number in range(60)
    ]
    found = cli("status", folder, "--search", "LOOKING AT 41", "--full").stdout
    assert "1 of the failures have" in found and f"={FOLDER}41" in found
    assert 'return row["date"]' in found and "looking at 41" in found


def test_a_download_is_text_to_a_spreadsheet_and_reads_back_whole(folder, cli, tmp_path):
    cli("status", folder, "--search", "customer", "--download", table := tmp_path / "failed.csv")
    with table.open(newline="") as file:
        assert {row["item"][:2] for row in csv.DictReader(file)} == {"'="}
    items = sorted(shoal.read_table(table).compute(scheduler="sync")["item"])
    assert items == [f"={FOLDER}{number:02}" for number in range(1, 60, 3)]


def test_a_log_is_private_survives_a_torn_end_and_is_the_last_runs(folder, cli):
    def listed():
        return json.loads(cli("status", folder, "--failures", "--json").stdout)["failure_rows"]

    log = folder / "failures.jsonl"
    assert log.stat().st_mode == (folder / "status.json").stat().st_mode
    log.write_bytes(log.read_bytes() + b'{"start":60,"tex')
    assert len(listed()) == 60
    shoal.map(abs, [1]).compute(checkpoint=folder, scheduler="sync")
    assert listed() == []


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (["/home/me/job.py", "/opt/x/lib/python3.9/json/decoder.py"], "job.py"),
        (["/home/me/job.py", "/env/site-packages/pandas/core.py", "/home/me/hook.py"], "hook.py"),
        (["/tmp/ipykernel_7/12.py", "pandas/_libs/index.pyx"], "12.py"),
        (
            ["/site-packages/lab/a.py", "/site-packages/lab/io/b.py", "/site-packages/np/c.py"],
            "b.py",
        ),
    ],
)
def test_the_place_is_the_users_or_else_in_the_package_that_was_called(files, named):
    stack = "".join(f'  File "{file}", line 3, in f\n    f()\n' for file in files)
    assert place_in(stack) == f"{named}, line 3, in f"


def test_crashes_are_told_apart_by_line_and_by_how_they_ended(cli, tmp_path):
    def crash(x):
        if x == 0:
            os.kill(os.getpid(), signal.SIGSEGV)
        os._exit(x)

    shoal.map(crash, [0, 3, 4, 4]).compute(errors="collect", checkpoint=tmp_path)
    causes = json.loads(cli("status", tmp_path, "--json").stdout)["failures"]
    at, line = "CrashError at test_failures.py, line", crash.__code__.co_firstlineno
    assert {x["cause"]: x["count"] for x in causes} == {
        f"{at} {line + 2}, in crash (was killed by SIGSEGV)": 1,
        f"{at} {line + 3}, in crash (exited with status 3)": 1,
        f"{at} {line + 3}, in crash (exited with status 4)": 2,
    }


def test_odd_items_are_logged_without_being_opened_and_tables_in_full(cli, tmp_path):
    class Remote:
        def __fspath__(self):
            raise AssertionError("This would download it.")

        def __repr__(self):
            return "s3://bucket/1"

    def fail(item):
        raise ValueError("\x1b[31mred\x1b[0m")

    items = [10**5000, "caf\udce9", pd.DataFrame({"id": [f"id{n}" for n in range(200)]}), Remote()]
    run = shoal.map(fail, items).submit(errors="collect", scheduler="sync")
    run.result()
    run.report(report := tmp_path / "report.html")
    texts = (
        "int, which cannot be",
        "caf\\\\udce9",
        "100,id100",
        "s3://bucket/1",
        "ValueError: red",
    )
    assert [text for text in texts if text not in report.read_text()] == []


@pytest.mark.parametrize("where", ["then", "reduce", "setup", "generator"])
def test_an_error_that_ends_the_run_has_its_traceback(where, cli, tmp_path):
    def broken(*_):
        return [][1]

    job = {
        "then": shoal.map(abs, [1]).then(broken),
        "reduce": shoal.map(abs, [1, 2]).reduce(broken),
        "setup": shoal.map(max, [1], setup=broken),
        "generator": shoal.map(abs, (broken() for _ in "a")),
    }[where]
    with pytest.raises((IndexError, shoal.ItemError)):
        job.compute(checkpoint=tmp_path, scheduler="threads")
    assert "return [][1]" in cli("status", tmp_path).stdout


def test_progress_can_be_read_while_an_items_repr_waits():
    lock, is_waiting = threading.Lock(), threading.Event()

    class Guarded:
        def __repr__(self):
            is_waiting.set()
            with lock:
                return "guarded"

    with lock:
        run = shoal.map(int, (Guarded() for _ in "a")).submit(errors="collect", scheduler="sync")
        wait_until(is_waiting.is_set)
        assert run.progress.state == "running"
    run.result()


def test_a_file_that_someone_else_puts_there_gets_no_failures(tmp_path):
    def plant_and_fail(_):
        (tmp_path / "failures.jsonl").touch(0o666)
        raise ValueError("private")

    shoal.map(plant_and_fail, [0]).compute(errors="collect", checkpoint=tmp_path, scheduler="sync")
    assert (tmp_path / "failures.jsonl").read_bytes() == b""
