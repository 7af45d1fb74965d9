"""How fast work has gone lately, and so how long the rest will take."""

from collections import deque

#: A first piece of work that is quicker than this may be mostly importing and compiling.
_WARM_UP_SECONDS = 60
_SAMPLES = 64


class Pace:
    """Measured over the later half of the work, and never over less than one piece takes."""

    def __init__(self, now: float) -> None:
        #: Times, each with the work done by then.
        self._samples = deque([(now, 0.0)])
        self._piece = 0.0

    def add(self, now: float, amount: float, piece_seconds: float) -> None:
        samples, self._piece = self._samples, piece_seconds
        done, spacing = samples[-1][1] + amount, (now - samples[0][0]) / _SAMPLES
        if len(samples) > 2 and now - samples[-2][0] < spacing:
            samples.pop()  # Of work that ends in a burst, only the first and last are kept.
        samples.append((now, done))
        while now - samples[1][0] > 0.9 * piece_seconds and samples[0][1] < done / 2:
            samples.popleft()

    def seconds_for(self, amount: float, now: float) -> float | None:
        """Return None if too little is known, or if the work has not kept to its pace."""
        if amount <= 0:
            return 0.0
        (start, before), (end, done) = self._samples[0], self._samples[-1]
        if done == before or not (before or self._piece > _WARM_UP_SECONDS):
            return None
        left = amount * (end - start) / (done - before) - (now - end)
        is_overdue = left < 0 or now - end > max(5, 3 * self._piece)
        return None if is_overdue else left
