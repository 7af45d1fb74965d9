"""Fixtures and helpers for tests in a browser, which can reach only loopback."""

import shutil
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    offline = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture
def tab(browser):
    """A page, with the addresses that it has asked for and what has gone wrong in it."""
    page = browser.new_page()
    page.set_default_timeout(120_000)
    seen = SimpleNamespace(page=page, requests=[], problems=[])
    page.on("request", lambda request: seen.requests.append(request.url))
    page.on("console", lambda line: line.type == "error" and seen.problems.append(line.text))
    page.on("pageerror", lambda error: seen.problems.append(error))
    page.on("dialog", lambda dialog: seen.problems.append(dialog.message) or dialog.dismiss())
    yield seen
    page.close()


def shows(page, selector, text):
    page.locator(selector).filter(has_text=text).first.wait_for()


def fits(page, width=360):
    """Tell whether a narrow screen needs no scrolling sideways."""
    page.set_viewport_size({"width": width, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth") <= width
