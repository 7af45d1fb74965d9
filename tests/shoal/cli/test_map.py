import json
import subprocess
import sys

import pytest

MODULE = """
import ctypes, dataclasses, datetime, numpy

@dataclasses.dataclass
class Reading:
    day: datetime.date
    values: object

def measure(text):
    print(f"measuring {text}")
    if text == "crash":
        ctypes.string_at(0)
    if text == "set":
        return {1}
    return Reading(datetime.date(2020, 1, int(text)), numpy.array([1, numpy.nan]))
"""


@pytest.fixture
def shoal_map(tmp_path):
    (tmp_path / "mine.py").write_text(MODULE)

    def run(*arguments, stdin=""):
        command = [sys.executable, "-P", "-m", "shoal", "map", *arguments]
        return subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, text=True)

    return run


def records(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("cluster", ["threads", "processes"])
def test_writes_a_line_an_item_and_keeps_prints_out_of_them(shoal_map, cluster):
    done = shoal_map("mine:measure", "3", "007", "--cluster", cluster)
    assert done.returncode == 0 and "measuring 3" in done.stderr
    assert records(done.stdout) == [
        {"index": 0, "item": "3", "result": {"day": "2020-01-03", "values": [1, None]}},
        {"index": 1, "item": "007", "result": {"day": "2020-01-07", "values": [1, None]}},
    ]


def test_a_file_that_the_users_module_leaves_open_is_flushed(shoal_map, tmp_path):
    source = "log = open('log.txt', 'w')\ndef note(text):\n    log.write(text)\n"
    (tmp_path / "untidy.py").write_text(source)
    assert shoal_map("untidy:note", "a", "b", "--cluster", "sync").returncode == 0
    assert (tmp_path / "log.txt").read_text() == "ab"


@pytest.mark.slow
def test_failed_items_are_lines_too_and_give_status_1(shoal_map):
    done = shoal_map("mine.py:measure", "x", "crash", "set", "1")
    errors = [record.get("error", "") for record in records(done.stdout)]
    assert done.returncode == 1 and "3 of 4 items failed" in done.stderr
    assert "ValueError" in errors[0] and "SIGSEGV" in errors[1] and "JSON" in errors[2]
    assert not errors[3]


@pytest.mark.slow
def test_reads_standard_input_or_a_file(shoal_map, tmp_path):
    text = "\ufeffa b\r\n\r\nété\r\n"
    (tmp_path / "items.txt").write_bytes(text.encode("utf-16-le"))
    for done in (
        shoal_map("builtins:len", stdin=text),
        shoal_map("builtins:len", "--from", "items.txt"),
    ):
        assert [(r["item"], r["result"]) for r in records(done.stdout)] == [("a b", 3), ("été", 3)]
    done = shoal_map("builtins:sum", "--json-items", "--json", stdin="[1, 2]\n")
    assert json.loads(done.stdout)["results"] == [{"index": 0, "item": [1, 2], "result": 3}]


def test_answers_each_line_as_it_comes_and_ends_with_the_input_still_open():
    command = [sys.executable, "-m", "shoal", "map", "builtins:int", "--max-failures", "0"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:
        process.stdin.write("12\n")
        assert json.loads(process.stdout.readline())["result"] == 12
        process.stdin.write("x\n")
        assert process.wait(60) == 1
        assert process.stderr.read().startswith("Error: Stopped after")


@pytest.mark.slow
def test_resumes_and_writes_a_file(shoal_map, tmp_path):
    flags = ["--checkpoint", "saved", "--out", "out.jsonl", "--json"]
    shoal_map("mine:measure", "1", *flags)
    done = shoal_map("mine:measure", "2", "1", *flags)
    assert json.loads(done.stdout) == {"items": 2, "failed": 0}
    assert "measuring 2" in done.stderr and "measuring 1" not in done.stderr
    assert [record["item"] for record in records((tmp_path / "out.jsonl").read_text())] == [
        "2",
        "1",
    ]
    (tmp_path / "edited.py").write_text("def measure(text): return 0")
    refused = shoal_map("edited:measure", "1", *flags)
    assert refused.returncode == 2 and "--stale redo" in refused.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mine", "1"], "module:function"),
        (["absent:f", "1"], "absent"),
        (["mine:absent", "1"], "absent"),
        (["mine:measure", "--from", "absent.txt"], "absent.txt"),
        (["mine:measure", "{", "--json-items"], "not JSON"),
        (["mine:measure", "1", "--timeout", "1", "--cluster", "sync"], "timeout"),
        (["mine:measure", "1", "--workers", "0"], "workers"),
    ],
)
def test_bad_input_is_one_line_and_leaves_the_old_output(shoal_map, tmp_path, arguments, cause):
    (tmp_path / "out.jsonl").write_text("old")
    done = shoal_map(*arguments, "--out", "out.jsonl")
    assert done.returncode == 2 and cause in done.stderr and done.stderr.count("\n") == 1
    assert (tmp_path / "out.jsonl").read_text() == "old"


def test_items_from_file_patterns(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    for name in ("a1", "a22", "b333", "c"):
        (tmp_path / name).write_text(name)
    command = ["map", "os.path:getsize", "--cluster", "sync", "--files"]
    lines = map(json.loads, cli(*command, "{b,a}*&upto=1", "--files", "c").stdout.splitlines())
    assert [(x["item"], x["result"]) for x in lines] == [("b333", 4), ("a1", 2), ("c", 1)]
    for more, message in [(["d*"], "No file matches"), (["c", "item"], "--files")]:
        refused = cli(*command, *more)
        assert refused.exit_code == 2 and message in refused.stderr


def test_results_keep_their_values_and_labels(cli, tmp_path, monkeypatch):
    source = "import numpy as np, pandas as pd\ndef make(text):\n    return eval(text)\n"
    (tmp_path / "makes_values.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    items = ["np.array([1], 'M8[ns]')", "pd.Series({'a': 1})", "np.inf", "{1: 0, '1': 0}"]
    *found, clash = records(cli("map", "makes_values:make", *items, "--cluster", "sync").stdout)
    expected = [["1970-01-01T00:00:00.000000001"], {"a": 1}, float("inf")]
    assert [x["result"] for x in found] == expected and "one name" in clash["error"]
