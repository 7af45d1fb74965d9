"""Explicit SIMD vectors, for use inside kernels.

A vector may be wider than a register: the compiler spreads it over several. Offsets count the
elements of a C-ordered array, flat. They are not checked, and need no alignment.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from shoal.tasks._jit.intrinsics import Operand, instruction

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


def _vector_in(array: Any, lanes: Any) -> Vector | None:
    return Vector(array.dtype, _count(lanes)) if array.layout == "C" else None


def _can_hold(array: Any, vector: Vector) -> bool:
    return array.layout == "C" and array.mutable and array.dtype == vector.dtype


@instruction(lambda lanes: types.intp)
def lane_count(builder: Any, lanes: Operand) -> Any:
    """Return the number that `lanes` stands for, as a constant."""
    return cgutils.intp_t(_count(lanes.kind))


@instruction(lambda array: types.intp)
def per_cache_line(builder: Any, array: Operand) -> Any:
    """Return how many of the array's elements fill a cache line, as a constant."""
    return cgutils.intp_t(64 * 8 // array.kind.dtype.bitwidth)


@instruction(lambda array, lanes: Vector(array.dtype, _count(lanes)))
def zeros(builder: Any, array: Operand, lanes: Operand) -> Any:
    """Return a vector of zeros, of the array's dtype."""
    return ir.Constant(array.vector_of(_count(lanes.kind)), None)


@instruction(lambda array, offset, lanes: _vector_in(array, lanes))
def load(builder: Any, array: Operand, offset: Operand, lanes: Operand) -> Any:
    """Return the vector that starts at `offset`."""
    return array.load(offset.cast(), _count(lanes.kind))


@instruction(lambda array, offset: array.dtype if array.layout == "C" else None)
def element(builder: Any, array: Operand, offset: Operand) -> Any:
    """Return the one number at `offset`, without the test for a negative index."""
    return builder.load(array.address(offset.cast(), array.vector_of(1).element, 1), align=1)


@instruction(lambda array, offset, vector: types.void if _can_hold(array, vector) else None)
def store(builder: Any, array: Operand, offset: Operand, vector: Operand) -> None:
    """Write a vector into the array, starting at `offset`."""
    array.store(offset.cast(), vector.value)


@instruction(lambda number, vector: vector)
def scale(builder: Any, number: Operand, vector: Operand) -> Any:
    """Return `number * vector`."""
    return builder.fmul(broadcast(number, vector.kind.dtype, vector.kind.count), vector.value)


@instruction(lambda number, vector, addend: vector if vector == addend else None)
def scale_add(builder: Any, number: Operand, vector: Operand, addend: Operand) -> Any:
    """Return `number * vector + addend`, in one rounding where the processor can."""
    numbers = broadcast(number, vector.kind.dtype, vector.kind.count)
    return _multiply_add(builder, numbers, vector.value, addend.value)


@instruction(lambda left, right, addend: left if left == right == addend else None)
def multiply_add(builder: Any, left: Operand, right: Operand, addend: Operand) -> Any:
    """Return `left * right + addend`, lane by lane."""
    return _multiply_add(builder, left.value, right.value, addend.value)


@instruction(
    lambda left, right, lanes: Vector(left.dtype, _count(lanes)) if left == right else None
)
def partial_dots(builder: Any, left: Operand, right: Operand, lanes: Operand) -> Any:
    """Return a shorter vector, whose length divides theirs, that sums to their dot product."""
    count, sums = _count(lanes.kind), None
    for at in range(0, left.kind.count, count):
        pair = [shuffle(builder, x.value, x.value, range(at, at + count)) for x in (left, right)]
        sums = builder.fmul(*pair) if sums is None else _multiply_add(builder, *pair, sums)
    return sums


@instruction(lambda vector, index: vector.dtype)
def lane(builder: Any, vector: Operand, index: Operand) -> Any:
    """Return one of a vector's elements."""
    return builder.extract_element(vector.value, index.value)


@instruction(lambda vector: vector.dtype if vector.count.bit_count() == 1 else None)
def total(builder: Any, vector: Operand) -> Any:
    """Return the sum of a vector whose length is a power of two."""
    return builder.extract_element(_fold(builder, vector.value, 1), cgutils.int32_t(0))


@instruction(
    lambda a, b, c, d: Vector(a.dtype, 4) if a == b == c == d and a.count in (4, 8, 16) else None
)
def four_sums(builder: Any, a: Operand, b: Operand, c: Operand, d: Operand) -> Any:
    """Return the sums of four vectors of 4, 8 or 16 elements, as one vector.

    Together they take a third of the shuffles that they would take one by one.
    """

    def add_neighbours(left: Any, right: Any) -> Any:
        # Within each four lanes, where shuffles are cheapest.
        count = left.type.count
        even = [at + own for at in range(0, count, 4) for own in (0, 2, count, count + 2)]
        picks = ([own + odd for own in even] for odd in (0, 1))
        return builder.fadd(*(shuffle(builder, left, right, pick) for pick in picks))

    lanes = max(4, min(a.kind.count, register_bytes() * 8 // a.kind.dtype.bitwidth))
    folded = [_fold(builder, vector.value, lanes) for vector in (a, b, c, d)]
    pairs = add_neighbours(*folded[:2]), add_neighbours(*folded[2:])
    return _fold(builder, add_neighbours(*pairs), 4)


@instruction(lambda vector, bounds: types.int64 if vector == bounds and vector.count < 64 else None)
def not_below(builder: Any, vector: Operand, bounds: Operand) -> Any:
    """Return a word whose bit `i` tells whether `vector[i] >= bounds[i]`."""
    return as_word(builder, builder.fcmp_ordered(">=", vector.value, bounds.value))


def as_word(builder: Any, truths: Any) -> Any:
    """Emit a word with a bit for each lane of a comparison."""
    return builder.zext(builder.bitcast(truths, ir.IntType(truths.type.count)), ir.IntType(64))


def broadcast(number: Operand, dtype: Any, count: int) -> Any:
    """Emit a vector with `number` in each of `count` lanes."""
    value = number.cast(dtype)
    blank = ir.Constant(ir.VectorType(value.type, count), ir.Undefined)
    first = number.builder.insert_element(blank, value, cgutils.int32_t(0))
    return shuffle(number.builder, first, blank, [0] * count)


def shuffle(builder: Any, left: Any, right: Any, lanes: Sequence[int]) -> Any:
    """Emit a vector of these lanes, which count through `left` and then `right`."""
    positions = ir.Constant(ir.VectorType(cgutils.int32_t, len(lanes)), list(lanes))
    return builder.shuffle_vector(left, right, positions)


def _count(lanes: Any) -> int:
    return int("".join("0" if digit == types.none else "1" for digit in lanes), 2)


def _fold(builder: Any, vector: Any, lanes: int) -> Any:
    """Add a vector's halves until it has `lanes` elements."""
    while (half := vector.type.count // 2) >= lanes:
        halves = range(half), range(half, 2 * half)
        vector = builder.fadd(*(shuffle(builder, vector, vector, part) for part in halves))
    return vector


def _multiply_add(builder: Any, *operands: Any) -> Any:
    kind = operands[0].type
    name = f"llvm.fmuladd.v{kind.count}{kind.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(kind, [kind] * 3), name
    )
    return builder.call(function, operands)
