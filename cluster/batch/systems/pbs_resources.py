"""Asking PBS for cores, memory and GPUs, in the form that the user's own requests have.

There are three, which cannot be mixed: chunks (`select=1:ncpus=4`), nodes (`nodes=1:ppn=4`), which
alone Torque knows, and amounts for the whole job (`ncpus=4`).
"""

import functools
import math
import re
import shlex
import shutil
from contextlib import suppress

from shoal.cluster.batch.systems.base import Asked
from shoal.cluster.batch.systems.commands import QueueError, call

#: The first chunk or node, where the script runs.
_FIRST = re.compile(r"\b(select|nodes)=[^\s,+'\"]+")
#: PBS refuses these for the whole job beside a `select`.
_OF_CHUNKS = {"arch", "host", "mem", "mpiprocs", "ncpus", "ngpus", "ompthreads", "vmem", "vnode"}


def requested(asked: Asked) -> tuple[str | None, list[str]]:
    """Return `resource_spec` and `job_extra_directives`, with what they lack filled in."""
    spec, lines = asked.option("resource_spec"), asked.lines("job_extra_directives")
    own = ",".join([spec or "", *re.findall(r"(?:^|\s)-l\s*['\"]?([^\s'\"]+)", " ".join(lines))])
    names = set(re.findall(r"(?:^|,)(\w+)=", own))
    if fixed := sorted(names & {"select", "nodes", "mem", "pmem"}):
        asked.note_fixed_memory(f"your own {fixed[0]}=")
    gpus = 0 if re.search(r"\bn?gpus?=", own) else asked.gpus
    with_gpus = f":{'gpus' if _is_torque() else 'ngpus'}={gpus}" if gpus else ""
    if names & {"select", "nodes"}:

        def completed(text: str) -> str:
            return _FIRST.sub(lambda first: first[0] + with_gpus, text, count=1)

        return spec and completed(spec), [completed(x) if "-l" in x else x for x in lines]
    memory = f"mem={math.ceil(asked.memory / 2**20)}MB"
    if _is_torque():
        has_memory = names & {"mem", "pmem"}
        ours = [f"nodes=1:ppn={asked.cores}{with_gpus}", *([] if has_memory else [memory])]
    elif names & _OF_CHUNKS:
        amounts = [f"ncpus={asked.cores}", memory, with_gpus[1:]]
        ours = [x for x in amounts if x.partition("=")[0] not in names]
    else:
        ours = [f"select=1:ncpus={asked.cores}:{memory}{with_gpus}"]
    return ",".join(filter(None, [*ours, spec])) or None, lines


def _is_torque() -> bool:
    program = shutil.which("qstat")
    return program is not None and _is_torques(program)


@functools.cache
def _is_torques(qstat: str) -> bool:
    with suppress(QueueError):  # The others say "pbs_version = ", and not on stderr.
        answer = call(["/bin/sh", "-c", f"{shlex.quote(qstat)} --version 2>&1"])
        return bool(re.search(r"(?im)^version: ", answer))
    return False
