"""What a batch cluster has to say. Each run tells its own user, or else it is printed."""

import sys
from collections.abc import Callable
from typing import Any


class Notices:
    def __init__(self, has_runs: Callable[[], bool]) -> None:
        self._has_runs = has_runs
        self._said: list[str] = []
        self._told = 0
        #: Why no more jobs are submitted.
        self.error: str | None = None
        self._error_was_heard = False

    def say(self, message: str) -> None:
        if message not in self._said:
            self._said.append(message)
            if not self._has_runs():
                self._told = len(self._said)
                print(message, file=sys.stderr, flush=True)

    def give_up(self, message: str) -> None:
        if self.error is None:
            self.error = message
            if not self._has_runs():
                print(message, file=sys.stderr, flush=True)

    def news(self, heard: int) -> dict[str, Any]:
        """`heard` counts the notices that a run has had, and is -1 at first."""
        notices = self._said[self._told if heard < 0 else heard :]
        self._told, self._error_was_heard = len(self._said), self.error is not None
        return {"notices": notices, "heard": len(self._said), "error": self.error}

    def clear_error(self) -> bool:
        """Forget an error that has ended a run. Return whether there was one."""
        was_heard, self._error_was_heard = self._error_was_heard, False
        self.error = None if was_heard else self.error
        return was_heard
