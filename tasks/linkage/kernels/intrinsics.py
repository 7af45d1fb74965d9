"""Reading several symbols of a string at once, on a little-endian processor. Nothing is checked."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from shoal.tasks._jit.intrinsics import address_in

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
