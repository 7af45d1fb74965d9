"""`shoal.item_folder`: what an item leaves there is its own, lasts, and never outlives its use."""

import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import pytest

import shoal
from tests.support import start_script, wait_until


def attempts(label=""):
    """Count the calling item's attempts, and return what its earlier ones have noted."""
    with (shoal.item_folder() / "notes").open("a+") as file:
        file.write(f"{label};")
        file.seek(0)
        return file.read()


def third_time(x):
    if (notes := attempts(x)).count(";") < 3:
        raise ValueError(notes)
    return notes


def left_in(folder):
    return list(Path(folder).rglob("notes"))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("checkpoint", [None, "saved"])
def test_it_outlives_a_retry_and_goes_when_the_item_is_done(scheduler, checkpoint, calls):
    def work(x):
        calls.note(shoal.item_folder())
        return third_time(x)

    found = shoal.map(work, ["a", "b", "a"]).compute(retries=2, checkpoint=checkpoint)
    assert found == ["a;a;a;", "b;b;b;", "a;a;a;"]
    assert len(folders := set(calls.all())) == 3 and not any(map(os.path.exists, folders))


def test_it_goes_while_other_items_still_run(calls):
    def work(x):
        calls.note(shoal.item_folder())
        return x == 0 or wait_until(lambda: not os.path.exists(calls.all()[0]))

    assert shoal.map(work, range(2)).compute(scheduler="sync") == [True, True]


def test_it_outlives_a_crash_and_a_timeout(isolating):
    def work(how):
        if (notes := attempts()) == ";":
            os._exit(1) if how == "crash" else threading.Event().wait()
        return notes

    assert shoal.map(work, ["crash", "hang"]).compute(retries=1, timeout=3) == [";;", ";;"]


@pytest.mark.parametrize("checkpoint", [None, "saved"])
def test_each_step_and_each_record_has_its_own(scheduler, checkpoint):
    job = shoal.map(attempts, "ab").map(attempts).flat_map(lambda x: [attempts(x), "z"])
    job = job.map(attempts).filter(lambda _: attempts() == ";").map(attempts)
    assert job.compute(checkpoint=checkpoint) == ["a;;;;;", "z;;", "b;;;;;", "z;;"]
    assert dask.compute(job)[0] == ["a;;;;;", "z;;", "b;;;;;", "z;;"]


def test_equal_stages_that_run_at_once_do_not_share(calls):
    def work(x):
        calls.note(notes := attempts(x))
        wait_until(lambda: len(calls.all()) >= 2)
        return notes

    jobs = shoal.map(work, "a"), shoal.map(work, "ab")
    with shoal.connect("threads", workers=4):
        assert shoal.compute(*jobs, checkpoint="saved") == (["a;"], ["a;", "b;"])


def test_a_loop_inside_an_item_has_its_own(scheduler):
    def work(_):
        inner = shoal.Parallel(n_jobs=2)(shoal.delayed(attempts)(x) for x in "ab")
        with pytest.raises(shoal.InputError, match="on each item"):
            shoal.map(attempts, "x").then(attempts).compute()
        return attempts("own"), inner, shoal.map(attempts, "x").compute(), attempts("after")

    assert shoal.map(work, [0]).compute() == [("own;", ["a;", "b;"], ["x;"], "own;after;")]


def test_only_an_item_has_one(scheduler):
    def on_a_thread(_):
        with ThreadPoolExecutor() as pool:
            pool.submit(shoal.item_folder).result()

    with pytest.raises(shoal.InputError, match="not in setup"):
        shoal.item_folder()
    for job in (shoal.map(abs, [1], setup=shoal.item_folder), shoal.map(on_a_thread, [1])):
        with pytest.raises(shoal.ItemError, match="not in setup"):
            job.compute()
    with pytest.raises(shoal.ItemError, match="your own Dask graph"):
        shoal.submit(dask.delayed(attempts)()).result()


