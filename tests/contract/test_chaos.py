"""Workers, schedulers and drivers are killed at random. `make test-chaos` runs the long form."""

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

from tests.cluster.deaths import DEATHS
from tests.contract.cases import cases_in
from tests.contract.chaos_driver import three_stages
from tests.support import ROOT, assert_identical

DRIVER = [sys.executable, "-u", "-m", "tests.contract.chaos_driver"]
WORKLOADS = [
    ("factors", "factors.ALS.fit"),
    ("linkage", "linkage.link"),
    ("graphs", "graphs.stats"),
    ("decoding", "decoding.ctc"),
    ("plain_map", "shoal.map"),
]


def rounds(by_default):
    return range(int(os.environ.get("SHOAL_CHAOS_ROUNDS", by_default)))


def kill_a_worker_or_child(driver, rng):
    with suppress(psutil.NoSuchProcess):
        family = psutil.Process(driver.pid).children(recursive=True)
        if pythons := [process for process in family if process.name().startswith("python")]:
            rng.choice(pythons).kill()


@pytest.mark.slow
@pytest.mark.parametrize("seed", rounds(len(WORKLOADS)))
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
        command = [*DRIVER, "workload", module, case.name, target, str(rng.randint(1, 3)), tmp_path]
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


@pytest.fixture(scope="module")
def undisturbed():
    return three_stages().compute(scheduler="threads", progress=False)


def live_through(victims, where, rng, folder):
    """Run the job of three stages, and kill each victim after some more of its 95 items."""
    command = [*DRIVER, "pipeline", where, str(rng.randint(2, 3)), folder]
    with subprocess.Popen(command, cwd=ROOT, stdin=PIPE, stdout=PIPE, text=True) as driver:
        try:
            for victim in victims:
                for _ in range(rng.randint(1, 35)):
                    driver.stdout.readline()
                time.sleep(rng.uniform(0, 0.1))
                if victim == "scheduler":
                    print(rng.choice(DEATHS).__name__, file=driver.stdin, flush=True)
                elif victim == "worker":
                    kill_a_worker_or_child(driver, rng)
                else:
                    driver.kill()
            driver.communicate(timeout=200)
        finally:
            driver.kill()
    assert driver.returncode == (-9 if "driver" in victims else 0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", rounds(1))
def test_three_saved_stages_outlive_workers_schedulers_and_drivers(seed, undisturbed, tmp_path):
    rng = random.Random(seed)
    for last in (["driver"], []):
        live_through([*rng.sample(["worker", "scheduler"], 2), *last], "checkpoint", rng, tmp_path)
    assert_identical(pickle.loads((tmp_path / "result.pickle").read_bytes()), undisturbed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", rounds(1))
def test_three_unsaved_stages_outlive_workers_and_schedulers(seed, undisturbed, tmp_path):
    rng = random.Random(seed)
    victims = ["worker", "scheduler", *rng.choices(["worker", "scheduler"], k=rng.randint(0, 2))]
    rng.shuffle(victims)
    live_through(victims, "temporary folder" if seed % 2 else "no store", rng, tmp_path)
    assert_identical(pickle.loads((tmp_path / "result.pickle").read_bytes()), undisturbed)
