import gc
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import shoal
from shoal.pipeline.serialize.shared_memory import Address, SharedMemory
from shoal.pipeline.worker import cache
from tests.support import dask_cluster, wait_until, worker_pids

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def backing_file(item, table):
    """Return the inode of the file that `table` is mapped from."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, _, _, _, inode = line.split()[:5]
        start, stop = (int(end, 16) for end in span.split("-"))
        if start <= table.ctypes.data < stop:
            return os.getpid(), int(inode), table.sum()


def holds_an_input(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return any("memfd:shoal-" in line and "shoal-marker" not in line for line in lines)


def test_every_process_maps_the_same_copy_and_lets_go_of_it(isolating):
    gc.collect()  # Earlier tests' graphs keep their inputs in the children until they are freed.
    job = shoal.map(backing_file, range(50), shared={"table": np.ones(10**6)})
    pids, inodes, sums = map(set, zip(*job.compute(), strict=True))
    assert len(inodes) == 1 and 0 not in inodes and sums == {10**6}
    assert wait_until(lambda: not any(map(holds_an_input, pids)), 10)


@pytest.mark.slow
def test_another_machine_is_sent_one_copy_for_all_its_workers(monkeypatch):
    # Workers elsewhere cannot open the driver's copy.
    monkeypatch.setattr(SharedMemory, "address", Address(0, 0))
    job = shoal.map(backing_file, range(50), shared={"table": np.ones(10**7)})
    with dask_cluster(2) as client:
        client.run(setattr, cache, "_SWEEP_SECONDS", 0.01)  # So that a sweep meets the run.
        pids, inodes, sums = map(set, zip(*job.compute(scheduler=client), strict=True))
        assert len(inodes) == 1 and sums == {10**7}
        assert wait_until(lambda: not any(map(holds_an_input, [*pids, *worker_pids(client)])), 10)


def test_stages_that_take_turns_do_not_send_an_input_again(isolating):
    tables, job = [np.ones(10**5), np.ones(10**5)], shoal.map(abs, [0])
    for turn in range(6):
        step = lambda seen, table: [*(seen or []), backing_file(0, table)[1]]  # noqa: E731
        job = shoal.map(step, job, shared={"table": tables[turn % 2]})
    (inodes,) = job.compute()
    assert len(set(inodes[::2])) == len(set(inodes[1::2])) == 1


def test_a_mapped_file_is_not_copied(tmp_path):
    table = np.lib.format.open_memmap(tmp_path / "table.npy", "w+", float, (1000, 99), True)
    table[:, 0] = 1
    job = shoal.map(
        lambda _, table: (*backing_file(0, table)[1:], table[5, 0]), [0], shared={"table": table}
    )
    assert job.compute() == [((tmp_path / "table.npy").stat().st_ino, 1000, 1)]


@pytest.mark.parametrize("unreachable", ["neither", "driver", "worker"])
def test_large_items_and_results_go_by_memory_where_they_can(
    cluster, unreachable, monkeypatch, calls
):
    real, opened = SharedMemory.find, []

    def find(token, addresses):
        opened.append(token)
        return None if unreachable == "worker" else real(token, addresses)

    def doubled(row):
        calls.note(row[0])
        row *= 2
        return row

    monkeypatch.setattr(SharedMemory, "find", find)
    if unreachable == "driver":
        monkeypatch.setattr(SharedMemory, "address", Address(0, 0))
    rows = [np.full(10**5, n) for n in range(6)]
    found = shoal.map(doubled, rows).compute(scheduler=cluster)
    assert np.array_equal(found, np.multiply(rows, 2)) and rows[1][0] == 1
    assert all(row.flags.writeable for row in found)
    assert bool(opened) == (unreachable != "driver")
    assert unreachable == "worker" or len(calls.all()) == len(rows)
    everyone = os.getpid(), *worker_pids(cluster)
    assert wait_until(lambda: not any(has_open(pid, x) for pid in everyone for x in opened), 10)


def has_open(pid, token):
    return any(token in os.path.realpath(link) for link in Path(f"/proc/{pid}/fd").iterdir())
