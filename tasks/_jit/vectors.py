"""Explicit SIMD vectors, for use inside kernels.

A vector may be wider than a register: the compiler spreads it over several. Offsets count the
elements of a C-ordered array, flat. They are not checked, and need no alignment.
"""

from functools import cache
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from shoal.tasks._jit.intrinsics import address_in

Lanes = tuple[bool | None, ...]


@cache
def lanes_of(count: int) -> Lanes:
    """Return the kernel argument that stands for vectors of `count` elements.

    Numba compiles for types, not for values, so the types in the tuple spell `count` in binary.
    """
    return tuple(True if digit == "1" else None for digit in f"{count:b}")


@cache
def register_bytes() -> int:
    """Return the width of vector that suits the processor which kernels are compiled for."""
    features = numba.config.CPU_FEATURES
    if features is None:
        try:
            features = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every platform.
            features = ""
    return 64 if "+avx512f" in features else 32


class Vector(types.Type):
    """The Numba type of `count` floats that are held in registers."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype} x {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        number = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(number, vector.count))


@intrinsic
def lane_count(typing_context: Any, lanes: Any) -> Any:
    """Return the number that `lanes` stands for, as a constant."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.intp, _count(lanes))

    return types.intp(lanes), generate


@intrinsic
def per_cache_line(typing_context: Any, array: Any) -> Any:
    """Return how many of the array's elements fill a cache line, as a constant."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.intp, 64 * 8 // array.dtype.bitwidth)

    return types.intp(array), generate


@intrinsic
def zeros(typing_context: Any, array: Any, lanes: Any) -> Any:
    """Return a vector of zeros, of the array's dtype."""
    vector = Vector(array.dtype, _count(lanes))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), None)

    return vector(array, lanes), generate


@intrinsic
def load(typing_context: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Return the vector that starts at `offset`."""
    vector = Vector(array.dtype, _count(lanes))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, vector)
        return builder.load(address, align=1)

    return (vector(array, offset, lanes), generate) if array.layout == "C" else None


@intrinsic
def element(typing_context: Any, array: Any, offset: Any) -> Any:
    """Return the one number at `offset`, without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, array.dtype)
        return builder.load(address, align=1)

    return (array.dtype(array, offset), generate) if array.layout == "C" else None


@intrinsic
def store(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a vector into the array, starting at `offset`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, vector)
        builder.store(arguments[2], address, align=1)
        return context.get_dummy_value()

    fits = array.layout == "C" and array.mutable and array.dtype == vector.dtype
    return (types.void(array, offset, vector), generate) if fits else None


@intrinsic
def scale(typing_context: Any, number: Any, vector: Any) -> Any:
    """Return `number * vector`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fmul(_broadcast(context, builder, signature, arguments), arguments[1])

    return vector(number, vector), generate


@intrinsic
def scale_add(typing_context: Any, number: Any, vector: Any, addend: Any) -> Any:
    """Return `number * vector + addend`, in one rounding where the processor can."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers = _broadcast(context, builder, signature, arguments)
        return _multiply_add(builder, numbers, arguments[1], arguments[2])

    return (vector(number, vector, addend), generate) if vector == addend else None


@intrinsic
def multiply_add(typing_context: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend`, lane by lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _multiply_add(builder, *arguments)

    return (left(left, right, addend), generate) if left == right == addend else None


@intrinsic
def total(typing_context: Any, vector: Any) -> Any:
    """Return the sum of a vector whose length is a power of two."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(_fold(builder, arguments[0], 1), cgutils.int32_t(0))

    return (vector.dtype(vector), generate) if vector.count.bit_count() == 1 else None


@intrinsic
def four_sums(typing_context: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Return the sums of four vectors of 4, 8 or 16 elements, as one vector.

    Together they take a third of the shuffles that they would take one by one.
    """

    def add_neighbours(builder: Any, left: Any, right: Any) -> Any:
        # Within each four lanes, where shuffles are cheapest.
        count = left.type.count
        even = [at + lane for at in range(0, count, 4) for lane in (0, 2, count, count + 2)]
        picks = (_positions([lane + odd for lane in even]) for odd in (0, 1))
        return builder.fadd(*(builder.shuffle_vector(left, right, pick) for pick in picks))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = max(4, min(a.count, register_bytes() * 8 // a.dtype.bitwidth))
        folded = [_fold(builder, vector, lanes) for vector in arguments]
        pairs = add_neighbours(builder, *folded[:2]), add_neighbours(builder, *folded[2:])
        return _fold(builder, add_neighbours(builder, *pairs), 4)

    fits = a == b == c == d and a.count in (4, 8, 16)
    return (Vector(a.dtype, 4)(a, b, c, d), generate) if fits else None


@intrinsic
def not_below(typing_context: Any, vector: Any, bounds: Any) -> Any:
    """Return a word whose bit `i` tells whether `vector[i] >= bounds[i]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", *arguments), ir.IntType(vector.count))
        return builder.zext(bits, ir.IntType(64))

    fits = vector == bounds and vector.count < 64
    return (types.int64(vector, bounds), generate) if fits else None


def _count(lanes: Any) -> int:
    return int("".join("0" if digit == types.none else "1" for digit in lanes), 2)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    count = kind.count if isinstance(kind, Vector) else 1
    address = address_in(context, builder, signature, arguments, count)
    return builder.bitcast(address, context.get_value_type(kind).as_pointer())


def _broadcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    number_type, vector = signature.args[:2]
    number = context.cast(builder, arguments[0], number_type, vector.dtype)
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, number, cgutils.int32_t(0))
    everywhere = ir.Constant(ir.VectorType(cgutils.int32_t, vector.count), None)
    return builder.shuffle_vector(first, blank, everywhere)


def _piece(builder: Any, vector: Any, start: int, size: int) -> Any:
    return builder.shuffle_vector(vector, vector, _positions(list(range(start, start + size))))


def _positions(lanes: list[int]) -> Any:
    return ir.Constant(ir.VectorType(cgutils.int32_t, len(lanes)), lanes)


def _fold(builder: Any, vector: Any, lanes: int) -> Any:
    """Add a vector's halves until it has `lanes` elements."""
    while (half := vector.type.count // 2) >= lanes:
        vector = builder.fadd(*(_piece(builder, vector, start, half) for start in (0, half)))
    return vector


def _multiply_add(builder: Any, *operands: Any) -> Any:
    kind = operands[0].type
    name = f"llvm.fmuladd.v{kind.count}{kind.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(kind, [kind] * 3), name
    )
    return builder.call(function, operands)
