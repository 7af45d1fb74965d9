"""What is Grid Engine's own, on a real one."""

import os
import re
import time
from pathlib import Path

import pytest

import shoal
from shoal.cluster.allocation import Cause
from shoal.cluster.batch.systems import SYSTEMS, cancel_all, listed_jobs
from shoal.cluster.batch.systems.base import Phase, Queue
from tests.support import wait_until
from tests.system.daemons import job_id
from tests.system.gridengine import GridEngine

QUEUE = Queue("sge", "listed", "qdel")


@pytest.fixture(scope="module")
def daemons():
    with GridEngine() as started:
        yield started


@pytest.fixture
def sge(daemons, monkeypatch, tmp_path):
    yield from daemons.for_one_test(monkeypatch, tmp_path)
    daemons.count_resources()


def left_on_the_node(sge):
    return dict(re.findall(r"hc:(\w+)=([\d.]+)", sge("qstat", "-F", "-q", "all.q")))


@pytest.mark.parametrize(
    ("counted", "options"),
    [
        ("YES", {"cores": 16, "queue": "gpu.q"}),
        ("JOB", {"cores": 16}),
        ("YES", {"cores": 2, "job_extra_directives": ["-pe mpi 3"], "resource_spec": "arch=*"}),
    ],
)
def test_a_job_is_granted_the_totals_that_were_meant(sge, counted, options):
    sge.count_resources(counted)
    with sge.connect(memory="3GiB", gpus=1, job_script_prologue=["sleep 1000"], **options):
        wait_until(lambda: " r " in sge("qstat"))
        assert left_on_the_node(sge) == {"mem_free": "5.000", "gpu": "1"}


def test_shares_of_a_gpu_add_up_to_whole_ones(sge):
    with sge.connect(cores=3, memory="1GB", gpus=1, workers=3, job_script_prologue="sleep 1000"):
        wait_until(lambda: len(sge.jobs()) == 3 and sge("qstat").count(" r ") >= 2)
        later = submit(sge, "true")
        wait_until(lambda: later not in sge.jobs())
        assert sge("qstat").count(" r ") == 2


def granted(_):
    return os.environ["NSLOTS"], os.environ["CUDA_VISIBLE_DEVICES"]


def test_a_worker_keeps_to_its_gpu_and_time_where_memory_is_only_measured(sge):
    sge.count_resources("NO")
    # This version has no resource maps. Those that have set the variable themselves.
    options = {"job_script_prologue": ["export SGE_HGR_gpu=gpu1"], "resource_spec": "s_rt=600"}
    with sge.connect(cores=2, memory="100MB", gpus=1, walltime="unlimited", **options) as connected:
        assert shoal.map(granted, [0]).compute() == [("2", "1")]
        (seconds,) = connected.client.run(seconds_granted).values()
        assert 0 < seconds < 600 and "h_rt" not in sge("qstat", "-j", *sge.jobs())


def seconds_granted():
    from shoal.cluster.allocation import allocation

    return allocation.length


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"queue": "nowhere", "max_jobs": 2}, 'unknown queue "nowhere"'),
        ({"memory": "9TB"}, "offers only hc:mem_free"),
        ({"resource_spec": "nothing=1"}, 'unknown resource "nothing"'),
    ],
)
def test_a_job_that_cannot_be_taken_is_refused_in_the_queues_words(sge, options, words):
    with pytest.raises(shoal.InputError, match=words):
        sge.connect(**options)
    assert sge.jobs() == []


def test_a_parallel_environment_of_one_node_is_found_under_any_name(sge, cli):
    def set_rule(name, rule):
        sge("qconf", "-mattr", "pe", "allocation_rule", rule, name)

    try:
        set_rule("smp", "$round_robin")
        assert "on one node" in cli("cluster", "script", "sge", "--cores", 2).stderr
        set_rule("mpi", "$pe_slots")
        assert "#$ -pe mpi 2\n" in cli("cluster", "script", "sge", "--cores", 2).stdout
    finally:
        set_rule("smp", "$pe_slots")
        set_rule("mpi", "$fill_up")


def submit(sge, command, *flags):
    Path("job.sh").write_text(command + "\n")
    return sge("qsub", "-terse", "-cwd", "-notify", "-N", QUEUE.name, *flags, "job.sh")


def test_each_state_has_its_phase(sge):
    stubborn = "trap '' USR1 USR2; touch $JOB_ID; sleep 1000"
    running = [submit(sge, stubborn, "-r", "y") for _ in range(4)]
    waiting = [["-q", "stalled.q"], ["-h"], ["-o", "/no/such/a"], ["-o", "/no/such/b"]]
    jobs = [*running, *(submit(sge, "true", *flags) for flags in waiting)]
    wait_until(lambda: all(map(os.path.exists, running)) and sge("qstat").count("Eqw") == 2)
    sge("qmod", "-sj", jobs[1])
    sge("qhold", jobs[2])
    sge("qmod", "-rj", jobs[2])
    sge("qdel", jobs[3])
    found = listed_jobs(QUEUE)
    assert [(found[job].state, found[job].phase, found[job].cause) for job in jobs] == [
        ("r", Phase.RUNNING, None),
        ("s", Phase.RUNNING, Cause.IMPOSED),
        ("hRq", Phase.WAITING, Cause.IMPOSED),
        ("dr", Phase.ENDING, Cause.IMPOSED),
        *[(state, Phase.WAITING, None) for state in ("qw", "hqw", "Eqw", "Eqw")],
    ]
    assert found[jobs[5]].reason == "held"
    assert found[jobs[7]].reason.startswith('error: can\'t open output file "/no/such/b"')
    cancel_all(QUEUE)
    wait_until(lambda: not sge.jobs())


def test_the_accounting_file_tells_time_from_memory_from_a_crash(sge):
    filling = "for _ in 1 2 3; do perl -e '$x = 1 x 2e7; sleep 100' & done; wait"
    expected = {
        submit(sge, "sleep 100", "-l", "h_rt=2,h_vmem=100M"): ("TIMEOUT", Cause.IMPOSED),
        submit(sge, filling, "-l", "h_rt=100,h_vmem=100M"): ("KILLED", Cause.OUT_OF_MEMORY),
        submit(sge, "kill -9 $$"): ("FAILED", None),
    }
    for job, verdict in expected.items():
        found = wait_until(lambda job=job: not sge.jobs() and look_up(job))
        assert (found.state, found.cause) == verdict
    assert look_up("9999") is None


def look_up(job):
    return SYSTEMS["sge"].look_up_ended(QUEUE, job)


def overfill(x, calls):
    """Each process keeps within the limit on its own, so that the queue has to step in."""
    if x == 1:
        calls.note(job_id())
        os.system("for _ in $(seq 6); do perl -e '$x = 1 x 4e8; sleep 1000' & done; wait")
    time.sleep(0.03)
    return x


@pytest.mark.long
def test_an_item_that_overfills_its_job_fails_after_a_few_though_the_records_are_late(sge, calls):
    sge.configure_cell(reporting_params="accounting=true flush_time=00:00:15")
    try:
        with sge.connect(memory="16GB", resource_spec="h_vmem=4G"):
            run = shoal.map(overfill, range(3), shared={"calls": calls}).submit(errors="collect")
            first, failure, last = run.result(150)
    finally:
        sge.configure_cell()
    assert (first, last) == (0, 2) and "job ran out of memory" in str(failure.error)
    assert len(calls.all()) <= 5