def test_a_key_function_has_its_own():
    job = shoal.map(str, ["ab"]).flat_map(list).map(attempts).group_by(lambda _: attempts("key"))
    assert job.compute(scheduler="sync") == [("key;", ["a;", "b;"])]


def test_a_step_whose_input_is_not_as_before_is_refused(scheduler):
    drawn = shoal.map(lambda _: os.urandom(8).hex(), [0])
    (failure,) = drawn.map(third_time).compute(retries=1, errors="collect")
    assert "put .saved() after them" in str(failure.error)
    (notes,) = drawn.saved().map(third_time).compute(retries=2)
    assert notes == notes[:17] * 3


def test_a_record_that_changes_a_shared_input_keeps_its_state_and_spoils_no_others(scheduler):
    def work(x, seen):
        before = "".join(seen)
        seen.append(x)
        return third_time(before + x)

    job = shoal.map(str, ["ab"]).flat_map(list).map(work, shared={"seen": []})
    assert [run(job) for _ in range(3)][-1] == ["a;a;a;", "b;b;b;"]


def test_a_failure_is_replayed_with_an_empty_one():
    (failure,) = shoal.map(third_time, "a").compute(errors="collect", retries=1)
    with pytest.raises(ValueError, match=r"^a;$"):
        failure.replay()


def run(job, **options):
    results = job.compute(checkpoint="saved", errors="collect", **options)
    return [str(x.error) if isinstance(x, shoal.Failure) else x for x in results]


def test_with_a_checkpoint_it_follows_its_item_from_run_to_run(scheduler):
    assert run(shoal.map(third_time, "ab")) == ["a;", "b;"]
    assert run(shoal.map(third_time, "cbab")) == ["c;", "b;b;", "a;a;", "b;"]
    assert run(shoal.map(third_time, "a")) == ["a;a;a;"]
    assert len(left_in("saved")) == 3


def test_it_follows_its_item_to_another_stage_of_the_same_work():
    a, b = shoal.map(third_time, "a"), shoal.map(third_time, "b")
    shoal.compute(a, b, checkpoint="saved", errors="collect")
    found = shoal.compute(b, a, checkpoint="saved", errors="collect")
    assert [str(x.error) for (x,) in found] == ["b;b;", "a;a;"]


def test_a_seeded_item_that_has_moved_starts_again():
    def work(x, rng):
        return third_time(x)

    assert run(shoal.map(work, "a", seed=1)) == ["a;"]
    assert run(shoal.map(work, "ba", seed=1)) == ["b;", "a;"]


def test_a_record_that_failed_keeps_it():
    job = shoal.map(str, ["ab"]).flat_map(list).map(lambda x: x if x == "a" else third_time(x))
    assert [run(job) for _ in range(3)] == [["a", "b;"], ["a", "b;b;"], ["a", "b;b;b;"]]
    assert not left_in("saved")


def test_it_is_stale_as_a_saved_result_would_be():
    def job(version):
        return shoal.map(lambda x, version: third_time(x), "a", shared={"version": version})

    assert run(job(1)) == ["a;"]
    with pytest.raises(shoal.CheckpointError, match="`version`"):
        run(job(2))
    assert run(job(2), stale="keep") == ["a;a;"]
    assert run(job(3), stale="redo") == ["a;"]
    assert len(left_in("saved")) == 1


def read_before(_):
    return third_time(Path("input").read_text())


def read_after(_):
    shoal.item_folder()
    return read_before(_)


def by_a_program(_):
    shoal.item_folder()
    return third_time(subprocess.check_output(["cat", "./input"], text=True))


@pytest.mark.parametrize("work", [read_before, read_after, by_a_program])
def test_it_is_emptied_if_the_item_had_read_what_has_changed(work, monkeypatch):
    Path("input").write_text("x")
    job = shoal.map(work, [0])
    assert run(job) == ["x;"]
    Path("input").write_text("x")  # As it was.
    assert run(job) == ["x;x;"]
    Path("input").write_text("new")
    assert run(job, stale="keep") == ["new;"]


