"""Reading many symbols at once, on a little-endian processor. Nothing is checked.

A vector has a byte for each of 32 pairs. A test gives 255 where it holds, and 0 elsewhere.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from shoal.tasks._jit.intrinsics import address_in
from shoal.tasks._jit.vectors import Vector

PAIRS = 32
#: The symbols of each string that `lay_across` reads.
DEPTH = 16

_BYTES = Vector(types.uint8, PAIRS)
_KIND = ir.VectorType(ir.IntType(8), PAIRS)
#: The symbols that `places_of` reads.
SPAN = 32


def _load(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    count = kind.count if isinstance(kind, ir.VectorType) else 8
    address = address_in(context, builder, signature, arguments, count)
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=1)


@intrinsic
def load_word(typing_context: Any, data: Any, at: Any) -> Any:
    """Return the eight bytes from `at` as one number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load(context, builder, signature, arguments, ir.IntType(64))

    return types.uint64(data, at), generate


@intrinsic
def places_of(typing_context: Any, symbols: Any, at: Any, symbol: Any) -> Any:
    """Return a bit for each of the `SPAN` symbols from `at` that equals `symbol`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(context.get_data_type(symbols.dtype), SPAN)
        text = _load(context, builder, signature, arguments, kind)
        one = builder.insert_element(kind(ir.Undefined), arguments[2], ir.IntType(32)(0))
        everywhere = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), SPAN)(None))
        equal = builder.icmp_unsigned("==", text, everywhere)
        return builder.zext(builder.bitcast(equal, ir.IntType(SPAN)), ir.IntType(64))

    return types.uint64(symbols, at, symbols.dtype), generate


def _lane_by_lane(instruction: Any) -> Any:
    @intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return instruction(builder, *arguments)

        return (_BYTES(left, right), generate) if left == right == _BYTES else None

    return apply


equal = _lane_by_lane(lambda b, *two: b.sext(b.icmp_signed("==", *two), _KIND))
below = _lane_by_lane(lambda b, *two: b.sext(b.icmp_signed("<", *two), _KIND))
without = _lane_by_lane(lambda b, kept, dropped: b.and_(kept, b.not_(dropped)))
both = _lane_by_lane(ir.IRBuilder.and_)
either = _lane_by_lane(ir.IRBuilder.or_)
#: Add one to the first where the second holds, which is to subtract its -1.
tally = _lane_by_lane(ir.IRBuilder.sub)


@intrinsic
def every(typing_context: Any, number: Any) -> Any:
    """Return a vector with `number` in each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        byte = context.cast(builder, arguments[0], signature.args[0], types.uint8)
        one = builder.insert_element(_KIND(ir.Undefined), byte, ir.IntType(32)(0))
        return _shuffle(builder, one, one, [0] * PAIRS)

    return _BYTES(number), generate


@intrinsic
def row(typing_context: Any, rows: Any, number: Any) -> Any:
    """Return one row of a C-ordered array of (any, PAIRS) bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_address(context, builder, rows, *arguments), align=1)

    return _BYTES(rows, types.intp), generate


@intrinsic
def set_row(typing_context: Any, rows: Any, number: Any, vector: Any) -> Any:
    """Write one row of such an array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row_address(context, builder, rows, *arguments[:2]), align=1)
        return context.get_dummy_value()

    return types.void(rows, types.intp, _BYTES), generate


@intrinsic
def lay_across(typing_context: Any, symbols: Any, starts: Any, rows: Any, first: Any) -> Any:
    """Write `symbols[starts[lane] + k]` to `rows[first + k, lane]`, for each k below `DEPTH`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def read(array: int, at: Any, kind: Any, count: int) -> Any:
            typed = types.void(signature.args[array], types.intp)
            address = address_in(context, builder, typed, (arguments[array], at), count)
            return builder.load(builder.bitcast(address, kind.as_pointer()), align=1)

        word, text = ir.IntType(64), ir.VectorType(ir.IntType(8), DEPTH)
        texts = [read(0, read(1, word(lane), word, 1), text, DEPTH) for lane in range(PAIRS)]
        # Four rounds of interleaving transpose a square. Each half of a vector holds one square.
        vectors = [
            _shuffle(builder, texts[k], texts[k + DEPTH], range(PAIRS)) for k in range(DEPTH)
        ]
        low = [half + k + side for half in (0, DEPTH) for k in range(8) for side in (0, PAIRS)]
        for _ in range(4):
            vectors = [
                _shuffle(builder, vectors[k], vectors[k + 8], [lane + shift for lane in low])
                for k in range(8)
                for shift in (0, 8)
            ]
        for k, vector in enumerate(vectors):
            number = builder.add(arguments[3], word(k))
            builder.store(vector, _row_address(context, builder, rows, arguments[2], number), 1)
        return context.get_dummy_value()

    fits = symbols.dtype == rows.dtype == types.uint8 and starts.dtype == types.int64
    return (types.void(symbols, starts, rows, types.intp), generate) if fits else None


def _row_address(context: Any, builder: Any, kind: Any, rows: Any, number: Any) -> Any:
    at = builder.mul(number, number.type(PAIRS))
    address = address_in(context, builder, types.void(kind, types.intp), (rows, at), PAIRS)
    return builder.bitcast(address, _KIND.as_pointer())


def _shuffle(builder: Any, left: Any, right: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), PAIRS)(list(lanes)))
