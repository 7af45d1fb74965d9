"""A kernel's two compiled forms, which are plain data and so can be kept on disk.

Numba gives every function two wrappers and machine code, though most kernels are only called by
others, which take in their LLVM code. Here a kernel is optimised once, as a `Body`. Only a call
from Python makes an `Entry` of it. Loading that needs none of Numba's registries, whose import
takes half a second and brings in scipy.linalg.
"""

import copy
import ctypes
import itertools
import os
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding as llvm
from numba import _dynfunc
from numba.core import compiler
from numba.core.bytecode import FunctionIdentity
from numba.core.codegen import JITCodeLibrary
from numba.core.environment import Environment, lookup_environment
from numba.core.registry import cpu_target
from numba.core.runtime import _nrt_python, rtsys

# Numba tells apart the symbols of like-named functions by a counter, which starts at 1 in every
# process. Cached code from two processes could then share a symbol, and call the wrong body.
FunctionIdentity._unique_ids = itertools.count(int.from_bytes(os.urandom(5)) << 20)

# Several times what LLVM would inline.
_MOST_LINES_INLINED = 1000

#: The Python objects that compiled code refers to, by the name of the variable that holds them.
Constants = dict[str, list[Any]]
# Machine code is never unloaded, so what it points to must stay.
_holders: list[Any] = []


class Body(NamedTuple):
    """Optimised LLVM code, for other kernels to call."""

    signature: Any
    description: Any
    #: The function and its small callees, for a caller to inline. Empty if the function is large.
    inlinable: bytes
    #: The rest, callers first. It is linked only into an entry, so no caller optimises it again.
    apart: list[bytes]
    constants: Constants
    #: It holds an address in this process, so it cannot be kept.
    is_bound: bool

    @classmethod
    def of(cls, compiled: Any, inline: bool) -> "Body":
        """Take it from what a `BodyCompiler` returns."""
        library, description = compiled.library, compiled.fndesc
        description.typemap = description.calltypes = None
        module, callees = library._get_module_for_linking(), library.bodies
        inlinable, apart = module.as_bitcode(), [x for callee in callees for x in callee.apart]
        lines = str(module.get_function(description.mangled_name)).count("\n")
        if lines > _MOST_LINES_INLINED and not inline:
            inlinable, apart = b"", [inlinable, *apart]
        addresses = (x.name.startswith("numba.dynamic.globals") for x in module.global_variables)
        return cls(
            compiled.signature,
            description,
            inlinable,
            list(dict.fromkeys(apart[::-1]))[::-1],
            {name: x for body in callees for name, x in body.constants.items()} | _held(module),
            any(addresses) or any(callee.is_bound for callee in callees),
        )


class Entry(NamedTuple):
    """Machine code of a body and of the wrapper by which Python calls it."""

    signature: Any
    symbol: str
    machine_code: bytes
    #: The wrapper's own come first.
    constants: Constants
    externals: list[str]
    is_bound: bool

    @classmethod
    def of(cls, body: Body, allocates: bool) -> "Entry":
        cpu_target.target_context.refresh()
        context = cpu_target.target_context.subtarget(enable_nrt=allocates)
        description = copy.copy(body.description)
        description.env_name += "Entry"
        environment = Environment.from_fndesc(description)
        library = _Library(context.codegen(), description.qualname)
        with context.push_code_library(library):
            context.create_cpython_wrapper(library, description, environment, None, True)
        module = library._final_module
        module.link_in(Callee(body)._get_module_for_linking())
        module.link_in(rtsys.library._get_module_for_linking(), preserve=True)
        module.verify()
        names = {variable.name for variable in module.global_variables}
        held = {name: values for name, values in body.constants.items() if name in names}
        declared = [
            x.name for x in (*module.functions, *module.global_variables) if x.is_declaration
        ]
        return cls(
            body.signature,
            description.llvm_cpython_wrapper_name,
            context.codegen()._tm.emit_object(module),
            {description.env_name: environment.consts} | held,
            [name for name in declared if not name.startswith("llvm.")],
            body.is_bound,
        )

    def load(self, module: Any, name: str) -> Any:
        """Put the code in memory, and return it as a function of `module`."""
        engine = _engine()
        if not all(map(llvm.address_of_symbol, self.externals)):
            cpu_target.target_context.refresh()  # A few come with the registries, as for `hash`.
        if lacking := [name for name in self.externals if not llvm.address_of_symbol(name)]:
            raise NotImplementedError(f"The kernel {name} cannot be linked to {lacking[0]}.")
        engine.add_object_file(llvm.ObjectFileRef.from_data(self.machine_code))
        engine.finalize_object()
        holders = [_dynfunc.Environment(vars(module)) for _ in self.constants]
        for holder, (variable, values) in zip(holders, self.constants.items(), strict=True):
            holder.consts[:] = values
            place = ctypes.c_void_p.from_address(engine.get_global_value_address(variable))
            place.value = id(holder)
        _holders.extend(holders)
        address = engine.get_function_address(self.symbol)
        return _dynfunc.make_function(module, name, name, address, holders[0], ())


class BodyCompiler(compiler.Compiler):
    """Numba's own passes, which here end at optimised LLVM code."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        flags = self.state.flags
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        self.state.library = _Library(self.state.targetctx.codegen(), "kernel")


class Callee:
    """A body as a library of Numba's, so that any compiled function can call it."""

    _reload_init = frozenset[Any]()

    def __init__(self, body: Body) -> None:
        self.body = body

    def _ensure_finalized(self) -> None:
        pass

    def _get_module_for_linking(self) -> Any:
        parts = filter(None, [self.body.inlinable, *self.body.apart])
        module, *callees = map(llvm.parse_bitcode, parts)
        for callee in callees:
            module.link_in(callee)
        return module


class _Library(JITCodeLibrary):
    """LLVM code that is not made into machine code, and that may call bodies."""

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.bodies: list[Body] = []

    def add_linking_library(self, library: Any) -> None:
        if not isinstance(library, Callee):
            super().add_linking_library(library)
        elif library.body not in self.bodies:
            self.bodies.append(library.body)

    def _optimize_final_module(self) -> None:
        for body in self.bodies:
            if body.inlinable:
                self._final_module.link_in(llvm.parse_bitcode(body.inlinable))
        super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        self._finalized = True


@cache
def _engine() -> Any:
    # As `rtsys.initialize` does, which would also compile functions that each entry has a copy of.
    for name, address in _nrt_python.c_helpers.items():
        llvm.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def _held(module: Any) -> Constants:
    found = (lookup_environment(variable.name) for variable in module.global_variables)
    return {each.env_name: each.consts for each in found if each is not None}
