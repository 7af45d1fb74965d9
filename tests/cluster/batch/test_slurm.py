"""What is asked of Slurm, and how the states that a test site cannot bring about are read."""

import os

import pytest

from shoal.cluster.batch.systems import listed_jobs
from shoal.cluster.batch.systems.base import Queue


@pytest.mark.parametrize(
    ("directive", "asked"),
    [
        ("--partition=gpu", "--gres=gpu:1"),
        ("-C gpu", "--gres=gpu:1"),
        ("--qos=gpu", "--gres=gpu:1"),
        ("--gpu-bind=closest", "--gres=gpu:1"),
        ("--gres-flags=enforce-binding", "--gres=gpu:1"),
        ("--gres=lscratch:10", "--gres=lscratch:10,gpu:1"),
        ("--gres=lscratch:10,gpu:a100:1", None),
        ("--gpus-per-node=1", None),
        ("-G a100:1", None),
    ],
)
def test_a_gpu_is_asked_for_unless_a_directive_does_that(cli, directive, asked):
    option = f"job_extra_directives={directive}"
    script = cli("cluster", "script", "slurm", "--gpus", 1, "--cluster-option", option).stdout
    assert f"#SBATCH {asked or directive}\n\n" in script


@pytest.mark.parametrize(
    ("listed", "phase", "cause"),
    [
        ("RESIZING|None", "running", None),
        ("SIGNALING|None", "running", None),
        ("SUSPENDED|None", "running", "imposed"),
        ("SPECIAL_EXIT|JobHeldUser", "waiting", None),
        ("REQUEUE_HOLD|None", "waiting", None),
        ("STAGE_OUT|None", "ending", None),
        ("COMPLETING|OutOfMemory", "ending", "out of memory"),
        ("OUT_OF_MEMORY|OutOfMemory", "ended", "out of memory"),
        ("NODE_FAIL|NodeDown", "ended", "own"),
        ("DEADLINE|DeadLine", "ended", "imposed"),
    ],
)
def test_each_state_has_its_phase_and_cause(tmp_path, monkeypatch, listed, phase, cause):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\necho 'JOBID|STATE|REASON'; echo '7|{listed}'")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (job,) = listed_jobs(Queue("slurm", "name", "scancel")).values()
    assert (job.id, job.phase, job.cause) == ("7", phase, cause)
