"""The sizes past which a call is refused, since it could only fill the memory."""

import numpy as np

from shoal._errors import InputError

MOST_PROCESSES = 10_000
MOST_EVENTS = 100_000_000
MOST_CELLS = 1_000_000_000
MOST_SWEEPS = 10_000_000
MOST_CHAINS = 1_000
MOST_LINKS = 200_000_000


def check_size(what: str, size: float, most: int, advice: str) -> None:
    """Refuse a size over `most`, or one that has overflowed."""
    if not size <= most:
        shown = f"{size:,.0f}" if size < 1e15 else "over 1e15"
        raise InputError(f"{what}: {shown}, and the limit is {most:,}. {advice}.")


def check_processes(size: int) -> None:
    advice = "Counts must be (bins, processes), and Events are (times, processes, duration)"
    check_size("Too many processes", size, MOST_PROCESSES, advice)


def check_links(times: np.ndarray, senders: np.ndarray, ends: np.ndarray, reach: float) -> None:
    """Refuse an impulse so long that a receiver's links to earlier events would not fit."""
    if len(times) ** 2 <= MOST_LINKS:
        return
    earlier = [
        part.searchsorted(part) - part.searchsorted(part - reach) for part in np.split(times, ends)
    ]
    check_size(
        f"Too many pairs of events lie within max_lag={reach:g}, for one receiver",
        np.bincount(senders, np.concatenate(earlier)).max(),
        MOST_LINKS,
        "Give max_lag in the unit of the times, shorten it, or count the events in bins",
    )
