"""The page and the report, in a browser."""

import http.server
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import dask
import pytest

import shoal
from tests.browser import fits, shows
from tests.support import fetch, wait_until

MARKUP = "<img src=x onerror=alert(1)></script><!--"
NAMES_ON_DASKS_PAGE = """() => (window.Bokeh?.documents ?? [])
    .flatMap(page => [...page._all_models.values()])
    .flatMap(model => model.type === "ColumnDataSource" ? [...(model.data.name ?? [])] : [])
"""


def gated(item, calls):
    if item == MARKUP:
        raise ValueError(MARKUP)
    wait_until(lambda: len(calls.all()) >= item, 250)
    shoal.count(pairs=500)
    return item


@pytest.mark.slow
def test_the_page_follows_a_real_run(tab, calls):
    page, items = tab.page, [0, 0, MARKUP, 1, 2]
    job = shoal.map(gated, items, shared={"calls": calls}, name="score_v2 <b>")
    # On the usual port, the page would go on to show the next cluster that another test starts.
    any_port = dask.config.set({"shoal.dashboard-address": "127.0.0.1:0"})
    with any_port, shoal.connect("local", workers=2) as connection:
        page.goto(connection.dashboard_url)
        shows(page, "main", "No run yet")
        with job.submit(errors="collect") as run:
            shows(page, "#done", "2")
            shows(page, "#failed", "1")
            assert page.inner_text("h1") == "score_v2 <b>"
            page.click("#failures .heading")
            page.click("#failures summary")
            calls.note("let one more end")
            shows(page, "#done", "3")
            # An update has not closed it.
            assert page.locator("#failures pre", has_text="in gated").is_visible()
            shows(page, "#running-now code", "2")
            shows(page, "#figures", "1,500")
            shows(page, "#workers", "MiB")
            assert page.locator("#timeline svg").count() in (1, 2)
            assert not tab.problems and page.locator("img").count() == 0
            assert {urlsplit(url).netloc for url in tab.requests} == {urlsplit(page.url).netloc}
            page.click("text=Dask's pages")
            wait_until(lambda: "score_v2_b" in page.evaluate(NAMES_ON_DASKS_PAGE), 120)
            calls.note("let the last end")
            run.result()
        page.click("a:text-is('Shoal')")
        shows(page, ".title .state", "finished, 1 failed")
        assert page.inner_text("#done") == "4"
    page.locator("#offline").wait_for()
    assert page.inner_text("#done") == "4"


@contextmanager
def proxy(prefix, upstream):
    """Serve `upstream` under a prefix, and nothing outside it, as JupyterHub does."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            body = fetch(upstream + self.path.removeprefix(prefix))
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(body.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.slow
def test_works_behind_a_prefix_on_a_scheduler_of_the_users_own(tab, cluster, monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/someone/")
    direct = urlsplit(cluster.dashboard_link)
    prefix = f"/user/someone/proxy/{direct.port}"
    with shoal.connect(cluster) as connection, proxy(prefix, f"http://{direct.netloc}") as hub:
        assert connection.dashboard_url == f"{prefix}/shoal"
        for name in ("the first", "the second"):
            shoal.map(abs, range(7), name=name).compute()
        tab.page.goto(hub + connection.dashboard_url)
        shows(tab.page, "h1", "the second")
        tab.page.click("#runs a:has-text('the first')")
        shows(tab.page, "h1", "the first")
        assert tab.page.get_attribute("text=Dask's pages", "href") == f"{prefix}/status"
        assert tab.page.inner_text("#done") == "7" and not tab.problems
        tab.page.goto("about:blank")


@pytest.mark.slow
def test_the_report_opens_from_disk_with_no_request_and_keeps_text_as_text(tab, calls, tmp_path):
    def note_losses(values):
        for loss in (3, 2, float("nan"), 1.5):
            shoal.record(**{MARKUP: loss})
        return values

    job = shoal.map(gated, [0, MARKUP, 0], shared={"calls": calls}, name=MARKUP).then(note_losses)
    run, file = job.submit(errors="collect", scheduler="sync"), tmp_path / "report.html"
    run.result()
    run.report(file)
    page = tab.page
    page.goto(file.as_uri())
    page.click("#failures .heading")
    page.click("#failures summary")
    for selector in (
        "h1",
        "#stages",
        "#failures code",
        "#failures pre",
        "#slowest",
        "#figure-0 h2",
    ):
        assert MARKUP in page.text_content(selector)
    assert "now 1.5" in page.inner_text("#figure-0") and page.inner_text("#done") == "2"
    assert all(
        page.locator(f"#{view} svg").count() for view in ("throughput", "spread", "timeline")
    )
    assert tab.requests == [file.as_uri()] and not tab.problems
    assert page.locator("img").count() == 0 and "<img" not in file.read_text()
    assert fits(page)
