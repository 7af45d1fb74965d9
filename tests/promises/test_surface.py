"""A program written against a release keeps working."""

import json
import re

import pytest

import shoal
from tests.promises.surface import RECORD, breaks, current
from tests.support import fetch, wait_until


def test_nothing_public_has_broken_and_all_that_is_public_is_recorded():
    recorded, now = json.loads(RECORD.read_text()), current()
    assert list(breaks(recorded, now)) == []
    assert now == recorded, "if it should be public, run: python -m tests.promises.surface"


@pytest.mark.parametrize(
    ("now", "breaking"),
    [
        ("a b=1 * c=2", False),
        ("a=0 b=1 d=3 c=2 * e=4", False),
        ("b=1 a=0 * c=2", True),
        ("a * b=1 c=2", True),
        ("a b=1", True),
        ("a b=5 * c=2", True),
        ("a b=1 * c", True),
        ("a b=1 * c=2 d", True),
    ],
)
def test_what_counts_as_a_break(now, breaking):
    assert bool(list(breaks({"f": ["a", "b=1", "*", "c=2"]}, {"f": now.split()}))) == breaking


def test_a_name_of_shoal_data_is_not_one_of_shoals_too():
    assert shoal.data.mix and not hasattr(shoal, "mix") and not hasattr(shoal.data, "map")


def test_the_routes_keep_their_keys_and_metrics():
    options = {"dashboard": True, "dashboard_address": "127.0.0.1:0", "quiet": True}
    with shoal.connect("threads", **options) as connection:
        shoal.map(abs, [1, 2], name="promised").compute()
        page = connection.dashboard_url
        (run,) = wait_until(
            lambda: [x for x in json.loads(fetch(f"{page}/runs.json")) if x["name"] == "promised"]
        )
        assert "<html" in fetch(page)
        metrics = fetch(f"{page}/metrics")
    keys = "id name state unit total done resumed failed running rate seconds seconds_left started"
    assert {*keys.split(), "updated"} <= run.keys()
    gauges = """run_state run_seconds run_seconds_left items_total items_done items_resumed
        items_failed items_running items_per_second worker_cores worker_memory_bytes figure"""
    assert set(gauges.split()) <= set(re.findall(r"# TYPE shoal_(\w+) gauge", metrics))
