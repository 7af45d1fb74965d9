"""Processor instructions that Numba does not offer, for use inside kernels."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


class Operand(NamedTuple):
    """An argument of an instruction, with its Numba type and its value in the emitted code."""

    context: Any
    builder: Any
    kind: Any
    value: Any

    def cast(self, kind: Any = types.intp) -> Any:
        return self.context.cast(self.builder, self.value, self.kind, kind)

    def address(self, offset: Any, held: Any, count: int) -> Any:
        """Point to an array's `count` elements from a flat offset, as one value of type `held`.

        With `NUMBA_BOUNDSCHECK=1` any elements are checked, as in Numba's own indexing.
        """
        context, builder, kind, value = self
        array = context.make_array(kind)(context, builder, value)
        if numba.config.BOUNDSCHECK and count:
            for index in offset, builder.add(offset, offset.type(count - 1)):
                cgutils.do_boundscheck(context, builder, index, array.nitems)
        return builder.bitcast(builder.gep(array.data, [offset]), held.as_pointer())

    def load(self, offset: Any, count: int) -> Any:
        """Read an array's `count` elements from a flat offset, as a vector."""
        return self.builder.load(self.address(offset, self.vector_of(count), count), align=1)

    def store(self, offset: Any, vector: Any) -> None:
        self.builder.store(vector, self.address(offset, vector.type, vector.type.count), align=1)

    def vector_of(self, count: int) -> Any:
        """Return the LLVM type of `count` of an array's elements."""
        return ir.VectorType(self.context.get_data_type(self.kind.dtype), count)


def instruction(result_of: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Make an intrinsic of a function that emits its code, given LLVM's builder and `Operand`s.

    `result_of` takes the arguments' types, and returns the result's, or None if they do not fit.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = emit(builder, *map(partial(Operand, context, builder), signature.args, values))
            return context.get_dummy_value() if result is None else result

        @wraps(emit)
        def typed(typing_context: Any, *kinds: Any) -> Any:
            return None if (result := result_of(*kinds)) is None else (result(*kinds), generate)

        return intrinsic(typed)

    return decorate


@instruction(lambda array, index: types.void)
def prefetch(builder: Any, array: Operand, index: Operand) -> None:
    """Start loading element `index` of a C-ordered array, counted flat. Any index is safe."""
    address, word = array.address(index.cast(), ir.IntType(8), count=0), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, word(0), word(3), word(1)])  # Read, keep, data.


def _array_of(shape: Any, dtype: Any) -> Any:
    return types.Array(dtype.dtype, getattr(shape, "count", 1), "C")


@instruction(_array_of)
def empty(builder: Any, shape: Operand, dtype: Operand) -> Any:
    """Do as `np.empty`, which takes 0.1 s to compile for each dtype. The shape is not checked."""
    context, kind = shape.context, _array_of(shape.kind, dtype.kind)
    if isinstance(shape.kind, types.Integer):
        sizes = [shape.cast()]
    else:
        sizes = cgutils.unpack_tuple(builder, shape.cast(types.UniTuple(types.intp, kind.ndim)))
    strides = [cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for size in reversed(sizes):
        strides.insert(0, builder.mul(strides[0], size))
    memory = context.nrt.meminfo_alloc_aligned(builder, strides[0], 32)
    array = context.make_array(kind)(context, builder)
    data = builder.bitcast(context.nrt.meminfo_data(builder, memory), array.data.type)
    layout = {"shape": sizes, "strides": strides[1:], "itemsize": strides[-1]}
    context.populate_array(array, data=data, meminfo=memory, **layout)
    return array._getvalue()


@instruction(lambda word: types.int64)
def popcount(builder: Any, word: Operand) -> Any:
    """Count the set bits of an integer."""
    return word._replace(value=builder.ctpop(word.value)).cast(types.int64)


@instruction(lambda word: types.int64)
def trailing_zeros(builder: Any, word: Operand) -> Any:
    """Return the position of an integer's lowest set bit, or its width if it is zero."""
    return word._replace(value=builder.cttz(word.value, cgutils.false_bit)).cast(types.int64)
