"""Build and publish a container image for each folder that holds a Dockerfile.

    python examples/container_images.py FOLDER REGISTRY TAG

FOLDER/api/Dockerfile becomes REGISTRY/api:TAG. The last published image is pulled first, as a
cache, if there is one. A failed build is tried twice more, and only a good one is pushed. Each
image has a log in ./logs, and the exit status is 1 if any failed.
"""

import sys
from pathlib import Path

import shoal
from shoal.tasks import commands

AT_ONCE = 4  # The daemon does the work, so this is not a count of cores.


def main(folder: str, registry: str, tag: str) -> int:
    names = sorted(path.parent.name for path in Path(folder).glob("*/Dockerfile"))
    if not names:
        sys.exit(f"No folder in {folder} holds a Dockerfile.")
    image = f"{registry}/{{}}:{tag}"
    job = commands.run(
        ["docker", "build", "--cache-from", image, "--tag", image, f"{folder}/{{}}"],
        names,
        warm_up=["docker", "pull", image],
        publish=["docker", "push", image],
        retries=2,
        timeout=3600,
        logs="logs",
    )
    with shoal.connect("threads", workers=AT_ONCE):
        results = job.compute(errors="collect")
    print(results[["target", "ok", "step", "code", "attempts", "log"]].to_string(index=False))
    return 0 if results["ok"].all() else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 4 else __doc__)
