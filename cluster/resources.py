"""What a worker has of cores, GPUs and memory, and what each running item needs of them."""

import functools
import math
import os
import re
import shutil
import subprocess
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from shoal._errors import InputError, whole_number
from shoal.cluster import machine


class Demand(NamedTuple):
    """What each item of one step needs to itself, and how many of them may run at once."""

    cores: int | None = None
    gpus: int | None = None
    memory: int | None = None
    max_concurrent: int | None = None

    @classmethod
    def checked(cls, resources: Any, max_concurrent: Any) -> "Demand":
        given = {} if resources is None else resources
        if not isinstance(given, Mapping) or not given.keys() <= {"cores", "gpus", "memory"}:
            raise InputError(
                f'resources must be a dict of "cores", "gpus" and "memory", not {resources!r:.80}.'
            )
        found = {**given, "max_concurrent": max_concurrent}
        if found.get("memory") is not None:
            found["memory"] = checked_size("memory", found["memory"])
        counts = {name: x for name, x in found.items() if x is not None}
        return cls(
            **{name: whole_number(name, x, int(name != "gpus")) for name, x in counts.items()}
        )

    @property
    def reserves(self) -> bool:
        return bool(self.cores or self.gpus or self.memory)

    @property
    def needs_children(self) -> bool:
        """Libraries read their GPU and thread count as they load, so threads cannot differ."""
        return bool(self.gpus) or (self.cores or 1) > 1


class Amounts(NamedTuple):
    cores: int = 0
    gpus: int = 0
    memory: int = 0

    def __str__(self) -> str:
        from dask.utils import format_bytes  # Child processes load this module, but not Dask.

        counts = ((self.cores, "core"), (self.gpus, "GPU"))
        words = [f"{count} {noun}{'s' * (count != 1)}" for count, noun in counts if count]
        return " and ".join(words + [format_bytes(self.memory)] * bool(self.memory))


class Resources(NamedTuple):
    """What a worker has, and what an item takes unless its step says otherwise.

    None stands for all that the machine has, which takes a moment to find.
    """

    cores: int | None = None
    #: Their values for CUDA_VISIBLE_DEVICES.
    gpu_ids: tuple[str, ...] | None = None
    memory: int | None = None
    cores_per_item: int = 1
    gpus_per_item: int = 0
    #: Whether items run in child processes. Threads cannot be shown different GPUs.
    has_children: bool = True

    @classmethod
    def here(cls, cores: int, cores_per_item: int, gpus: int) -> "Resources":
        """With `gpus`, take the first so many that this process may use, one for each item."""
        if not gpus:
            return cls(cores, cores_per_item=cores_per_item)
        if (gpu_ids := visible_gpus()) is None:
            gpu_ids = numbered(gpus)
        if len(gpu_ids) < gpus:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            source = "nvidia-smi" if visible is None else f"CUDA_VISIBLE_DEVICES={visible!r}"
            raise InputError(f"gpus={gpus} was asked for, but {source} shows {len(gpu_ids)}.")
        return cls(cores, gpu_ids[:gpus], None, cores_per_item, 1)

    @classmethod
    def declared(cls, threads: int, resources: Mapping[str, float]) -> "Resources":
        """Return those of a Dask worker that is not ours. Others may share its machine."""
        gpus = sum(x for name, x in resources.items() if name.lower() in ("gpu", "gpus"))
        return cls(threads, numbered(int(gpus)))

    def found(self) -> "Resources":
        gpu_ids = (visible_gpus() or ()) if self.gpu_ids is None else self.gpu_ids
        cores, memory = self.cores or machine.cores(), self.memory or machine.memory()
        return self._replace(cores=cores, gpu_ids=gpu_ids, memory=memory)

    @property
    def amounts(self) -> Amounts:
        return Amounts(self.cores or 0, len(self.gpu_ids or ()), self.memory or 0)

    @property
    def needs_children(self) -> bool:
        return Demand(self.cores_per_item, self.gpus_per_item).needs_children

    def threads_for(self, slots: int) -> int:
        """Where GPUs limit the items at once, steps that need none may use the other cores."""
        return max(slots, self.amounts.cores // self.cores_per_item * self.gpus_per_item)

    def taken_by(self, demand: Demand) -> Amounts:
        gpus = self.gpus_per_item * self.has_children if demand.gpus is None else demand.gpus
        if gpus and not self.has_children:
            gpus = max(gpus, self.amounts.gpus)
        return Amounts(demand.cores or 0, gpus, demand.memory or 0)

    def room_for(self, demand: Demand) -> float:
        """Return how many such items fit at once."""
        pairs = zip(self.amounts, self.taken_by(demand), strict=True)
        return min((have // need for have, need in pairs if need), default=math.inf)


def unmet(name: str, demand: Demand, workers: Collection[Resources]) -> InputError:
    """Return the error for a step that none of the workers can run."""
    need = Amounts(*(amount or 0 for amount in demand[:3]))
    most = Amounts(*map(max, zip(*(worker.amounts for worker in workers), strict=True)))
    lacking = Amounts(*(have * (have < asked) for have, asked in zip(most, need, strict=True)))
    problem = f"no worker has more than {lacking}" if any(lacking) else "no worker has it all"
    advice = "Ask for less, or connect to larger workers."
    if need.gpus and not most.gpus:
        problem = "no worker has a GPU"
        advice = "Connect with gpus=, or start your own Dask workers with --resources GPU=1."
    return InputError(f"Each call of {name!r} needs {need}, but {problem}. {advice}")


def counts_from(options: dict[str, Any]) -> tuple[int, int]:
    """Return the options `cores_per_item` and `gpus`, checked."""
    cores_per_item, gpus = options.get("cores_per_item"), options.get("gpus")
    return (
        1 if cores_per_item is None else whole_number("cores_per_item", cores_per_item, 1),
        0 if gpus is None else whole_number("gpus", gpus),
    )


def checked_size(name: str, value: Any) -> int:
    """A size under a megabyte is taken for a number whose unit was left out."""
    from dask.utils import parse_bytes

    with suppress(ValueError, AttributeError, OverflowError):
        if (size := parse_bytes(value)) >= 1e6:
            return size
    raise InputError(f'{name} must be a size such as "8GB", not {value!r}.')


def numbered(gpus: int) -> tuple[str, ...]:
    return tuple(map(str, range(gpus)))


def visible_gpus() -> tuple[str, ...] | None:
    """Return None where nothing can tell how many there are."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        named = [gpu.strip() for gpu in visible.split(",")]
        # The last two are how Slurm and HTCondor say that there are none.
        return tuple(gpu for gpu in named if gpu not in ("", "-1", "NoDevFiles", "10000"))
    program = shutil.which("nvidia-smi")
    return _listed_by(program) if program else None


@functools.cache
def _listed_by(program: str) -> tuple[str, ...] | None:
    with suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.check_output([program, "-L"], text=True, timeout=30)
        found: list[str] = []
        for number, card in enumerate(re.split(r"(?m)^GPU ", listing)[1:]):
            # A card that MIG has divided can be used only by its parts.
            found += re.findall(r"UUID: (MIG-[^)\s]+)", card) or [str(number)]
        return tuple(found)
    return None
