import shutil

import pytest

import shoal
from tests.contract.cases.decoding import CASES
from tests.support import wait_until

NAMES_ON_THE_PAGE = """() => (window.Bokeh?.documents ?? [])
    .flatMap(page => [...page._all_models.values()])
    .flatMap(model => model.type === "ColumnDataSource" ? [...(model.data.name ?? [])] : [])
"""


def test_the_dashboard_shows_the_workloads_name_during_a_run(calls):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    case = CASES[0]
    job = case.build(**case.inputs()).map(lambda text: wait_until(calls.all, 200) and text)
    with shoal.connect("local", workers=2) as connection, sync_playwright() as playwright:
        offline = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = playwright.chromium.launch(executable_path=chromium, args=offline).new_page()
        with job.submit() as run:
            page.goto(connection.dashboard_url, timeout=120_000)
            names = wait_until(
                lambda: [n for n in page.evaluate(NAMES_ON_THE_PAGE) if "decode" in str(n)], 120
            )
            assert run.progress.state == "running"
            calls.note("seen")
            run.result()
    assert set(names) == {"decode_ctc"}
