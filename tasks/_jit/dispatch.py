"""A kernel as Python and other kernels call it."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar

from numba import typeof, types
from numba.core import compiler, sigutils, typing
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from shoal._garbage import collector_paused
from shoal.tasks._jit.cache import Slot, describe, source_of
from shoal.tasks._jit.code import Body, BodyCompiler, Callee, Entry

Code = TypeVar("Code", Body, Entry)
#: Warm-ups that no thread or process has begun, in the order in which they will be needed.
waiting: deque[Callable[[], object]] = deque()


class _Thread(threading.local):
    only_loads = warms_up = False


_this_thread = _Thread()


class NotOnDisk(Exception):
    """A kernel would have to be compiled."""


@contextmanager
def only_loading() -> Iterator[None]:
    """On this thread, raise `NotOnDisk` in place of compiling."""
    _this_thread.only_loads = True
    try:
        yield
    finally:
        _this_thread.only_loads = False


def as_callee(kernel: Any, *arguments: Any) -> None:
    """In a warm-up, compile a kernel for other kernels to call with such arguments.

    So the parts of one large kernel can be compiled side by side. Nothing is run.
    """
    if isinstance(kernel, Kernel):
        with global_compiler_lock:
            kernel._body(tuple(map(typeof, arguments)))


def _run_next_warm_up() -> None:
    try:
        call = waiting.popleft()
    except IndexError:
        return
    _this_thread.warms_up = True
    try:
        call()
    finally:
        _this_thread.warms_up = False


class Kernel(CPUDispatcher):
    """Numba's dispatcher, with an `Entry` for each call from Python, and a `Body` for the rest."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, {}, {"nopython": True, **options}, BodyCompiler)
        self._bodies: dict[tuple[Any, ...], Body] = {}
        source_of(function.__module__)

    def compile(self, signature: Any) -> Any:
        kinds = tuple(sigutils.normalize_signature(signature)[0])
        # Rather than wait for the process that has this kernel in hand, take work off it.
        while waiting and not (_this_thread.only_loads or _this_thread.warms_up):
            with suppress(NotOnDisk), only_loading():
                return self._entry_point(kinds)
            _run_next_warm_up()
        return self._entry_point(kinds)

    def _entry_point(self, kinds: tuple[Any, ...]) -> Any:
        with global_compiler_lock:
            if kinds not in self.overloads:
                allocates = self.targetoptions.get("_nrt", True)
                entry = self._kept(Entry, kinds, lambda: Entry.of(self._body(kinds), allocates))
                function = entry.load(sys.modules[self.__module__], self.__name__)
                self.add_overload(
                    compiler.compile_result(
                        entry_point=function, signature=entry.signature, objectmode=False
                    )
                )
            return self.overloads[kinds].entry_point

    def get_call_template(self, args: Any, kws: Any) -> tuple[Any, ...]:
        parameters, kinds = self._compiler.fold_argument_types(args, kws)
        body = self._body(kinds)
        self.targetctx.insert_user_function((self, kinds), body.description, [Callee(body)])
        name = f"CallTemplate({self.__name__})"
        template = typing.make_concrete_template(name, self.__name__, [body.signature])
        return template, parameters, kinds, {}

    def get_overload(self, signature: Any) -> Any:
        return self, tuple(sigutils.normalize_signature(signature)[0])

    def _compilation_chain_init_hook(self) -> None:
        """Loading needs no extension of Numba's, and compiling looks for them anyway."""

    def __reduce__(self) -> Any:
        return self.__qualname__

    @cached_property
    def description(self) -> str:
        """All that its code depends on, but for source files and the machine."""
        held = [cell.cell_contents for cell in self.py_func.__closure__ or ()]
        inner = [x.description if isinstance(x, Kernel) else x for x in held if x is not self]
        return describe(self.py_func, self.targetoptions, inner)

    def _body(self, kinds: tuple[Any, ...]) -> Body:
        def make() -> Body:
            self._cache_misses[kinds] += 1
            with self._compiling_counter:
                compiled = self._compiler.compile(kinds, None)
                return Body.of(compiled, self.targetoptions["forceinline"])

        if kinds not in self._bodies:
            self._bodies[kinds] = self._kept(Body, kinds, make)
        return self._bodies[kinds]

    def _kept(self, form: type[Code], kinds: tuple[Any, ...], make: Callable[[], Code]) -> Code:
        """Load code, or make it. One process does so, while the others wait and then load it."""
        slot = Slot(self.py_func, f"{form.__name__} {self.description} {kinds} {_fields(kinds)}")

        def load() -> Code | None:
            found = slot.load()
            # Two named tuples may be spelt alike.
            return found if isinstance(found, form) and found.signature.args == kinds else None

        if code := load():
            return code
        if _this_thread.only_loads:
            raise NotOnDisk
        # Kernels are locked callers first, so two processes cannot wait for each other.
        with slot.locked(), collector_paused():
            if code := load():
                return code
            slot.announce()
            if not (made := make()).is_bound:
                slot.save(made)
            return made


def _fields(kinds: Any) -> list[Any]:
    """Return the names in named tuples, whose types give only their order."""
    tuples = [kind for kind in kinds if isinstance(kind, types.BaseTuple)]
    return [(getattr(kind, "fields", ()), _fields(kind)) for kind in tuples]
