"""What each running item has to itself: a GPU, several cores, or neither."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from dask.utils import parse_bytes

from shoal._errors import InputError, whole_number
from shoal.cluster.machine import ONE_THREAD


class Resources(NamedTuple):
    cores_per_item: int = 1
    #: The value of CUDA_VISIBLE_DEVICES for each item that may run at once.
    gpu_ids: tuple[str, ...] = ()

    @classmethod
    def here(cls, cores_per_item: int, gpus: int) -> "Resources":
        """Take the first `gpus` GPUs that this process may use."""
        gpu_ids = _visible_gpus() if gpus else []
        if gpu_ids is None:
            gpu_ids = [str(number) for number in range(gpus)]
        if len(gpu_ids) < gpus:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            source = "nvidia-smi" if visible is None else f"CUDA_VISIBLE_DEVICES={visible!r}"
            raise InputError(f"gpus={gpus} was asked for, but {source} shows {len(gpu_ids)}.")
        return cls(cores_per_item, tuple(gpu_ids[:gpus]))

    @property
    def needs_children(self) -> bool:
        """Libraries read their GPU and thread count as they load, so threads cannot differ."""
        return self != Resources()

    def variables(self, gpu: str | None) -> dict[str, str]:
        variables = dict.fromkeys(ONE_THREAD, str(self.cores_per_item))
        if self.cores_per_item > 1:
            variables["NUMBA_NUM_THREADS"] = str(self.cores_per_item)
        return variables | ({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})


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
        if isinstance(memory := found.get("memory"), str):
            with suppress(ValueError):
                found["memory"] = parse_bytes(memory)
        counts = {name: x for name, x in found.items() if x is not None}
        return cls(
            **{name: whole_number(name, x, int(name != "gpus")) for name, x in counts.items()}
        )


def counts_from(options: dict[str, Any]) -> tuple[int, int]:
    """Return the options `cores_per_item` and `gpus`, checked."""
    cores_per_item, gpus = options.get("cores_per_item"), options.get("gpus")
    return (
        1 if cores_per_item is None else whole_number("cores_per_item", cores_per_item, 1),
        0 if gpus is None else whole_number("gpus", gpus),
    )


def _visible_gpus() -> list[str] | None:
    """Return None where nothing can tell how many there are."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        named = [gpu.strip() for gpu in visible.split(",")]
        return [gpu for gpu in named if gpu not in ("", "-1", "NoDevFiles")]
    if program := shutil.which("nvidia-smi"):
        with suppress(OSError, subprocess.SubprocessError):
            listing = subprocess.check_output([program, "-L"], text=True, timeout=30)
            count = sum(line.startswith("GPU ") for line in listing.splitlines())
            return [str(number) for number in range(count)]
    return None
