"""Progress on standard error: a bar in a terminal or a notebook, and plain lines in a log."""

import html
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from shoal.pipeline.monitor.events import Event, Notice, Progress, RunEnded
from shoal.pipeline.monitor.words import clock, counted, printable


def _rate(per_second: float) -> str:
    if per_second < 1:
        return f"{1 / per_second:,.1f} s each"
    return f"{per_second:,.{0 if per_second >= 100 else 1}f}/s"


def summary(progress: Progress) -> str:
    """Return counts, rate and time, as "120/500 items, 2 failed, 40.0/s, 0:09 left"."""
    parts = [printable(progress.place) or counted(progress.done, progress.total, progress.unit)]
    if progress.place and progress.share is not None and progress.state == "running":
        parts.insert(0, f"{int(100 * progress.share + 1e-6)}%")
    parts += [f"{progress.resumed:,} resumed"] * bool(progress.resumed)
    parts += [f"{progress.failed:,} failed"] * bool(progress.failed)
    if progress.rate and not progress.place:
        parts.append(_rate(progress.rate))
    if progress.state != "running":
        parts.append(f"{progress.state} after {clock(progress.seconds)}")
    elif progress.seconds_left is not None:
        parts.append(f"{clock(progress.seconds_left)} left")
    return ", ".join([*parts, *filter(None, [printable(progress.waiting)])])


def line(progress: Progress) -> str:
    return f"{printable(progress.job)}: {summary(progress)}"


def as_html(progress: Progress) -> str:
    amount = "" if progress.share is None else f'value="{progress.share:.3g}"'
    name, text = html.escape(printable(progress.job)), html.escape(summary(progress))
    return f"<b>{name}</b> <progress {amount}></progress> {text}"


class _Log:
    delay = 2.0

    def interval(self, seconds: float) -> float:
        """A night's run should leave hundreds of lines, not thousands."""
        return min(max(2.0, seconds / 4), 60.0)

    def show(self, progress: Progress) -> None:
        print(line(progress), file=sys.stderr, flush=True)


class _Terminal(_Log):
    delay = 0.3
    _live: Any = None

    def interval(self, seconds: float) -> float:
        return 0.1

    def show(self, progress: Progress) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table
        from rich.text import Text

        if self._live is None:
            # Prints are lifted above the bar, but not taken from a file that they are bound for.
            self._live = Live(
                console=Console(stderr=True),
                auto_refresh=False,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._live.start()
        name, text = printable(progress.job), summary(progress)
        # The text changes in length, and the bar must not.
        width = max(5, min(30, self._live.console.width - len(name) - 55))
        bar = ProgressBar(None if progress.share is None else 1, progress.share or 0, width)
        row = Table.grid(Column(), Column(width=width), Column(), padding=(0, 1))
        row.add_row(Text(name, style="bold"), bar, Text(text))
        self._live.update(row, refresh=True)
        if progress.state != "running":
            self._live.stop()


class _Notebook(_Log):
    delay = 0.3
    _handle: Any = None

    def interval(self, seconds: float) -> float:
        return 0.25

    def show(self, progress: Progress) -> None:
        from IPython.display import display

        bundle = {"text/html": as_html(progress), "text/plain": line(progress)}
        if self._handle is None:
            self._handle = display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)


def _surface() -> _Log:
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _Notebook()
    is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    return _Terminal() if is_terminal else _Log()


class Display:
    """A listener that draws progress. With `wanted=None`, a short run shows nothing."""

    def __init__(self, read: Callable[[], Progress], wanted: bool | None) -> None:
        self._read, self._shown = read, bool(wanted)
        self._surface = None if wanted is False or sys.stderr is None else _surface()
        self._due = time.monotonic() + (self._surface.delay if self._surface else 0)

    def __call__(self, event: Event) -> None:
        try:
            if isinstance(event, Notice):
                print(event.text, file=sys.stderr, flush=True)
            elif self._surface and self._is_due(event):
                progress = self._read()
                self._surface.show(progress)
                self._shown = True
                self._due = time.monotonic() + self._surface.interval(progress.seconds)
        except (OSError, ValueError):  # A closed terminal must not end a night's run.
            self._surface = None

    def _is_due(self, event: Event) -> bool:
        return self._shown if isinstance(event, RunEnded) else time.monotonic() >= self._due
