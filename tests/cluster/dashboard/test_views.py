"""Each view in a browser, of runs on a cluster of several processes."""

import csv
import ctypes
import re
import time

import pytest

import shoal
from tests.browser import fits, shows
from tests.support import fetch, start_script, wait_until

pytestmark = pytest.mark.slow

FOLDER = "/data/" + "survey/" * 80


@pytest.fixture
def page(tab, cluster):
    with shoal.connect(cluster, quiet=True) as connection:
        tab.page.goto(connection.dashboard_url)
        yield tab.page
    assert not tab.problems


def row_of(page, name):
    return page.locator("li.stage", has=page.locator(f".name > :text-is('{name}')"))


def test_a_pipeline_is_a_graph_with_its_slowest_stage_and_a_then_is_not_the_end(page, calls):
    def load(x):
        return bytes(100_000)

    def score(content):
        time.sleep(0.1)

    def summarise(scores, sizes):
        wait_until(calls.all)

    loaded = shoal.map(load, range(20))
    with (
        loaded.map(score, name="score")
        .then(summarise, loaded.map(len, name="size"))
        .submit() as run
    ):
        shares = []
        wait_until(
            lambda: shares.append(run.progress.share) or "in summarise" in run.progress.place
        )
        assert shares == sorted(shares) and 0.5 < run.progress.share < 0.9
        shows(page, "#running-now", "a then function")
        assert "wait_until(calls.all)" in page.text_content("#running-now pre")
        assert "holds the rest up" in row_of(page, "summarise").inner_text()
        assert page.inner_text(".title .state") == "running" and not page.locator("#left").count()
        calls.note("enough")
        run.result()
    shows(page, ".title .state", "finished")
    inputs = [row_of(page, x).get_attribute("title") for x in ("load", "score", "summarise")]
    assert inputs == ["", "After load", "After score, size"]
    assert page.locator(".rail path").count() == 11  # Four edges, two of which pass a row.
    assert re.search(r"finished.*20 of 20 items.*1\.9\d MiB", row_of(page, "load").text_content())
    assert re.search(r"median 1\d\d ms.*on average", row_of(page, "score").text_content())
    page.click("#stages button:text-is('score')")
    assert "item of score" in page.inner_text("#spread h2") and fits(page)


def test_a_fit_has_its_name_its_iteration_and_a_row_for_each_half_step(page):
    import numpy as np

    from shoal.tasks import factors

    factors.ALS(factors=4, iterations=6, tolerance=0).fit(np.eye(9))
    shows(page, "#place", "6/6 iterations")
    assert page.inner_text("h1") == "factors_fit"
    assert "6 rounds" in row_of(page, "factors_solve_users").inner_text()


def reject(path):
    print("reading", number := int(path[-2:]))
    if number % 5:
        raise ValueError(f"bad header {number}")
    raise OSError("truncated")


