"""What must hold on a real Grid Engine and a real HTCondor alike."""

import json
import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import shoal
from tests.support import is_running, wait_until
from tests.system import workloads
from tests.system.daemons import job_id
from tests.system.gridengine import GridEngine
from tests.system.htcondor import HTCondor


@pytest.fixture(scope="module", params=[GridEngine, HTCondor], ids=lambda kind: kind.name)
def daemons(request):
    with request.param() as started:
        yield started


@pytest.fixture
def queue(daemons, monkeypatch, tmp_path):
    yield from daemons.for_one_test(monkeypatch, tmp_path)


def test_every_workload_gives_the_local_answer(queue):
    with queue.connect(cores=1, workers=2):
        workloads.assert_cases_give_the_local_answers()
        assert len(queue.jobs()) == 2
    wait_until(lambda: not queue.jobs())


@pytest.mark.long
def test_the_demo_gives_the_local_answer(queue, cli):
    workloads.assert_demo_gives_the_local_answers(cli, queue.name)


def test_no_daemon_can_be_reached_from_another_machine(queue):
    own_network = os.readlink("/proc/self/ns/net")
    for process in queue.processes():
        with suppress(psutil.NoSuchProcess, FileNotFoundError):  # Some live for one request.
            if os.readlink(f"/proc/{process.pid}/ns/net") == own_network:
                assert {x.laddr.ip for x in process.net_connections()} <= {"127.0.0.1"}


def surroundings(_):
    names = ("HOME", "PYTHONUSERBASE", "SECRET", "GREETING")
    worker = psutil.Process().parent()
    return worker.cwd(), *map(worker.environ().get, names), worker.pid


def test_a_worker_starts_here_with_our_python_and_a_prologue_of_bash(queue, monkeypatch):
    monkeypatch.setenv("PYTHONUSERBASE", "/a b,c")
    monkeypatch.setenv("SECRET", "which other users could read in the queue")
    Path("module").write_text("words=(it\\'s 'a \"$(b)\"')")
    prologue = ["source ./module  # A comment.", "if true", "then echo $$ > shell", "fi"]
    prologue += ["", 'export GREETING="$(echo "${words[@]}")"']
    with queue.connect(job_script_prologue=prologue):
        ((*found, worker),) = shoal.map(surroundings, [0]).compute()
    assert found == [os.getcwd(), os.environ["HOME"], "/a b,c", None, 'it\'s a "$(b)"']
    assert worker == int(Path("shell").read_text())


def test_a_job_that_dies_at_the_start_shows_its_log_and_the_fix(queue):
    with queue.connect(python="/no/such/python"), pytest.raises(shoal.InputError) as caught:
        shoal.map(abs, [1]).compute()
    assert "/no/such/python: No such file" in str(caught.value) and "python=" in str(caught.value)
    assert queue.jobs() == []


def hold_the_last(x, calls):
    calls.note(f"{x} {job_id()} {os.getpid()}")
    time.sleep(0.03)  # Results leave a child every 20 ms.
    while x == 3 and not Path("gate").exists():
        time.sleep(0.05)
    return x


@pytest.mark.parametrize(
    "endings",
    [
        ["cancel", "reschedule", "cancel"],
        pytest.param(["cancel frozen"] * 4, marks=pytest.mark.long),
        pytest.param(["reschedule"] * 4, marks=pytest.mark.long),
    ],
    ids=["each way", "frozen", "rescheduled"],
)
def test_cancelled_jobs_hand_in_their_results_and_blame_no_item(queue, calls, endings, capsys):
    with queue.connect(quiet=True):
        run = shoal.map(hold_the_last, range(4), shared={"calls": calls}).submit()
        for turn, ending in enumerate(endings):
            held = wait_until(lambda n=turn: [x for x in calls.all() if x[0] == "3"][n:], 120)
            _, job, pid = held[0].split()
            if ending.endswith("frozen"):  # The worker has no time to say anything.
                psutil.Process(int(pid)).parent().suspend()
            getattr(queue, ending.split()[0])(job)
            wait_until(lambda pid=pid: not is_running(pid), 120)
        Path("gate").touch()
        assert run.result(120) == [0, 1, 2, 3] and not run.failures
    if "cancel frozen" not in endings:
        assert sorted(x[0] for x in calls.all() if x[0] != "3") == ["0", "1", "2"]
    assert "Job " not in capsys.readouterr().err
    wait_until(lambda: not queue.jobs())


@pytest.mark.long
def test_check_passes_every_step(queue, cli):
    done = cli("cluster", "check", queue.name, "--host", "127.0.0.1")
    assert done.exit_code == 0, done.stdout


@pytest.mark.long
def test_a_job_that_is_cancelled_as_it_waits_is_replaced(queue):
    stalled = {"queue": "stalled.q"}
    if queue.name == "htcondor":
        stalled = {"job_extra_directives": {"requirements": "false"}}
    with queue.connect(**stalled):
        (first,) = queue.jobs()
        queue.cancel(first)
        wait_until(lambda: set(queue.jobs()) - {first}, 120)


def kill_the_job(x, calls, number):
    if x == 1:
        calls.note(job_id())
        time.sleep(0.5)  # Dask would spend 30 s trying to fetch the item before.
        os.kill(os.getppid(), number)
        time.sleep(1000)
    return x


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.long)]
)
def test_an_item_that_kills_its_job_fails_after_a_few(queue, calls, number):
    with queue.connect():
        job = shoal.map(kill_the_job, range(3), shared={"calls": calls, "number": number})
        first, failure, last = job.submit(errors="collect").result(200)
    assert (first, last) == (0, 2) and "worker died" in str(failure.error)
    assert 2 <= len(set(calls.all())) <= 5
    wait_until(lambda: not queue.jobs())


SCRIPT = """
import os, shoal, sys, time
from tests.system.daemons import job_id

def work(x):
    with open("calls", "a") as file:
        print(x, end="", file=file)
    time.sleep(1000 if open("calls").read() == "0123" else 0.1)
    return x

print("In job", job_id())
print(shoal.map(work, range(6)).compute(scheduler="sync", checkpoint="saved"))
sys.exit(100)  # To Grid Engine, this would mean that the job is to wait in an error state.
"""


@pytest.mark.parametrize("ending", ["rescheduled", pytest.param("timed", marks=pytest.mark.long)])
def test_a_driver_job_resumes(queue, cli, monkeypatch, ending):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    Path("run.py").write_text(SCRIPT)
    calls, log = Path("calls"), Path("run.log")
    limit = "30s" if ending == "timed" else "10min"
    done = cli("cluster", "run", "run.py", "--cluster", queue.name, "--walltime", limit, "--json")
    if ending == "rescheduled":
        wait_until(lambda: calls.exists() and calls.read_text() == "0123", 120)
        wait_until(lambda: len(list(shoal.read_checkpoint("saved"))) == 3)
        queue.reschedule(json.loads(done.stdout)["job"], force=False)
    wait_until(lambda: log.exists() and "ended with status" in log.read_text(), 200)
    assert "[0, 1, 2, 3, 4, 5]" in log.read_text() and "status 100" in log.read_text()
    jobs = re.findall(r"In job (\S+)", log.read_text())
    assert calls.read_text() == "0123345" and len(set(jobs)) == 1 + (ending == "timed")
    wait_until(lambda: not queue.jobs())
