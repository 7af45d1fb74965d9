import os
import subprocess
import sys
from pathlib import Path

import pytest

from shoal.pipeline.isolation.remote_stack import stacks_of
from tests.support import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
BUSY = Path(__file__).with_name("busy.py")


def test_a_busy_process_is_read_without_harm_to_either_side():
    lines, names = BUSY.read_text().splitlines(), set()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, BUSY], **pipes) as process:
        state = int(process.stdout.readline())
        wait_until(lambda: "step" in [x.name for x in stacks_of(process.pid, state)[0]])
        for _ in range(300):
            own = stacks_of(process.pid, state)[0]
            for frame in own:
                if frame.filename == str(BUSY) and frame.name != "<module>":
                    start = next(x for x in lines[frame.line - 1 :: -1] if x.startswith("def "))
                    assert start.startswith(f"def {frame.name}(")
                    names.add(frame.name)
        assert stacks_of(process.pid, 8) == [[]]
        targets = [os.path.realpath(x) for x in Path("/proc/self/fd").iterdir()]
        assert f"/proc/{process.pid}/mem" not in targets
    assert process.returncode == 0
    assert {"main", "step"} <= names
    assert stacks_of(process.pid, state) == []
