"""Keeping NumPy's global random state with a checkpoint.

An estimator with no `random_state` draws its candidates, folds and trees' seeds from there, so a
script that was killed would otherwise come back with other calls, none of them saved.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import numpy as np

from shoal._atomic import FILE_MODE, replacing

_FILE = "numpy-state.json"
#: For each checkpoint that this process has used, the state to go back to if it was cut short.
_unfinished: dict[Path, str | None] = {}


class GlobalSeed:
    """Make it before anything is drawn. It goes back to where a resumed run began."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._state = folder, None
        generator = np.random.get_bit_generator()  # type: ignore[attr-defined]
        #: Stands for the generator's state, if that comes from the user's `np.random.seed`.
        self.chosen: str | None = None
        if generator.seed_seq is None:
            self.chosen = hashlib.sha256(_state_of(generator).encode()).hexdigest()
            return
        with suppress(OSError, ValueError, TypeError, KeyError):  # Then the calls are new ones.
            is_first = folder not in _unfinished
            if earlier := (folder / _FILE).read_text() if is_first else _unfinished[folder]:
                generator.state = json.loads(earlier)
        _unfinished[folder] = None
        self._state = _state_of(generator)

    def save(self) -> None:
        """Call it while the checkpoint is open. The first block to use that is the one to keep."""
        if self._state and not (self._folder / _FILE).exists():
            with replacing(self._folder / _FILE, mode=FILE_MODE) as file:
                file.write(self._state.encode())

    def cut_short(self) -> None:
        _unfinished[self._folder] = self._state


def _state_of(generator: np.random.BitGenerator) -> str:
    return json.dumps(generator.state, default=np.ndarray.tolist)
