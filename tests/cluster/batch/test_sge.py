"""Grid Engine's scripts and answers, for the sites and versions that the tests cannot run."""

import os
import re

import pytest

from shoal.cluster.allocation import Cause
from shoal.cluster.batch.systems import SYSTEMS, sge, sge_accounting
from shoal.cluster.batch.systems.base import Phase


@pytest.fixture
def directives(cli, tmp_path, monkeypatch):
    """Return those of a job of 16 cores, 64 GiB and a GPU, or the error. There may be no site."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def written(complexes=(), **options):
        if complexes:
            rows = "\n".join("{0} {0} {1} <= YES {2} 0 0".format(*x.split()) for x in complexes)
            answers = f"-sc) echo '{rows}';; -spl) echo smp;; *) echo 'allocation_rule $pe_slots'"
            (tmp_path / "qconf").write_text(f"#!/bin/sh\ncase $1 in {answers};; esac\n")
            (tmp_path / "qconf").chmod(0o755)
        options = {"cores": 16, "memory": "64GiB", "gpus": 1} | options
        done = cli(
            "cluster", "script", "sge", *(f"--cluster-option={k}={options[k]}" for k in options)
        )
        return done.stderr if done.exit_code else re.findall(r"(?m)^#\$ (.*)", done.stdout)

    return written


def resources(lines):
    return [line[3:] for line in lines if line.startswith("-l") and "h_rt" not in line]


def test_with_no_site_to_ask_the_totals_are_shared_among_the_slots(directives):
    lines = directives(queue="gpu.q", walltime="90min")
    assert {"-q gpu.q", "-pe smp 16", "-l h_rt=01:30:00", "-S /bin/bash", "-r n"} <= set(lines)
    assert resources(lines) == ["mem_free=4096M", "gpu=0.0625"]


@pytest.mark.parametrize(
    ("complexes", "expected"),
    [
        (["m_mem_free MEMORY YES", "gpu RSMAP HOST"], ["m_mem_free=4096M", "gpu=1"]),
        (
            ["mem_free MEMORY NO", "h_vmem MEMORY JOB", "ngpus INT JOB"],
            ["h_vmem=65536M", "ngpus=1"],
        ),
        (
            ["mem_free MEMORY NO", "h_vmem MEMORY NO", "gpu BOOL NO"],
            ["mem_free=65536M", "gpu=true"],
        ),
    ],
)
def test_the_site_says_what_is_counted_and_how(directives, complexes, expected):
    assert resources(directives(complexes)) == expected


def test_a_share_of_a_named_gpu_is_refused(directives):
    assert "whole GPUs" in directives(["gpu RSMAP YES"])


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("-pe threads 4-8", ["mem_free=16384M", "gpu=0.25"]),
        ("-hard -l gpu_type=a100,vf=1G", ["gpu=0.0625"]),
        ("-cwd -l arch=x, gpu", ["mem_free=4096M"]),
        ("-soft -l gpu=1,mem_free=1G", ["mem_free=4096M", "gpu=0.0625"]),
    ],
)
def test_what_the_user_insists_on_is_left_to_them(directives, theirs, ours):
    *lines, last = directives(job_extra_directives=[theirs])
    assert last == theirs and resources(lines) == ours
    assert ("-pe smp 16" in lines) != theirs.startswith("-pe")


def test_the_users_time_and_shell_are_kept(directives):
    lines = directives(resource_spec="h_rt=9:00:00", shebang="#!/opt/zsh -l")
    assert [x for x in lines if "h_rt" in x] == ["-l h_rt=9:00:00"] and "-S /opt/zsh" in lines


def test_jobs_cannot_grow_past_memory_that_the_user_has_fixed(directives):
    assert "With h_vmem" in directives(resource_spec="h_vmem=4G", max_memory="128GiB")


@pytest.mark.parametrize(
    ("states", "phase"),
    [
        ("qw hqw Rq hRwq Eqw EhRqw", Phase.WAITING),
        ("r t Rr Rt hr s ts S T RtS", Phase.RUNNING),
        ("dr dt dRr ds dS dT", Phase.ENDING),
    ],
)
def test_every_state_of_the_manual_has_a_phase(states, phase):
    assert {sge.listed("1", state).phase for state in states.split()} == {phase}


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"failed": "44 : execd enforced h_rt limit"}, Cause.IMPOSED),
        ({"failed": "46 : execd enforced h_vmem limit"}, Cause.OUT_OF_MEMORY),
        ({"failed": "37 : qmaster enforced h_rt, h_cpu, or h_vmem limit"}, Cause.OWN),
        ({"failed": "100 : assumedly after job", "deleted_by": "me@login"}, Cause.IMPOSED),
        ({"failed": "100 : assumedly after job", "exit_status": "140"}, Cause.IMPOSED),
        ({"failed": "100 : assumedly after job", "deleted_by": "NONE"}, None),
    ],
)
def test_a_record_gives_a_cause_only_if_it_is_sure(record, cause):
    assert sge_accounting.verdict(record)[2] == cause


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SGE_HGR_gpu": "gpu2 gpu3"}, ("2", "3")),
        ({"SGE_HGR_ngpus": "GPU-0a1b2c3d-77"}, ("GPU-0a1b2c3d-77",)),
        ({"SGE_HGR_gpu": "3", "CUDA_VISIBLE_DEVICES": "0"}, None),
        ({"SGE_HGR_gpu": "1.000000"}, None),
        ({"SGE_HGR_m_mem_free": "4"}, None),
    ],
)
def test_a_resource_map_names_the_gpus(monkeypatch, tmp_path, variables, expected):
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path), **variables})
    assert SYSTEMS["sge"].granted_gpus() == expected
