"""HTCondor's submit files and answers, for the sites that the tests cannot run."""

import os

import pytest

from shoal.cluster.allocation import Cause
from shoal.cluster.batch.job_spec import JobSpec
from shoal.cluster.batch.systems import SYSTEMS, htcondor


def written(cli, **options):
    flags = (f"--cluster-option={name}={value}" for name, value in options.items())
    return cli("cluster", "script", "htcondor", *flags)


def test_the_file_asks_for_what_was_said(cli):
    lines = written(cli, cores=8, gpus=2, walltime="90min").stdout.splitlines()
    assert {"MY.DaskWorkerCores = 8", "request_gpus = 2", "allowed_job_duration = 5400"} <= {*lines}


def test_the_users_commands_are_kept_however_they_are_spelled(cli):
    theirs = {"RequestGPUs": 1, "GetEnv": "True", "periodic_remove": "ImageSize > 1"}
    text = written(cli, gpus=2, job_extra_directives=theirs).stdout
    assert "request_gpus" not in text and "getenv" not in text
    assert "periodic_remove = (JobStatus == 1 && NumJobStarts > 0) || (ImageSize > 1)\n" in text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"job_script_prologue": ["if true"]}, "not valid bash"),
        ({"job_extra_directives": {"request_memory": 9}, "max_memory": "9GB"}, "more memory"),
    ],
)
def test_what_cannot_work_is_refused(cli, options, words):
    assert words in written(cli, **options).stderr


@pytest.mark.parametrize(
    ("extra", "server"),
    [
        (["-n", "one", "--pool", "two", "-a", "name=three"], ["-name", "one", "-pool", "two"]),
        (["-r", "one"], ["-name", "one"]),
        (["-addr", "<127.0.0.1:1>"], ["-addr", "<127.0.0.1:1>"]),
        (["-spool", "-batch-name", "name"], []),
    ],
)
def test_the_schedd_is_read_from_the_submit_command(tmp_path, extra, server):
    spec = JobSpec("htcondor", None, {"submit_command_extra": extra})
    assert spec.queue(spec.job("module", "subject", "name", tmp_path, [])).server == server


QUOTED = "The expression 'Time > 9 || MemoryUsage > 9' evaluated to TRUE"


@pytest.mark.parametrize(
    ("status", "code", "reason", "is_over_memory", "cause"),
    [
        ("5", "34", "Job has gone over cgroup memory limit", False, Cause.OUT_OF_MEMORY),
        ("5", "34", "Job has exceeded request_disk", False, Cause.OWN),
        ("5", "26", QUOTED, True, Cause.OUT_OF_MEMORY),
        ("5", "26", QUOTED, False, Cause.IMPOSED),
        ("5", "12", "Transfer output files failure", False, Cause.OWN),
        ("3", "", "Removed for using too much memory", False, Cause.OUT_OF_MEMORY),
        ("3", "", "via condor_rm (by user memory)", True, Cause.IMPOSED),
        ("1", "", "", True, Cause.OUT_OF_MEMORY),
        ("6", "", "", True, None),
    ],
)
def test_each_sites_policy_gives_a_cause(status, code, reason, is_over_memory, cause):
    assert htcondor.cause_of(status, code, reason, is_over_memory) == cause


@pytest.mark.parametrize(
    ("variables", "expected"), [({}, ("1", "3")), ({"CUDA_VISIBLE_DEVICES": "0,1"}, None)]
)
def test_assigned_gpus_count_unless_cuda_has_been_told(monkeypatch, variables, expected):
    monkeypatch.setattr(os, "environ", {"_CONDOR_AssignedGPUs": "CUDA1, CUDA3", **variables})
    assert SYSTEMS["htcondor"].granted_gpus() == expected
