"""Groups of jobs and larger jobs: their options, and which of them runs a step."""

import re

import dask
import pytest

import shoal
from shoal.cluster.batch.group_specs import job_specs
from shoal.cluster.groups import group_for, larger_group, more_memory
from shoal.cluster.resources import Demand

GB = 10**9
SITE = {
    "gpu": {"queue": "gpu", "gpus": 2, "cores": 8, "memory": "400GB"},
    "cpu": {"cores": 16, "memory": "64GB", "max-memory": "200GB"},
    "wide": {"cores": 64, "memory": "100GB"},
}


def groups():
    return [spec.group for spec in job_specs("slurm", None, {"groups": SITE})]


@pytest.mark.parametrize(
    ("demand", "name"),
    [
        (Demand(), "cpu"),
        (Demand(gpus=0), "cpu"),
        (Demand(gpus=1), "gpu"),
        (Demand(cores=32), "wide"),
        (Demand(memory=80 * GB), "wide"),
        (Demand(gpus=0, memory=150 * GB), "cpu 186.26 GiB"),
        (Demand(gpus=0, memory=300 * GB), "gpu"),
        (Demand(gpus=1, cores=32), None),
    ],
)
def test_a_step_goes_to_the_first_group_that_fits_and_spares_gpus(demand, name):
    assert getattr(group_for(demand, groups()), "name", None) == name


def test_an_items_memory_doubles_from_its_share_to_the_ceiling():
    cpu, memory, tried = groups()[1], 0, []
    while memory := more_memory(cpu, Demand(), memory, 0, groups()):
        tried.append((memory // GB, larger_group(cpu, memory, groups()).memory // GB))
    assert tried == [(8, 128), (16, 128), (32, 128), (64, 128), (128, 128), (200, 200)]
    assert more_memory(cpu, Demand(), 0, 60 * GB, groups()) == 128 * GB
    assert more_memory(groups()[0], Demand(), 0, 0, groups()) is None


def test_slurm_is_asked_for_no_more_memory_than_was_meant(cli):
    assert "--mem=16000M\n" in cli("cluster", "script", "slurm", "--memory", "16000MiB").stdout


def test_each_group_has_a_script_with_its_own_and_the_common_options(cli):
    profile = {"target": "slurm", "account": "lab", "queue": "main", "groups": SITE}
    with dask.config.set({"shoal.profiles.site": profile}):
        _, *scripts = re.split(r"(?m)^--- ", cli("cluster", "script", "site").stdout)
        assert cli("cluster", "script", "site", "--queue", "short").stdout.count("-p short") == 3
        with dask.config.set(scheduler="site"):
            assert shoal.has_gpus()
    asked = [(x.split()[0], *re.findall(r"#SBATCH (?:-p |-A |--gres=)(\S+)", x)) for x in scripts]
    assert asked == [
        ("gpu", "gpu", "lab", "gpu:2"),
        ("cpu", "main", "lab"),
        ("wide", "main", "lab"),
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"groups": ["cpu"]}, "groups must be a dict"),
        ({"groups": {}}, "groups must be a dict"),
        ({"groups": {"a": 4}}, "group 'a': Its options must be a dict"),
        ({"groups": {"a": {"host": "x"}}}, "host is for the whole cluster"),
        ({"groups": {"a": {"memroy": "1GB"}}}, "group 'a'.*mean memory"),
        ({"groups": {"a": {}}, "workers": 2}, "in each group"),
        ({"memory": "8GB", "max_memory": "4GB"}, "less than a job's memory"),
        ({"max_memory": 64}, "max_memory must be a size"),
    ],
)
def test_bad_options_are_refused_by_name(options, words):
    with pytest.raises(shoal.InputError, match=words):
        shoal.connect("slurm", host="127.0.0.1", **options)


@pytest.mark.parametrize(
    ("system", "option"),
    [
        ("slurm", "job_mem=1G"),
        ("slurm", "job_extra_directives=--mem-per-cpu=1G"),
        ("pbs", "resource_spec=select=1:ncpus=2"),
        ("lsf", "job_extra_directives=-M 4GB"),
    ],
)
def test_a_job_whose_memory_the_user_has_fixed_cannot_grow(cli, system, option):
    arguments = "cluster", "script", system, "--cluster-option", option
    assert cli(*arguments).exit_code == 0
    refusal = cli(*arguments, "--cluster-option", "max_memory=8GB").stderr
    assert "cannot ask for more memory" in refusal
