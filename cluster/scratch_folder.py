"""A private folder that outlives neither its block nor its process."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shoal.cluster.parent_death import ParentDeathPipe


@contextmanager
def scratch_folder(inside: str | Path | None = None, prefix: str = "shoal-") -> Iterator[Path]:
    """Yield a private folder, which a shell removes when we leave or are killed."""
    folder, death_pipe = tempfile.mkdtemp(prefix=prefix, dir=inside), ParentDeathPipe()
    script = 'trap "" TERM HUP; read _; rm -rf "$0" || { sleep 1; rm -rf "$0"; }'
    janitor = subprocess.Popen(
        ["/bin/sh", "-c", script, folder],
        stdin=death_pipe.far_end,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    death_pipe.handed_over()
    try:
        yield Path(folder).absolute()
    finally:
        death_pipe.cut()
        janitor.wait()
