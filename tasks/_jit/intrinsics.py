"""Processor instructions that Numba does not offer, for use inside kernels."""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def address_in(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> Any:
    """Generate the address of `count` elements, for an intrinsic that takes (array, flat offset).

    With `NUMBA_BOUNDSCHECK=1` they are checked, as Numba's own indexing is.
    """
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if numba.config.BOUNDSCHECK:
        for index in offset, builder.add(offset, offset.type(count - 1)):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.gep(array.data, [offset])


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading element `index` of a C-ordered array, counted flat. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        offset = context.cast(builder, arguments[1], index, types.intp)
        address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])  # Read, keep, data.
        return context.get_dummy_value()

    return types.void(array, index), generate


@intrinsic
def popcount(typing_context: Any, word: Any) -> Any:
    """Count the set bits of an integer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, builder.ctpop(arguments[0]), word, types.int64)

    return types.int64(word), generate


@intrinsic
def trailing_zeros(typing_context: Any, word: Any) -> Any:
    """Return the position of an integer's lowest set bit, or its width if it is zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        count = builder.cttz(arguments[0], cgutils.false_bit)
        return context.cast(builder, count, word, types.int64)

    return types.int64(word), generate
