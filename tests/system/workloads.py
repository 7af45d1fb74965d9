"""The four workloads on a queue, beside their answers in this process."""

import json
from importlib import import_module

from tests.support import assert_identical


def assert_cases_give_the_local_answers():
    for name in ("factors", "linkage", "graphs", "decoding"):
        case = import_module(f"tests.contract.cases.{name}").CASES[0]
        job = case.build(**case.inputs())
        assert_identical(case.essence(job.compute()), case.essence(job.compute(scheduler="sync")))


def assert_demo_gives_the_local_answers(cli, system):
    def answers(*where):
        done = cli("demo", "--json", "--quiet", "--no-dashboard", "--workers", 2, *where)
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout, object_hook=lambda x: x | {"seconds": None})

    there = answers("--cluster", system, "--cluster-option", "host=127.0.0.1")
    assert there == answers("--cluster", "sync")