def test_an_input_that_is_edited_while_the_item_runs_is_still_an_input():
    def work(path):
        notes = attempts(Path(path).read_text())
        os.system("echo edited | tee -a inpu?.txt")  # Stands for the user.
        raise ValueError(notes)

    Path("input.txt").write_text("x")
    job = shoal.map(work, ["./input.txt"])
    assert [run(job), run(job)] == [["x;"], ["xedited\n;"]]


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_it_goes_with_a_project_that_is_moved_or_copied(tmp_path, monkeypatch, relocate):
    job = shoal.map(lambda _: third_time(Path("input").absolute().read_text()), [0])
    (tmp_path / "a").mkdir()
    monkeypatch.chdir(tmp_path / "a")
    Path("input").write_text("x")
    assert run(job) == ["x;"]
    monkeypatch.chdir(relocate(tmp_path / "a", tmp_path / "b"))
    assert run(job) == ["x;x;"]
    Path("input").write_text("new")
    assert run(job, stale="keep") == ["new;"]


def test_it_is_emptied_if_a_variable_or_what_setup_read_has_changed(monkeypatch):
    def setup():
        return {"text": Path(os.environ["WHICH"]).read_text()}

    Path("input").write_text("x")
    monkeypatch.setenv("WHICH", "input")
    monkeypatch.setenv("RATE", "1")
    job = shoal.map(lambda _, text: third_time(text + os.environ["RATE"]), [0], setup=setup)
    assert run(job) == ["x1;"]
    monkeypatch.setenv("RATE", "2")
    assert run(job, stale="keep") == ["x2;"]
    Path("input").write_text("new")
    assert run(job, stale="keep") == ["new2;"]


def test_a_result_depends_on_what_only_an_earlier_attempt_read():
    def work(name):
        if not (state := shoal.item_folder() / "notes").exists():
            state.write_text(Path(f"{name}.txt").read_text())
            os._exit(1)
        return state.read_text()

    Path("a.txt").write_text("old")
    assert run(shoal.map(work, "a"), retries=1) == ["old"]
    Path("a.txt").write_text("newer")
    assert run(shoal.map(work, "a"), retries=1) == ["newer"]


def test_an_items_own_outputs_do_not_empty_it():
    def work(_, log):
        notes = attempts()
        Path("copy").write_text(Path("copy").read_text() + "more")
        subprocess.run(["sh", "-c", 'echo more >> "$0"', log], check=True)
        return notes if notes == ";;;;" else os._exit(1)

    for name in ("copy", "old.log"):
        Path(name).write_text("from an earlier day")
    job = shoal.map(work, [0], ["./old.log"])
    assert ";;;;" in [run(job)[0] for _ in range(4)]


@pytest.mark.slow
def test_it_outlives_a_killed_driver_but_only_with_a_checkpoint(tmp_path):
    script = """
        import shoal, subprocess, sys, time

        def work(x):
            with (shoal.item_folder() / "notes").open("a") as file:
                file.write("x")
            subprocess.run(["sh", "-c", 'date +%N > "$0"; sleep 2.5', "./fit.log"])
            print((shoal.item_folder() / "notes").read_text(), flush=True)
            time.sleep(int(sys.argv[2]))

        shoal.map(work, [0]).compute(checkpoint=sys.argv[1] or None, progress=False)
    """
    Path("fit.log").write_text("An earlier day's, which the item's program replaces.")
    (temporary := tmp_path / "temporary").mkdir()
    for checkpoint, second in [("saved", "xx"), ("", "x")]:
        with start_script(tmp_path, script, checkpoint, 600, TMPDIR=str(temporary)) as driver:
            assert driver.stdout.readline() == "x\n"
            driver.send_signal(signal.SIGKILL)
        with start_script(tmp_path, script, checkpoint, 0, TMPDIR=str(temporary)) as driver:
            assert driver.communicate()[0] == f"{second}\n"
    assert not left_in(tmp_path)
