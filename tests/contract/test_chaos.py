"""Workers and drivers are killed at random moments. `make test-chaos` runs the long form."""

import os
import pickle
import random
import subprocess
import sys
import time
from contextlib import suppress
from subprocess import PIPE

import psutil
import pytest

from tests.contract.cases import cases_in
from tests.support import ROOT, assert_identical

WORKLOADS = [
    ("factors", "factors.ALS.fit"),
    ("linkage", "linkage.link"),
    ("graphs", "graphs.stats"),
    ("decoding", "decoding.ctc"),
    ("plain_map", "shoal.map"),
]


def kill_a_worker_or_child(driver, rng):
    with suppress(psutil.NoSuchProcess):
        family = psutil.Process(driver.pid).children(recursive=True)
        if pythons := [process for process in family if process.name().startswith("python")]:
            rng.choice(pythons).kill()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("SHOAL_CHAOS_ROUNDS", len(WORKLOADS)))))
def test_ends_with_the_undisturbed_result(seed, tmp_path):
    rng = random.Random(seed)
    module, name = WORKLOADS[seed % len(WORKLOADS)]
    case = next(case for case in cases_in(module) if case.name.startswith(name))
    expected = case.essence(case.build(**case.inputs()).compute(scheduler="sync"))
    lives = [("local", ["worker", "driver"]), (rng.choice(["local", "processes"]), ["worker"])]
    if rng.random() < 0.5:
        lives.insert(0, ("processes", ["driver"]))
    statuses = []
    for target, victims in lives:
        command = [sys.executable, "-m", "tests.contract.chaos_driver", module, case.name, target]
        command += [str(rng.randint(1, 3)), tmp_path]
        with subprocess.Popen(command, cwd=ROOT, stdin=PIPE, stdout=PIPE) as driver:
            try:
                for victim in victims:
                    for _ in range(rng.randint(1, 2)):
                        driver.stdout.readline()
                    time.sleep(rng.uniform(0, 0.04))
                    driver.kill() if victim == "driver" else kill_a_worker_or_child(driver, rng)
                driver.stdin.close()
                statuses.append(driver.wait(200))
            finally:
                driver.kill()
    assert statuses == [-9 if "driver" in victims else 0 for _, victims in lives]
    assert_identical(pickle.loads((tmp_path / "result.pickle").read_bytes()), expected)
