"""What a batch cluster has to say. Each run tells its own user, or else it is printed."""

import sys
from collections.abc import Callable, Collection
from typing import Any


class Notices:
    def __init__(self, has_runs: Callable[[], bool]) -> None:
        self._has_runs = has_runs
        self._said: list[str] = []
        self._told = 0
        #: By group, why no more of its jobs are submitted.
        self.errors: dict[str, str] = {}
        self._heard_errors: set[str] = set()

    def say(self, message: str) -> None:
        if message not in self._said:
            self._said.append(message)
            if not self._has_runs():
                self._told = len(self._said)
                print(message, file=sys.stderr, flush=True)

    def give_up(self, group: str, message: str) -> None:
        if group not in self.errors:
            self.errors[group] = message
            if not self._has_runs():
                print(message, file=sys.stderr, flush=True)

    def news(self, heard: int, groups: Collection[str]) -> dict[str, Any]:
        """Tell a run that needs these groups. `heard` counts its notices, and is -1 at first."""
        notices, self._told = self._said[self._told if heard < 0 else heard :], len(self._said)
        failed = [group for group in self.errors if group in groups]
        self._heard_errors.update(failed)
        error = self.errors[failed[0]] if failed else None
        return {"notices": notices, "heard": len(self._said), "error": error}

    def clear_errors(self) -> set[str]:
        """Forget the errors that have ended a run, and return their groups."""
        groups, self._heard_errors = self._heard_errors, set()
        self.errors = {group: x for group, x in self.errors.items() if group not in groups}
        return groups