@pytest.mark.parametrize("where", ["page", "report"])
def test_every_failure_can_be_reached_searched_and_saved(page, where, tmp_path):
    paths = [f"={FOLDER}frame_{number:02}" for number in range(60)]
    (run := shoal.map(reject, paths).submit(errors="collect")).result()
    if where == "report":
        run.report(tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
    shows(page, "#failures .heading", "48")
    assert page.inner_text(".title .state") == "all failed"
    for cause in page.locator("#failures .heading").all():
        cause.click()
    reached = set(page.locator("#failures summary code").all_text_contents())
    while (more := page.locator("#failures button:text-is('Next'):enabled")).count():
        more.first.click()
        reached.update(page.locator("#failures summary code").all_text_contents())
    assert reached == set(paths)

    page.fill("#failures input", "Reading 37")
    assert "1 of 60 match" in page.inner_text("#failures h2")
    page.click("#failures summary")
    item, traceback, output = page.locator("#failures pre").all_inner_texts()
    assert (item, output.strip()) == (paths[37], "reading 37") and "in reject" in traceback
    assert fits(page)
    end = page.locator("#failures summary code > :last-child")
    box = end.bounding_box()
    assert end.inner_text().endswith("frame_37") and box["x"] + box["width"] <= 360

    page.fill("#failures input", "truncated")
    with page.expect_download() as download:
        page.click("text=Download CSV")
    with open(download.value.path(), newline="") as file:
        assert sorted(row["item"] for row in csv.DictReader(file)) == [f"'{x}" for x in paths[::5]]


def test_a_retry_that_hangs_in_native_code_shows_its_stack_and_is_a_stall(page, calls, monkeypatch):
    def download(x):
        time.sleep(0.06)
        if x == 5 and calls.note(x) == 1:
            raise ConnectionError
        if x == 5:
            print("waiting for the licence")
            ctypes.PyDLL(None).sleep(1000)  # It holds the GIL.

    monkeypatch.setattr("shoal.pipeline.monitor.diagnosis._QUIET_SECONDS", 1)
    monkeypatch.setattr("shoal.pipeline.monitor.running._CORES_IN_USE", 100)
    with shoal.map(download, range(8)).submit(retries=1):
        line = download.__code__.co_firstlineno + 6
        shows(page, "#findings", f"and is at test_views.py, line {line}, in download")
        assert "The run has stalled" in page.inner_text("#findings")
        stack, output = page.locator("#running-now pre").all_text_contents()
        assert "sleep(1000)" in stack and output == "waiting for the licence\n"
        assert page.inner_text("#running") == "1" and not page.locator("#left").count()
        assert "Item 5, attempt 2" in page.inner_text("#running-now") and len(calls.all()) == 2
        with monkeypatch.context() as cut_off:
            cut_off.setattr("shoal.cluster.dashboard.runs.SILENT_SECONDS", 1)
            cut_off.setattr("shoal.pipeline.monitor.publish.as_json", lambda _: 1 / 0)
            shows(page, "#findings", "The driver has gone silent")
            assert page.inner_text(".title .state").startswith("silent for")


def test_two_runs_share_two_workers_and_a_report_says_when_it_was_made(page, calls, tmp_path):
    def hold(_):
        wait_until(calls.all)

    with shoal.map(hold, range(2), name="first").submit() as first:
        shows(page, "#running", "2")
        for number in range(40):
            shoal.map(abs, [], name=f"empty {number}").compute()
        with shoal.map(abs, range(9), name="second").submit() as second:
            shows(page, "#runs a:has-text('second')", "waiting")
            assert page.inner_text("h1") == "first"
            assert page.locator("#runs a b").all_text_contents()[:3] == [
                "second",
                "first",
                "empty 39",
            ]
            page.click("#runs a:has-text('second')")
            shows(page, "#place", "waiting for workers that other work holds")
            shows(page, "#took", re.compile("0:0[4-9]"))
            assert page.inner_text("#running") == "0"
            assert (first.progress.running, second.progress.running) == (2, 0)
            first.report(tmp_path / "report.html")
            calls.note("enough")
            first.result(), second.result()
    shows(page, ".title .state", "finished")
    assert not page.locator("#findings").count()
    page.goto((tmp_path / "report.html").as_uri())
    title = page.inner_text(".title")
    assert "was running" in title and "as it was at" in title and "ago" not in title


def test_the_address_names_its_run_and_an_unknown_one_says_so(page):
    shoal.map(int, "12x", name="older").compute(errors="collect")
    shows(page, "h1", "older")
    older = page.url
    shoal.map(abs, [1], name="newer").compute()
    shows(page, "h1", "newer")
    assert re.search(r"#\w{16}$", page.url) and page.url != older
    entry = page.inner_text("#runs a:has-text('older')")
    assert re.search(r"finished, 1 failed\s+2 of 3 items\s+\d+:\d\d:\d\d", entry)
    page.goto(older)
    page.reload()
    shows(page, "h1", "older")
    page.goto(older.partition("#")[0] + "#0123")
    shows(page, "main", "There is no run 0123 here")
    page.click("text=Follow the latest run")
    shows(page, "h1", "newer")


def test_fifty_stages_and_many_failures_make_a_small_page(page):
    job = shoal.map(int, ["1", *["x"] * 2500], name="parse").drop_failures().then(list)
    for number in range(50):
        job = shoal.map(abs, job, name=f"stage {number}")
    job.compute(errors="collect")
    shows(page, ".title .state", "finished, 2,500 failed")
    shows(page, "#failures .heading", "2,500")
    page.click("#failures .heading")
    page.click("#failures button:text-is('Last')")
    assert "2,491 to 2,500 of 2,500" in page.inner_text("#failures")
    assert page.locator("li.stage").count() == 51 and page.locator("main *").count() < 2000


@pytest.mark.parametrize(
    ("target", "is_hidden"), [("local", False), ("own", False), ("threads", True)]
)
def test_the_page_shows_the_end_of_a_script_whose_server_then_closes(
    tab, tmp_path, target, is_hidden
):
    source = """
        import shoal, sys
        target, where = sys.argv[1], {"dashboard_address": "127.0.0.1:0"}
        if target == "own":
            from distributed import Client
            own = {"processes": False, "protocol": "tcp", "worker_dashboard_address": "127.0.0.1:0"}
            target, where = Client(host="127.0.0.1", n_workers=1, **own, **where), {}
        connection = shoal.connect(target, dashboard=True, **where)
        items = (sys.stdin.read() or x for x in "12x")
        print(connection.dashboard_url, flush=True)
        shoal.map(int, items).compute(errors="collect")
    """
    page = tab.page
    page.add_init_script(f"Object.defineProperty(document, 'hidden', {{value: {is_hidden:d}}})")
    with start_script(tmp_path, source, target, stdin=-1) as script:
        url = script.stdout.readline().strip()
        wait_until(lambda: "running" in fetch(f"{url}/runs.json"))
        page.goto(url)
        shows(page, ".title .state", "running")
        script.stdin.close()
    assert page.inner_text(".title .state") == "finished, 1 failed"
    assert "ValueError" in page.inner_text("#failures .heading")
