"""A function that prepares each process for its calls, mostly by setting global variables."""

import hashlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from shoal._errors import InputError
from shoal.pipeline.environment.module_globals import Collector, keep_own
from shoal.pipeline.introspect.reach import Reach
from shoal.pipeline.introspect.users_code import namespace_of
from shoal.pipeline.isolation import nesting
from shoal.pipeline.serialize.pickles import pickle_of
from shoal.pipeline.worker.copying.copies import IMMUTABLE


class _Prepared(threading.local):
    """What an initializer has left. A child process makes its calls on one thread."""

    token = ""
    #: By module, the variables of its functions that came by value, as a script's do.
    variables: dict[str, dict[str, Any]]


_prepared = _Prepared()


class Initializer:
    """Call it as a stage's `setup`, and make each of the stage's calls through `call`."""

    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        if not callable(function):
            raise TypeError(f"initializer must be a callable, not {function!r}.")
        self._function, self._arguments = function, tuple(arguments)
        self.token = os.urandom(8).hex()

    def seal(self) -> str:
        """Return a token that is equal for equal initializers, which may then share processes."""
        try:
            pickled = pickle_of((self._function, self._arguments), maps="by file")
        except Exception as error:
            raise InputError(
                f"The initializer or its initargs cannot be sent to another process: {error}. "
                "Take queues, locks and values from a multiprocessing.Manager."
            ) from error
        variables = Collector().collect(self._function, self._arguments).checksums
        digest = hashlib.sha256(repr(variables).encode())
        for segment in pickled.segments:
            digest.update(segment)
        self.token = digest.hexdigest()
        return self.token

    def __call__(self) -> dict[str, Any]:
        self._run_if_needed()
        return {"initializer": self}

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make a call with the initializer's variables, and keep what it assigns to them.

        A script's functions arrive with their own copies of its variables.
        """
        self._run_if_needed()
        kept = _prepared.variables
        code = [x for x in (function, *args, *kwargs.values()) if type(x) not in IMMUTABLE]
        copies = (
            [(kept[name], x) for name, x in _copied_globals(code) if name in kept] if kept else []
        )
        before = [dict(variables) for variables, _ in copies]
        for variables, namespace in copies:
            namespace.update(variables)
        try:
            return function(*args, **kwargs)
        finally:
            for (variables, namespace), old in zip(copies, before, strict=True):
                now = {name: namespace.get(name) for name in old}
                variables.update({name: x for name, x in now.items() if x is not old[name]})

    def _run_if_needed(self) -> None:
        if _prepared.token == self.token:
            return
        self._function(*self._arguments)
        _prepared.token, _prepared.variables = self.token, {}
        if nesting.in_child:
            keep_own(self._function, self._arguments)
            for name, namespace in _copied_globals([self._function, self._arguments]):
                _prepared.variables.setdefault(name, {}).update(namespace)

    def _digest_form(self) -> Any:
        return self._function, self._arguments


def _copied_globals(code: list[Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the globals of the functions that came by value, each with its module's name."""
    for namespace, _ in Reach().add(*code).globals.values():
        name = str(namespace.get("__name__"))
        if namespace_of(sys.modules.get(name)) is not namespace:
            yield name, namespace
