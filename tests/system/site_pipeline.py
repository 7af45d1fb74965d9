"""Read files, embed their records on GPUs, and fit each group. Run as a script, it uses Slurm."""

import json
import os
import random
import socket
import sys
import time
from pathlib import Path

import shoal

SHARDS, STEPS = 6, 20
#: Kept by the test. Its name is one that a checkpoint takes for the machine's own affair.
SCRATCH = Path(os.environ.get("SCRATCH", "."))


def note(*words):
    job, gpu = os.getenv("SLURM_JOB_ID", "-"), os.getenv("CUDA_VISIBLE_DEVICES") or "-"
    with open(SCRATCH / "calls", "a") as file:
        print(*words, socket.gethostname(), job, gpu, file=file, flush=True)


def wait_for(gate):
    """The test stops things while they wait here. A shell looks, so that it is no input."""
    os.system(f'until [ -e "$SCRATCH/{gate}" ]; do sleep 0.1; done')


def read(shard):
    note("read", shard)
    time.sleep(1)  # Long enough for each to be a chunk of its own.
    if shard == SHARDS - 1:
        wait_for("read")
    draw = random.Random(shard).random
    return [{"user": n % 2, "value": draw()} for n in range(shard, shard + 5)]


def embed(rows):
    note("embed", rows[0]["value"])
    return [(row["user"], row["value"] ** 0.5) for row in rows]


def fit(group):
    """One user's fit takes as long as the test holds it up, which is longer than a job."""
    (user, pairs), state = group, shoal.item_folder() / "state"
    step, weight = json.loads(state.read_text()) if state.exists() else (0, 0.0)
    while step < STEPS:
        note("fit", f"{user}:{step}")
        if user == 1 and step in (5, 10, 15):
            wait_for(f"step-{step}")
        step, weight = step + 1, 0.9 * weight + sum(value for _, value in pairs) / (step + 1)
        state.with_suffix(".new").write_text(json.dumps([step, weight]))
        state.with_suffix(".new").replace(state)
    return user, weight


def job(gpus):
    embedded = shoal.map(read, range(SHARDS)).map(embed, resources={"gpus": gpus})
    return embedded.flat_map(iter).group_by(lambda pair: pair[0]).map(fit)


if __name__ == "__main__":
    groups = {
        "cpu": {"queue": "cpu", "walltime": "30s"},
        "gpu": {"queue": "gpu", "gpus": 1},
    }
    with shoal.connect("slurm", memory="1GB", groups=groups):
        results = job(gpus=1).compute(checkpoint="saved", store=sys.argv[1] or None)
    Path("results.json").write_text(json.dumps(results))
