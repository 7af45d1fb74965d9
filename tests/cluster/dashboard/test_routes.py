"""What programs read: runs.json, the metrics, `shoal status`, timings and notebook views."""

import json
import os
import signal
import time
import tracemalloc
import urllib.error

import dask
import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import shoal
from shoal.cluster.dashboard.runs import RunRegistry
from shoal.pipeline.monitor.failures import rows_in
from shoal.pipeline.monitor.status import runs_at
from tests.support import fetch, run_script, start_script, wait_until

MARKUP = '<img src=x onerror=alert(1)>"} 1\n\\'
COUNTS = ("name", "state", "total", "done", "failed")


@pytest.fixture(params=["alone", "cluster"])
def url(request):
    target = request.getfixturevalue("cluster") if request.param == "cluster" else "processes"
    with shoal.connect(target, dashboard=True) as connection:
        yield connection.dashboard_url


def listed(url):
    return json.loads(fetch(f"{url}/runs.json"))


def latest(url):
    return json.loads(fetch(f"{url}/runs/{listed(url)[-1]['id']}.json"))


def inverse(x):
    return 1 / x


def test_counts_are_final_when_the_result_is_and_the_metrics_agree(url):
    shoal.map(inverse, range(5), name=MARKUP).compute(errors="collect")
    with pytest.raises(shoal.ItemError):
        shoal.map(inverse, [0]).compute()
    shoal.map(inverse, [1], name="unlisted").compute(dashboard=False)
    shoal.submit(dask.delayed(inverse)(dask.delayed(abs)(2))).result()
    runs = listed(url)[-3:]
    assert [[run[key] for key in COUNTS] for run in runs] == [
        [MARKUP, "finished", 5, 4, 1],
        ["inverse", "failed", 1, 0, 1],
        ["inverse", "finished", 2, 2, 0],
    ]
    samples = {
        sample.name: (sample.labels["name"], sample.value)
        for family in text_string_to_metric_families(fetch(f"{url}/metrics"))
        for sample in family.samples
        if sample.labels.get("run") == runs[0]["id"]
    }
    assert [samples[f"shoal_items_{key}"] for key in COUNTS[2:]] == [(MARKUP, n) for n in (5, 4, 1)]


def test_no_route_changes_anything(url):
    shoal.map(abs, [1]).compute()
    before = listed(url)
    for tail in ("", "/runs.json", "/metrics", f"/runs/{before[-1]['id']}.json"):
        for method in ("POST", "PUT", "DELETE"):
            with pytest.raises(urllib.error.HTTPError, match=r"405|501"):
                fetch(url + tail, method=method, data=b"")
    for tail in ("/runs/unknown.json", "/static/page.css"):
        with pytest.raises(urllib.error.HTTPError, match="404"):
            fetch(url + tail)
    assert listed(url) == before


def test_a_workers_figures_include_its_children(url, calls):
    def hold(_):
        ballast = np.ones(50_000_000)
        while not calls.all():
            ballast[:1000].sum()

    def busiest():
        workers = latest(url)["workers"] if listed(url)[-1:] else []
        return any(worker["memory"] > 400e6 and worker["cpu"] > 0.05 for worker in workers)

    with shoal.map(hold, ["mine"]).submit() as run:
        wait_until(busiest)
        (running,) = wait_until(lambda: latest(url)["running_now"])
        assert (running["index"], running["item"]) == (0, "'mine'") and running["seconds"] > 0
        calls.note("enough")
        run.result()


