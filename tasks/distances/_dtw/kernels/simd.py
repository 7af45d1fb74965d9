"""Arithmetic on SIMD lanes, written as ordinary expressions that emit LLVM code.

Nothing here is reordered by the compiler, so a lane's result never depends on its neighbours.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

#: The width of a set of lanes. The compiler spreads it over as many registers as it needs.
LANE_BYTES = 64


class Value:
    """An integer, or a vector of floats, that exists when the emitted code runs."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    @property
    def bits(self) -> int:
        return LANE_BYTES * 8 // self.value.type.count

    def like(self, number: Value | float) -> Value:
        """Return a constant of this value's type."""
        if isinstance(number, Value):
            return number
        kind = self.value.type
        return self._new(ir.Constant(kind, [number] * kind.count if self._is_vector else number))

    def __add__(self, other: Value | float) -> Value:
        return self._binary("fadd" if self._is_vector else "add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self._binary("fsub" if self._is_vector else "sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self._binary("fmul" if self._is_vector else "mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self._binary("fdiv", other)

    def __lt__(self, other: Value | float) -> Value:
        return self._new(self.builder.fcmp_ordered("<", self.value, self.like(other).value))

    def __abs__(self) -> Value:
        return self._call("fabs")

    def choose(self, if_true: Value, if_false: Value) -> Value:
        return self._new(self.builder.select(self.value, if_true.value, if_false.value))

    def at_most(self, bound: Value | float) -> Value:
        return (self < bound).choose(self, self.like(bound))

    def smaller(self, other: Value) -> Value:
        """As `at_most`, for integers."""
        is_less = self.builder.icmp_signed("<", self.value, other.value)
        return self._new(is_less).choose(self, other)

    def at_least(self, bound: Value | float) -> Value:
        return (self.like(bound) < self).choose(self, self.like(bound))

    def below(self, other: Value) -> Value:
        """As `<`, for numbers that are not negative. These are ordered as their bits are, and
        comparing integers leaves the multipliers free. AVX2 has no 64-bit integer minimum."""
        if self.bits == 64:
            return self < other
        return self._new(self.builder.icmp_signed("<", self._words(), other._words()))

    def lesser(self, other: Value) -> Value:
        """As `at_most`, for numbers that are not negative."""
        if self.bits == 64:
            return self.at_most(other)
        own, others = self._words(), other._words()
        return self._from_words(
            self.builder.select(self.builder.icmp_signed("<", own, others), own, others)
        )

    def times_sign_of(self, other: Value) -> Value:
        sign = self.builder.and_(other._words(), self.like(-0.0)._words())
        return self._from_words(self.builder.xor(self._words(), sign))

    def times_plus(self, factor: Value | float, addend: Value | float) -> Value:
        return self._call("fmuladd", factor, addend)

    def sqrt(self) -> Value:
        return self._call("sqrt")

    def polynomial(self, coefficients: list[float]) -> Value:
        """Evaluate a polynomial whose constant term comes first."""
        total = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total.times_plus(self, coefficient)
        return total

    def split_exponent(self) -> tuple[Value, Value]:
        """Write a normal float as `m * 2**e`, with `m` between √½ and √2. Return both."""
        builder, kind = self.builder, self.value.type
        own, lowest = self._words(), self.like(0.5**0.5)._words()
        fraction_bits = ir.Constant(own.type, [23 if self.bits == 32 else 52] * kind.count)
        exponent = builder.ashr(builder.sub(own, lowest), fraction_bits)
        mantissa = self._from_words(builder.sub(own, builder.shl(exponent, fraction_bits)))
        narrow = builder.trunc(exponent, ir.VectorType(cgutils.int32_t, kind.count))
        return mantissa, self._new(builder.sitofp(narrow, kind))

    @property
    def _is_vector(self) -> bool:
        return isinstance(self.value.type, ir.VectorType)

    def _new(self, value: Any) -> Value:
        return Value(self.builder, value)

    def _words(self) -> Any:
        kind = ir.VectorType(ir.IntType(self.bits), self.value.type.count)
        return self.builder.bitcast(self.value, kind)

    def _from_words(self, words: Any) -> Value:
        return self._new(self.builder.bitcast(words, self.value.type))

    def _binary(self, name: str, other: Value | float) -> Value:
        return self._new(getattr(self.builder, name)(self.value, self.like(other).value))

    def _call(self, name: str, *others: Value | float) -> Value:
        kind = self.value.type
        function = cgutils.get_or_insert_function(
            self.builder.module,
            ir.FunctionType(kind, [kind] * (1 + len(others))),
            f"llvm.{name}.v{kind.count}f{self.bits}",
        )
        operands = [self.value, *(self.like(other).value for other in others)]
        return self._new(self.builder.call(function, operands))


class Memory:
    """A C-ordered array. Offsets count its elements, flat, and are not checked."""

    def __init__(self, builder: Any, data: Any, element: Any, bits: int) -> None:
        self.builder, self.data, self.element, self.bits = builder, data, element, bits
        self.lanes = LANE_BYTES * 8 // bits

    def __add__(self, offset: Value | int) -> Memory:
        index = offset.value if isinstance(offset, Value) else cgutils.intp_t(offset)
        return Memory(self.builder, self.builder.gep(self.data, [index]), self.element, self.bits)

    def __getitem__(self, offset: Value | int) -> Value:
        return Value(self.builder, self.builder.load(self._vector_at(offset), align=1))

    def __setitem__(self, offset: Value | int, vector: Value) -> None:
        self.builder.store(vector.value, self._vector_at(offset), align=1)

    def number(self, offset: Value | int) -> Value:
        return Value(self.builder, self.builder.load((self + offset).data))

    def everywhere(self, offset: Value | int) -> Value:
        """Return one element, in every lane."""
        blank = ir.Constant(ir.VectorType(self.element, self.lanes), ir.Undefined)
        first = self.builder.insert_element(blank, self.number(offset).value, cgutils.int32_t(0))
        zeros = ir.Constant(ir.VectorType(cgutils.int32_t, self.lanes), None)
        return Value(self.builder, self.builder.shuffle_vector(first, blank, zeros))

    def constant(self, number: float) -> Value:
        kind = ir.VectorType(self.element, self.lanes)
        return Value(self.builder, ir.Constant(kind, [number] * self.lanes))

    def _vector_at(self, offset: Value | int) -> Any:
        pointer = ir.VectorType(self.element, self.lanes).as_pointer()
        return self.builder.bitcast((self + offset).data, pointer)


class Variable:
    """A value that a loop carries from one turn to the next."""

    def __init__(self, initial: Value) -> None:
        self._builder = initial.builder
        self._slot = cgutils.alloca_once(self._builder, initial.value.type)
        self.set(initial)

    def get(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    def set(self, new: Value) -> None:
        self._builder.store(new.value, self._slot)


@contextmanager
def loop(start: Value | int, stop: Value, step: int = 1) -> Iterator[Value]:
    """Emit the body as a loop over `range(start, stop, step)`."""
    bounds = stop.like(start).value, stop.value, stop.like(step).value
    with cgutils.for_range_slice(stop.builder, *bounds) as (index, _):
        yield Value(stop.builder, index)


@contextmanager
def when(selector: Value, number: int) -> Iterator[None]:
    """Emit the body to run if `selector` is `number`."""
    builder = selector.builder
    with builder.if_then(builder.icmp_signed("==", selector.value, selector.like(number).value)):
        yield


def procedure(emit: Callable[..., None], *kinds: Any) -> Any:
    """Return what an intrinsic must, for `emit` of arrays as `Memory` and integers as `Value`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def wrap(kind: Any, value: Any) -> Memory | Value:
            if not isinstance(kind, types.Array):
                return Value(builder, context.cast(builder, value, kind, types.intp))
            data = context.make_array(kind)(context, builder, value).data
            return Memory(builder, data, context.get_data_type(kind.dtype), kind.dtype.bitwidth)

        emit(*map(wrap, signature.args, arguments))
        return context.get_dummy_value()

    contiguous = all(kind.layout == "C" for kind in kinds if isinstance(kind, types.Array))
    return (types.void(*kinds), generate) if contiguous else None
