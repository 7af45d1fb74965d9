"""A function that prepares each process for its calls, mostly by setting global variables."""

import hashlib
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from shoal._errors import InputError
from shoal.pipeline.environment import module_globals
from shoal.pipeline.introspect.reach import Reach
from shoal.pipeline.introspect.users_code import namespace_of
from shoal.pipeline.isolation import nesting
from shoal.pipeline.serialize.pickles import pickle_of


class _Prepared(threading.local):
    """What the last initializer has left. A child process makes its calls on one thread."""

    def __init__(self) -> None:
        self.token, self.replacements = "", 0
        #: By module, the variables of its functions that came by value, as a script's do.
        self.variables: dict[str, dict[str, Any]] = {}
        self.joined: weakref.WeakSet[Any] = weakref.WeakSet()
        self.latest: Any = None


_prepared = _Prepared()


class Initializer:
    """Call it as a stage's `setup`, and call `prepare` before each of the stage's calls."""

    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        if not callable(function):
            raise TypeError(f"initializer must be a callable, not {function!r}.")
        self._function, self._arguments = function, tuple(arguments)
        self.token = f"{id(self):x}"

    def seal(self) -> str:
        """Return a token that is equal for equal initializers, which may then share processes."""
        try:
            pickled = pickle_of((self._function, self._arguments), maps="by file")
        except Exception as error:
            raise InputError(
                f"The initializer or its initargs cannot be sent to another process: {error}. "
                "Take queues, locks and values from a multiprocessing.Manager."
            ) from error
        digest = hashlib.sha256()
        for segment in pickled.segments:
            digest.update(segment)
        self.token = digest.hexdigest()
        return self.token

    def __call__(self) -> dict[str, Any]:
        self._run_if_needed()
        return {"initializer": self}

    def prepare(self, function: Any) -> None:
        """Give a function the script's variables as the initializer left them.

        Each function of a script arrives with a copy of its own.
        """
        self._run_if_needed()
        if function is _prepared.latest or not _prepared.variables:
            return
        _prepared.latest = function
        for each in Reach().add(function).functions:
            if each not in _prepared.joined and (name := _copied_module(each.__globals__)):
                each.__globals__.update(_prepared.variables.get(name, {}))
                _prepared.joined.add(each)

    def _run_if_needed(self) -> None:
        """It runs again if the driver's variables have taken the place of any that it set."""
        now = self.token, module_globals.replacements()
        if (_prepared.token, _prepared.replacements) == now:
            return
        self._function(*self._arguments)
        _prepared.__init__()  # type: ignore[misc]
        _prepared.token, _prepared.replacements = now
        for function in Reach().add(self._function).functions if nesting.in_child else ():
            if name := _copied_module(function.__globals__):
                _prepared.variables.setdefault(name, {}).update(function.__globals__)

    def _digest_form(self) -> Any:
        return self._function, self._arguments


def _copied_module(namespace: dict[str, Any]) -> str | None:
    name = str(namespace.get("__name__"))
    return None if namespace_of(sys.modules.get(name)) is namespace else name
