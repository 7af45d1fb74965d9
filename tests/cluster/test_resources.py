"""GPUs and cores for each item, with stand-ins for the GPUs, and a batch job's grant."""

import os
import time

import dask
import pytest

import shoal
from shoal.cluster import machine

spoiled = False


def resources_seen(_):
    start = time.monotonic()
    time.sleep(0.05)
    return os.environ["CUDA_VISIBLE_DEVICES"], os.getpid(), start, time.monotonic()


@pytest.fixture(autouse=True)
def gpu_ids(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a, 5,7")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["processes", "local"])
def test_each_gpu_runs_one_item_at_a_time_in_its_own_process(new_children, target):
    with shoal.connect(target, gpus=2) as connection:
        assert connection.workers == 2
        runs = [
            shoal.map(resources_seen, range(12), releases_gil=x).submit() for x in (False, True)
        ]
        found = [*runs[0].result(), *runs[1].result()]
        found += dask.compute(shoal.map(resources_seen, range(4), releases_gil=True))[0]
    places = {(gpu, pid) for gpu, pid, _, _ in found}
    assert sorted(gpu for gpu, _ in places) == ["5", "GPU-a"]
    for place in places:
        moments = [x for _, _, *pair in sorted(y for y in found if y[:2] == place) for x in pair]
        assert moments == sorted(moments)


def test_a_card_that_mig_has_divided_is_used_by_its_parts(tmp_path, monkeypatch, new_children):
    listing = [
        "GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa)",
        "  MIG 3g.20gb     Device  0: (UUID: MIG-a0)",
        "  MIG 3g.20gb     Device  1: (UUID: MIG-a1)",
        "GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-bb)",
    ]
    (tmp_path / "nvidia-smi").write_text(
        "\n".join(["#!/bin/sh", *(f"echo '{x}'" for x in listing)])
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    with shoal.connect("processes", gpus=3):
        found = shoal.map(resources_seen, range(12)).compute()
    assert {gpu for gpu, *_ in found} == {"MIG-a0", "MIG-a1", "1"}


def use_gpu(x):
    """Act as CUDA does: after an error, every call fails. Item 6 fails only after returning."""
    global spoiled
    if spoiled or x == 3:
        spoiled = True
        raise RuntimeError("CUDA error: device-side assert triggered")
    spoiled = x == 6
    return x


def test_a_cuda_error_fails_one_item_and_its_process_is_replaced(new_children):
    with shoal.connect("processes", gpus=1):
        values = shoal.map(use_gpu, range(40)).compute(errors="collect")
    assert "CUDA error" in str(values.pop(3).error)
    assert values == [x for x in range(40) if x != 3]


def test_cores_per_item_gives_libraries_threads_and_runs_fewer_items():
    def threads(_):
        return os.environ["OMP_NUM_THREADS"], os.environ["OPENBLAS_NUM_THREADS"]

    job = shoal.map(threads, [0])
    with dask.config.set(num_workers=8), shoal.connect("processes", cores_per_item=4) as connection:
        assert (connection.workers, job.compute()) == (2, [("4", "4")])
        assert job.compute(scheduler="processes") == [("1", "1")]


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        ("local", {"gpus": 4}, "shows 3"),
        ("processes", {"gpus": 1, "workers": 2}, "one item"),
        ("threads", {"gpus": 1}, "not gpus"),
        ("local", {"cores_per_item": 0}, "cores_per_item"),
    ],
)
def test_impossible_resources_are_refused(target, options, words):
    with pytest.raises(shoal.InputError, match=words):
        shoal.connect(target, **options)


@pytest.mark.parametrize(
    ("variables", "cores", "megabytes"),
    [
        ({"SLURM_JOB_ID": "1", "SLURM_CPUS_PER_TASK": "3", "SLURM_MEM_PER_CPU": "100"}, 3, 300),
        ({"SLURM_JOB_CPUS_PER_NODE": "24(x2),8", "SLURM_MEM_PER_NODE": "500"}, 24, 500),
        ({"SLURM_JOB_ID": "1", "SLURM_CPUS_ON_NODE": "many", "SLURM_MEM_PER_NODE": "0"}, 64, None),
        ({"PBS_JOBID": "1.a", "NCPUS": "5"}, 5, None),
        ({"NCPUS": "5"}, 64, None),
        ({"SGE_TASK_ID": "undefined", "NSLOTS": "6"}, 6, None),
        ({"LSB_JOBID": "1", "LSB_DJOB_NUMPROC": "7"}, 7, None),
        ({"_CONDOR_MACHINE_AD": "slot"}, 2, 200),
    ],
)
def test_a_jobs_grant_limits_cores_and_memory(monkeypatch, tmp_path, variables, cores, megabytes):
    everything = machine.memory()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slot").write_text("TotalCpus = 64\nCpus = 2\nMemory = 200\n")
    monkeypatch.setattr("dask.system.CPU_COUNT", 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (machine.cores(), machine.memory()) == (
        cores,
        megabytes << 20 if megabytes else everything,
    )
