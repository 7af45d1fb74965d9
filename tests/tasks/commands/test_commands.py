import os
from pathlib import Path

import numpy as np
import pytest

import shoal
from shoal.tasks import commands
from shoal.tasks.commands import process
from tests.support import is_running, start_script, wait_until


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with shoal.connect("threads", workers=3):
        yield


def sh(script):
    return ["sh", "-c", script, "sh", "{}"]


def test_steps_run_in_order_and_only_the_build_is_retried():
    note = 'echo {0} >> "$1"; echo {0} says; '.format
    build = 'case $1 in broken) exit 3;; flaky) [ "$(grep -c build flaky)" = 2 ];; esac'
    rows = commands.run(
        sh(note("build") + build),
        ["good", "flaky", "broken", "refused"],
        warm_up=sh(note("warm") + "exit 1"),
        publish=sh(note("push") + '[ "$1" != refused ] || { echo denied >&2; exit 7; }'),
        retries=2,
    ).compute(errors="collect")
    assert rows[["ok", "step", "code", "attempts"]].to_numpy().tolist() == [
        [True, None, 0, 1],
        [True, None, 0, 2],
        [False, "build", 3, 3],
        [False, "publish", 7, 1],
    ]
    assert [Path(name).read_text().split() for name in rows["target"]] == [
        ["warm", "build", "push"],
        ["warm", "build", "build", "push"],
        ["warm", "build", "build", "build"],
        ["warm", "build", "push"],
    ]
    assert rows["stdout"][0] == rows["stdout"][1] == "warm says\nbuild says\npush says\n"
    assert rows["stderr"][3] == "denied\n" and rows["error"][3].endswith("exited with status 7")


def test_programs_that_are_missing_unusable_or_killed():
    Path("plain").touch()
    words = [["./absent"], ["./plain"], ["sh", "-c", "kill -9 $$"], ["true"], "true"]
    job = commands.run(lambda x: x, words, warm_up=lambda x: ["./absent"])
    rows = job.compute(errors="collect")
    assert rows["code"].fillna(-1).tolist() == [127, 126, 137, 0, -1]
    assert "must return a list of words" in rows["error"][4]
    with pytest.raises(shoal.ItemError, match=r"could not start './absent'") as caught:
        job.compute(scheduler="sync")
    assert isinstance(caught.value.__cause__, commands.CommandError)


def test_a_checkpoint_keeps_the_successes_alone(calls):
    job = commands.run(sh(f'echo "$1" >> {calls.path}; [ -e "$1.ok" ]'), ["a", "b", "a"])
    Path("a.ok").touch()
    first = job.compute(checkpoint="saved", errors="collect", scheduler="processes")
    assert first["code"].tolist() == [0, 1, 0] and calls.take() == ["a", "a", "b"]
    Path("b.ok").touch()
    assert job.compute(checkpoint="saved")["ok"].all() and calls.take() == ["b"]


def test_each_target_has_a_log_of_its_own_inside_the_folder():
    targets = ["api", "api", "API", "../a/b", "a_b", "", "x" * 300]
    job = commands.run(sh('printf "<$1>"; printf oh >&2; [ -n "$1" ]'), targets, logs="deep/logs")
    rows = job.compute(errors="collect")
    assert sorted(Path("deep/logs").absolute().iterdir()) == sorted(map(Path, rows["log"]))
    assert len({log.lower() for log in rows["log"]}) == 7 and rows["log"][0].endswith("/api.log")
    for target, log in zip(targets, rows["log"], strict=True):
        _, output, end = Path(log).read_text().splitlines()
        assert output == f"<{target}>oh" and end.endswith(f"status {int(not target)}")
    assert rows["stderr"].tolist() == [""] * 5 + ["<>oh", ""]


def test_targets_of_any_plain_kind_or_none_or_from_a_job():
    odd = os.fsdecode(b"caf\xe9")
    rows = commands.run("printf %s", [Path("a/b"), np.int64(3), 0.5, odd]).compute()
    assert rows["stdout"].tolist() == ["a/b", "3", "0.5", odd]
    assert commands.run("false", []).compute()["ok"].all()
    rows = commands.run("printf %s-%s {} {}", shoal.map(abs, [-1])).compute()
    assert rows["stdout"].tolist() == ["1-1"]


def test_a_timeout_ends_all_that_the_command_started(monkeypatch):
    # The clock starts once the grandchild is there, however slow the machine.
    tether = process.kill_when_cut

    def when_started(*arguments):
        tether(*arguments)
        wait_until(Path("pid").exists)

    monkeypatch.setattr(process, "kill_when_cut", when_started)
    monkeypatch.setattr(process, "_GRACE_SECONDS", 0.05)
    stubborn = sh("trap '' TERM; (sleep 600 & echo $! > new; mv new pid); sleep 600")
    job = commands.run(stubborn, ["a"], publish="touch {}", timeout=0.05)
    (row,) = job.compute(errors="collect").itertuples()
    assert (row.step, row.code) == ("build", 124) and row.error.endswith("timed out after 0.05 s")
    assert wait_until(lambda: not is_running(Path("pid").read_text())) and not Path("a").exists()


@pytest.mark.parametrize("timeout", [None, 600])
def test_a_cancelled_run_leaves_no_command_behind(timeout):
    job = commands.run(sh("sleep 600 & echo $! > new; mv new pid; wait"), ["a"], timeout=timeout)
    with job.submit(scheduler="processes"):
        wait_until(Path("pid").exists)
    assert wait_until(lambda: not is_running(Path("pid").read_text()))


@pytest.mark.slow
def test_a_killed_driver_leaves_no_command_behind(tmp_path):
    script = """
    from shoal.tasks import commands
    words = ["sh", "-c", "sleep 600 & echo $! > new; mv new pid; wait"]
    commands.run(words, ["a"], timeout=600).compute(scheduler="threads")
    """
    with start_script(tmp_path, script) as driver:
        try:
            wait_until(Path("pid").exists)
        finally:
            driver.kill()
    assert wait_until(lambda: not is_running(Path("pid").read_text()))


def test_a_resume_may_have_other_limits_and_may_start_to_keep_logs(calls):
    def resume(stale="raise", **settings):
        script = sh(f'echo "$1" >> {calls.path}; [ "$1" = good ]')
        job = commands.run(script, ["good", "bad"], **settings)
        job.compute(checkpoint="saved", errors="collect", stale=stale)
        return calls.take()

    assert resume() == ["bad", "good"]
    assert resume(retries=1, timeout=600) == ["bad", "bad"]
    assert resume("keep", logs="logs") == ["bad"]
    with pytest.raises(shoal.CheckpointError):
        resume(logs="logs", publish="true")


def test_a_resume_tells_a_commands_own_changes_from_other_peoples():
    for name in ("edited", "removed", "read"):
        Path(name).write_text("a")
    script = 'case $1 in edited) printf b >> "$1";; removed) rm "$1";; read) cat "$1";; esac'
    job = commands.run(sh(script), ["edited", "removed", "read"])
    job.compute(checkpoint="saved")
    Path("read").write_text("new")
    assert job.compute(checkpoint="saved")["stdout"].tolist() == ["", "", "new"]
    assert Path("edited").read_text() == "ab"
