"""What each running item has to itself: a graphics card, several cores, or neither."""

import os
import shutil
import subprocess
from contextlib import suppress
from typing import Any, NamedTuple

from shoal._errors import InputError, whole_number
from shoal.cluster.machine import ONE_THREAD


class Seating(NamedTuple):
    cores_per_item: int = 1
    #: The value of CUDA_VISIBLE_DEVICES for each item that may run at once.
    cards: tuple[str, ...] = ()

    @classmethod
    def here(cls, cores_per_item: int, gpus: int) -> "Seating":
        """Take the first `gpus` cards that this process may use."""
        cards = _visible_cards() if gpus else []
        if cards is None:
            cards = [str(number) for number in range(gpus)]
        if len(cards) < gpus:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            source = "nvidia-smi" if visible is None else f"CUDA_VISIBLE_DEVICES={visible!r}"
            raise InputError(f"gpus={gpus} was asked for, but {source} shows {len(cards)}.")
        return cls(cores_per_item, tuple(cards[:gpus]))

    @property
    def needs_children(self) -> bool:
        """Libraries read their card and thread count as they load, so threads cannot differ."""
        return self != Seating()

    def variables(self, card: str | None) -> dict[str, str]:
        variables = dict.fromkeys(ONE_THREAD, str(self.cores_per_item))
        if self.cores_per_item > 1:
            variables["NUMBA_NUM_THREADS"] = str(self.cores_per_item)
        return variables | ({"CUDA_VISIBLE_DEVICES": card} if card else {})


def counts_from(options: dict[str, Any]) -> tuple[int, int]:
    """Return the options `cores_per_item` and `gpus`, checked."""
    cores_per_item, gpus = options.get("cores_per_item"), options.get("gpus")
    return (
        1 if cores_per_item is None else whole_number("cores_per_item", cores_per_item, 1),
        0 if gpus is None else whole_number("gpus", gpus),
    )


def _visible_cards() -> list[str] | None:
    """Return None where nothing can tell how many there are."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        named = [card.strip() for card in visible.split(",")]
        return [card for card in named if card not in ("", "-1", "NoDevFiles")]
    if program := shutil.which("nvidia-smi"):
        with suppress(OSError, subprocess.SubprocessError):
            listing = subprocess.check_output([program, "-L"], text=True, timeout=30)
            count = sum(line.startswith("GPU ") for line in listing.splitlines())
            return [str(number) for number in range(count)]
    return None
