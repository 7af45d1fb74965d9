"""Asking Grid Engine for cores, memory and GPUs, which each site names and counts its own way."""

import functools
import math
import re
from contextlib import suppress
from typing import NamedTuple

from shoal._errors import InputError
from shoal.cluster.batch.systems.base import Asked
from shoal.cluster.batch.systems.commands import QueueError, call

#: The built-in resources by which sites share out memory.
MEMORY = ("mem_free", "m_mem_free", "virtual_free", "h_vmem", "h_rss")
_OTHER_MEMORY = ("mf", "mfree", "vf", "s_vmem", "h_data", "mem", "memory", "ram_free", "rmem")
GPUS = ("gpu", "gpus", "ngpus", "gpu_card", "cuda")


class _Complex(NamedTuple):
    """A resource as the site defines it."""

    type: str
    #: YES if each slot consumes the amount. Otherwise JOB, HOST or NO.
    consumable: str


#: For where there is no site to ask. Most count both by the slot.
_USUAL = {"mem_free": _Complex("MEMORY", "YES"), "gpu": _Complex("INT", "YES")}


def directives(asked: Asked, theirs: str) -> list[str]:
    """Return those that ask for a job's totals, apart from what the user's own ask for."""
    site, named, slots = _USUAL, resources_in(theirs), asked.cores
    with suppress(QueueError):
        site = _complexes(asked.name)
    lines = []
    if ranges := re.findall(r"(?:^|\s)-pe\s+\S+\s+['\"]?(\d*)", theirs):
        slots = int(ranges[-1] or 1) or 1  # The least of a range.
    elif slots > 1:
        lines.append(f"-pe {'smp' if site is _USUAL else _one_host_pe(asked.name)} {slots}")

    def consumed(names: tuple[str, ...]) -> list[str]:
        return [name for name in names if name in site and site[name].consumable != "NO"]

    def parts(name: str) -> int:
        return slots if name in site and site[name].consumable == "YES" else 1

    if fixed := sorted(named.keys() & {*MEMORY, *_OTHER_MEMORY}):
        asked.note_fixed_memory(fixed[0])
    else:
        for name in consumed(MEMORY) or ["mem_free"]:
            lines.append(f"-l {name}={math.ceil(asked.memory / parts(name) / 2**20)}M")
    if asked.gpus and named.keys().isdisjoint(GPUS):
        counts = [x for x in site if "gpu" in x.lower() and site[x].type in ("INT", "RSMAP")]
        if named.keys().isdisjoint(consumed(tuple(x for x in counts if "mem" not in x))):
            name = (consumed(GPUS) or [x for x in GPUS if x in site] or ["gpu"])[0]
            lines.append(f"-l {name}={_gpus_each(asked.gpus, parts(name), site.get(name))}")
    return lines


def resources_in(text: str) -> dict[str, str]:
    """Return the amounts that `-l` insists on in directives, or in a job's category."""
    hard = re.sub(r"(?s)(?<!\S)-soft\b.*?(?=\s-hard\b|$)", "", text)
    lists = re.findall(r"(?:^|\s)-l\s+(\S+)", re.sub(r"['\"]|(?<=,) +", "", hard))
    pairs = (request.partition("=") for request in ",".join(lists).split(","))
    return {name: amount for name, _, amount in pairs if name}


def _gpus_each(gpus: int, slots: int, resource: _Complex | None) -> str:
    if resource and resource.type == "BOOL":
        return "true"
    if resource and resource.type == "RSMAP" and gpus % slots:
        raise InputError(
            f"This site grants whole GPUs to each slot, so {slots} slots cannot have gpus={gpus}. "
            "Give as many cores as GPUs, or ask in its own way with job_extra_directives."
        )
    # Rounded up, the shares would come to more GPUs than a node has.
    return f"{gpus * 10**6 // slots / 10**6:f}".rstrip("0").rstrip(".")


# These two take the name of a cluster's jobs, so that the site is asked once for each cluster.


@functools.lru_cache(64)
def _complexes(_name: str) -> dict[str, _Complex]:
    rows = (x.split() for x in call(["qconf", "-sc"]).splitlines() if not x.startswith("#"))
    return {x[0]: _Complex(x[2], x[5]) for x in rows if len(x) > 5 and x[4] != "NO"}


@functools.lru_cache(64)
def _one_host_pe(_name: str) -> str:
    """Return a parallel environment that keeps a job's slots together."""
    names = call(["qconf", "-spl"], harmless="no parallel environment").split()
    for name in sorted(names, key=lambda name: (name != "smp", "mpi" in name)):
        if re.search(r"allocation_rule\s+\$pe_slots", call(["qconf", "-sp", name])):
            return name
    raise InputError(
        "No parallel environment here keeps a job's cores on one node. Give cores=1, or name one "
        "that will do in job_extra_directives, as '-pe NAME CORES'."
    )
