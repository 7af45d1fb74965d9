import json
import os
from pathlib import Path

import pytest


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: cli("exec", "--cluster", "threads", *arguments)


def test_an_item_stays_one_argument(cli, run):
    done = cli("exec", "touch {} copy-of-{}.txt", "a b;touch oops", "$(touch oops)")
    assert done.exit_code == 0
    items = ["$(touch oops)", "a b;touch oops"]
    assert sorted(os.listdir()) == [*items, *(f"copy-of-{item}.txt" for item in items)]


def test_output_comes_in_input_order_byte_for_byte(run):
    done = run("--", r"printf '%s\377\n'", "b", "-n", "a")
    assert done.stdout_bytes == b"b\xff\n-n\xff\na\xff\n" and not done.stderr


def test_a_failure_is_named_and_stops_nothing(run):
    Path("b").write_text("B")
    done = run("cat {}", "a", "b")
    assert (done.exit_code, done.stdout) == (1, "B")
    assert "Failed: cat a exited with status 1." in done.stderr and "1 of 2" in done.stderr
    done = run("cat", "a", "b", "--json", "--retries", 1, "--logs", "logs", "--publish", "rm")
    found = json.loads(done.stdout)
    assert (done.exit_code, found["items"], found["failed"]) == (1, 2, 1)
    assert [(x["item"], x["step"], x["attempts"]) for x in found["results"]] == [
        ("a", "build", 2),
        ("b", None, 1),
    ]
    assert "\nB\n" in Path(found["results"][1]["log"]).read_text() and not Path("b").exists()


def test_an_item_that_takes_its_process_down_is_named(cli):
    done = cli("exec", "--cluster", "processes", 'sh -c "kill -9 $PPID" {}', "first")
    assert done.exit_code == 1 and "Failed: first: CrashError" in done.stderr


def test_items_come_from_a_file_or_from_patterns(run):
    Path("list.txt").write_bytes(b"\xef\xbb\xbfa b\r\n\r\nc\r\n")
    assert run("echo", "--from", "list.txt").stdout == "a b\nc\n"
    assert run("echo", "--files", "*.txt").stdout == "list.txt\n"
    assert run("false").exit_code == 0


def test_a_dry_run_prints_the_commands(run):
    done = run("touch {} > x", "a b", "--warm-up", "absent {}", "--dry-run")
    assert done.stdout == "absent 'a b'\ntouch 'a b' '>' x\n" and os.listdir() == []
    assert "There is no shell, so > is an argument of touch" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no-such-program {}", "a"], "no such program"),
        (["echo '{}", "a"], "No closing quotation"),
        (["echo", "a", "--from", "list"], "in one way"),
        (["echo", "--files", "*.absent"], "No file matches"),
        (["echo", "a", "--timeout", "-1"], "timeout must be"),
    ],
)
def test_bad_input_is_refused(run, arguments, message):
    done = run(*arguments)
    assert done.exit_code == 2 and message in done.stderr
