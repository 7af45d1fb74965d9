"""Reading many symbols at once, on a little-endian processor. Nothing is checked.

A vector has a byte for each of 32 pairs. A test gives 255 where it holds, and 0 elsewhere.
"""

from typing import Any

from llvmlite import ir
from numba import types

from shoal.tasks._jit.intrinsics import Operand, instruction
from shoal.tasks._jit.vectors import Vector, as_word, broadcast, shuffle

PAIRS = 32
#: The symbols of each string that `lay_across` reads.
DEPTH = 16

_BYTES = Vector(types.uint8, PAIRS)
_KIND = ir.VectorType(ir.IntType(8), PAIRS)
_WORD = ir.IntType(64)
#: The symbols that `places_of` reads.
SPAN = 32


@instruction(lambda data, at: types.uint64)
def load_word(builder: Any, data: Operand, at: Operand) -> Any:
    """Return the eight bytes from `at` as one number."""
    return builder.load(data.address(at.cast(), _WORD, 8), align=1)


@instruction(lambda symbols, at, symbol: types.uint64)
def places_of(builder: Any, symbols: Operand, at: Operand, symbol: Operand) -> Any:
    """Return a bit for each of the `SPAN` symbols from `at` that equals `symbol`."""
    text, everywhere = symbols.load(at.cast(), SPAN), broadcast(symbol, symbols.kind.dtype, SPAN)
    return as_word(builder, builder.icmp_unsigned("==", text, everywhere))


def _lane_by_lane(operation: Any) -> Any:
    @instruction(lambda left, right: _BYTES if left == right == _BYTES else None)
    def apply(builder: Any, left: Operand, right: Operand) -> Any:
        return operation(builder, left.value, right.value)

    return apply


equal = _lane_by_lane(lambda b, *two: b.sext(b.icmp_signed("==", *two), _KIND))
below = _lane_by_lane(lambda b, *two: b.sext(b.icmp_signed("<", *two), _KIND))
without = _lane_by_lane(lambda b, kept, dropped: b.and_(kept, b.not_(dropped)))
both = _lane_by_lane(ir.IRBuilder.and_)
either = _lane_by_lane(ir.IRBuilder.or_)
#: Add one to the first where the second holds, which is to subtract its -1.
tally = _lane_by_lane(ir.IRBuilder.sub)


@instruction(lambda number: _BYTES)
def every(builder: Any, number: Operand) -> Any:
    """Return a vector with `number` in each lane."""
    return broadcast(number, types.uint8, PAIRS)


@instruction(lambda rows, number: _BYTES)
def row(builder: Any, rows: Operand, number: Operand) -> Any:
    """Return one row of a C-ordered array of (any, PAIRS) bytes."""
    return rows.load(builder.mul(number.cast(), _WORD(PAIRS)), PAIRS)


@instruction(lambda rows, number, vector: types.void if vector == _BYTES else None)
def set_row(builder: Any, rows: Operand, number: Operand, vector: Operand) -> None:
    """Write one row of such an array."""
    rows.store(builder.mul(number.cast(), _WORD(PAIRS)), vector.value)


def _if_bytes(symbols: Any, starts: Any, rows: Any, first: Any) -> Any:
    fits = symbols.dtype == rows.dtype == types.uint8 and starts.dtype == types.int64
    return types.void if fits else None


@instruction(_if_bytes)
def lay_across(
    builder: Any, symbols: Operand, starts: Operand, rows: Operand, first: Operand
) -> None:
    """Write `symbols[starts[lane] + k]` to `rows[first + k, lane]`, for each k below `DEPTH`."""
    places = (builder.load(starts.address(_WORD(lane), _WORD, 1), align=1) for lane in range(PAIRS))
    texts = [symbols.load(place, DEPTH) for place in places]
    # Four rounds of interleaving transpose a square. Each half of a vector holds one square.
    vectors = [shuffle(builder, texts[k], texts[k + DEPTH], range(PAIRS)) for k in range(DEPTH)]
    low = [half + k + side for half in (0, DEPTH) for k in range(8) for side in (0, PAIRS)]
    for _ in range(4):
        vectors = [
            shuffle(builder, vectors[k], vectors[k + 8], [lane + shift for lane in low])
            for k in range(8)
            for shift in (0, 8)
        ]
    for k, vector in enumerate(vectors):
        rows.store(builder.mul(builder.add(first.cast(), _WORD(k)), _WORD(PAIRS)), vector)
