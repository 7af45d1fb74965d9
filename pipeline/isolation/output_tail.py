"""The last of what a running item has printed."""

MOST_CHARACTERS = 2_000


class OutputTail:
    """Keeps the latest attempt's text. An attempt is known by the time at which it started."""

    def __init__(self) -> None:
        self._latest = 0.0, ""

    def add(self, started: float, text: str) -> None:
        # Text comes by several ways, so an earlier attempt's may come late.
        if self._latest[0] <= started < float("inf"):
            self._latest = started, (self.of(started) + text)[-MOST_CHARACTERS:]

    def of(self, started: float) -> str:
        latest, text = self._latest
        return text if latest == started else ""