@pytest.mark.slow
def test_a_million_items_with_many_failures_make_little_data():
    kinds = [type(f"Error{number}", (Exception,), {}) for number in range(100)]

    def work(x):
        if x % 10 == 0:  # Long texts, which JSON must escape.
            error = kinds[x // 10 % 100]('"é' * 5000 if x < 5000 else x)
            raise error  # Python parses this line for each traceback.

    with shoal.connect("sync", dashboard=True) as connection:
        shoal.map(work, range(1_000_000)).compute(errors="collect", progress=False)
        url = connection.dashboard_url
        assert len(fetch(f"{url}/runs/{listed(url)[0]['id']}.json").encode()) < 1e6
        run = latest(url)
        (whole,) = runs_at(url, with_failures=True)
    assert [group["count"] for group in run["failures"]] == [1000] * 20
    assert [row.item for row in rows_in(whole["failure_log"])] == [*map(str, range(0, 10**6, 10))]
    assert sum(count for _, _, count in run["spread"]) == 1_000_000


def test_the_scheduler_keeps_a_bounded_history():
    registry = RunRegistry()
    registry.publish({"id": "live", "state": "running"}, "{}")
    for number in range(1200):
        registry.publish({"id": f"r{number}", "state": "finished"}, "x" * 100_000)
    ids = [run["id"] for run in json.loads(registry.respond("/shoal/runs.json").body)]
    kept = [run for run in ids if registry.respond(f"/shoal/runs/{run}.json").status == 200]
    assert len(ids) == 1001 and len(kept) < 200 and (kept[0], kept[-1]) == ("live", "r1199")


def test_failures_take_little_of_the_schedulers_memory_and_few_of_its_files():
    registry, batch, before = RunRegistry(), json.dumps(["x" * 200_000]), psutil.Process().num_fds()
    tracemalloc.start()
    for number in range(150):
        assert registry.publish({"id": f"r{number}", "state": "finished"}, "{}") == 0
        assert registry.add_failures(f"r{number}", 0, 7, batch) == 7
        assert registry.add_failures(f"r{number}", 0, 7, batch) == 7  # Sent twice, it counts once.
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < 5e6 and psutil.Process().num_fds() - before <= 110
    bodies = [registry.respond(f"/shoal/runs/{x}/failures/0.jsonl").body for x in ("r0", "r149")]
    assert bodies == [b"", f"{batch}\n".encode()]


def test_one_run_can_ask_for_the_page(tmp_path):
    source = """
        import shoal, sys
        shoal.map(abs, range(3)).compute(dashboard=True)
        print(flush=True)
        sys.stdin.read()
    """
    with start_script(tmp_path, source, stdin=-1) as script:
        url = script.stderr.readline().removeprefix("Dashboard: ").strip()
        script.stdout.readline()
        assert listed(url)[0]["done"] == 3


@pytest.mark.slow
def test_status_shows_a_live_run_and_then_that_it_was_killed(tmp_path, cli, cluster, monkeypatch):
    source = """
        import shoal, sys, time
        def work(x):
            time.sleep(1000 * (x == "hang"))
            return 1 / x
        job = shoal.map(work, [1, 2, 0, "hang"], name="night \\x1b[2J")
        job.compute(scheduler=sys.argv[1], checkpoint="saved", errors="collect")
    """
    places = [tmp_path / "saved", cluster.dashboard_link, cluster.scheduler.address]

    def status(place):
        return json.loads(cli("status", place, "--json").stdout or "{}")

    with start_script(tmp_path, source, cluster.scheduler.address) as driver:
        try:
            for place in places:
                wait_until(
                    lambda p=place: [status(p).get(x) for x in COUNTS[1:]] == ["running", 4, 2, 1]
                )
            wait_until(
                lambda: 'time.sleep(1000 * (x == "hang"))' in cli("status", places[0]).stdout
            )
            assert "3: 'hang'" in cli("status", places[0]).stdout
            driver.send_signal(signal.SIGSTOP)
            monkeypatch.setattr("shoal.cluster.dashboard.runs.SILENT_SECONDS", 1)
            for place in places:
                wait_until(lambda p=place: "driver has gone silent" in cli("status", p).stdout)
        finally:
            driver.kill()
    for place in places:
        wait_until(lambda p=place: status(p)["state"] == "killed")
        assert "return 1 / x" in cli("status", place, "--full").stdout
    text = cli("status", places[0], "--report", tmp_path / "report.html").stdout
    assert text.startswith("night ?[2J: 2/4 items, 1 failed") and "killed after" in text
    assert "2 results are saved. Run it again" in text and "ZeroDivisionError at script.py" in text
    assert '"killed"' in (tmp_path / "report.html").read_text()


def test_status_shows_a_finished_run_and_refuses_other_places(tmp_path, cli):
    for _ in range(2):
        shoal.map(abs, range(4)).compute(checkpoint=tmp_path / "saved", scheduler="sync")
    assert cli("status", tmp_path / "saved").stdout.startswith(
        "abs: 4/4 items, 4 resumed, finished"
    )
    (tmp_path / "saved" / "status.json").write_text('{"version": 1, "sta')
    for place, words in [("saved", "4 results"), (".", "no checkpoint"), ("gone", "no checkpoint")]:
        done = cli("status", tmp_path / place)
        assert done.exit_code == 2 and words in done.stderr


def test_a_command_writes_its_report_also_when_items_fail(tmp_path, cli):
    report = tmp_path / "report.html"
    done = cli("map", "builtins:int", "1", "x", "--report", report, "--dashboard")
    assert done.exit_code == 1 and "Dashboard: http://127.0.0.1" in done.stderr
    assert "invalid literal for int()" in report.read_text()
    refused = cli("map", "builtins:int", "1", "--report", tmp_path / "no" / "report.html")
    assert refused.exit_code == 2 and refused.stdout == ""


def test_timings_have_a_row_for_each_unit(scheduler):
    def nap(x):
        time.sleep(0.3 if x == 40 else 0)
        return 1 / (x - 7)

    began = time.time()
    run = shoal.map(nap, range(500), cost=np.arange(500) % 9).submit(errors="collect")
    run.result()
    timings = run.timings()
    assert timings["index"].tolist() == list(range(500)) and set(timings.stage) == {"nap"}
    assert timings.index[timings.failed].tolist() == [7]
    assert timings.seconds[40] >= 0.3 > 10 * timings.seconds.median()
    assert (
        began <= timings.started.min().timestamp() < timings.started.max().timestamp() < time.time()
    )
    empty = shoal.map(nap, []).submit()
    assert empty.result() == [] and list(empty.timings()) == list(timings)


def test_notebook_views_compute_nothing_and_keep_text_as_text(calls):
    def fail(item):
        raise ValueError(item)

    drawn = (calls.note(x) for x in range(3))
    job = shoal.map(calls.note, drawn, cost=calls.note, name=MARKUP, shared={MARKUP: 1})
    views = [shoal.map(abs, job).with_facts(worst=MARKUP)._repr_html_()]
    assert calls.all() == [] and "the result of" in views[0]
    with shoal.connect("threads", workers=3, dashboard=True) as connection:
        assert connection.dashboard_url in connection._repr_html_()
        run = shoal.map(fail, [MARKUP], name=MARKUP).submit(errors="collect")
        run.result()
        views.append(run._repr_html_())
    assert all("<img" not in view and view.count("&lt;img") >= 3 for view in views)


def test_the_printed_tunnel_goes_through_the_login_node(tmp_path):
    source = "import shoal; shoal.connect('sync', dashboard=True)"
    _, errors = run_script(
        tmp_path, source, SLURM_JOB_ID="1", SLURM_SUBMIT_HOST="login9", LOGNAME="me"
    )
    assert f" -J me@login9 me@{os.uname().nodename}" in errors


def test_a_fit_shows_its_loss_by_iteration_also_from_its_checkpoint(tmp_path, cli):
    from shoal.tasks import factors

    model = factors.ALS(factors=4, iterations=3).fit(np.eye(9), checkpoint=tmp_path)
    assert cli("status", tmp_path).stdout.startswith("factors_fit: 3/3 iterations, finished")
    (figure,) = json.loads(cli("status", tmp_path, "--json").stdout)["figures"]
    assert figure["name"] == "loss" and figure["points"] == [
        *map(list, enumerate(model.losses_, 1))
    ]
    assert {x.stage for x in shoal.read_checkpoint(tmp_path)} == {"factors_fit"}  # No half-step.
