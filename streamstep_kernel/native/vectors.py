"""The vector instructions that sorting and merging need."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from streamstep_kernel.native.intrinsics import I8, I32, I64, VECTOR, broadcast, call, instruction

HASH_STEP = 32
INT_LANES = 16


@instruction
def find_differing_bytes(builder: Any, text: Any, at: Any, other: Any) -> Any:
    """Compare 64 bytes with 64 others. Return a bit for each pair that differs."""
    differ = builder.icmp_unsigned("!=", text.load(at, VECTOR), text.load(other, VECTOR))
    return builder.bitcast(differ, I64)


@instruction
def match_ints_below(builder: Any, span: Any, at: Any, limit: Any) -> Any:
    """Return one bit for each of INT_LANES integers: set if it is less than `limit`."""
    wide = ir.VectorType(I64, INT_LANES)
    below = builder.icmp_signed("<", span.load(at, wide), broadcast(builder, limit, wide))
    return builder.zext(builder.bitcast(below, ir.IntType(INT_LANES)), I64)


@instruction
def extend_java_hash(builder: Any, text: Any, at: Any, size: Any, so_far: Any) -> Any:
    """Apply `code = 31 * code + byte` to up to HASH_STEP signed bytes, as one dot product."""
    powers = [pow(31, power, 1 << 32) for power in range(HASH_STEP, -1, -1)] + [0] * HASH_STEP
    table = builder.module.globals.get("powers_of_31") or cgutils.global_constant(
        builder.module, "powers_of_31", ir.ArrayType(I32, len(powers))(powers)
    )
    wide = ir.VectorType(I32, HASH_STEP)
    first = builder.gep(table, [I64(0), builder.sub(I64(HASH_STEP), size)])
    weights = builder.load(
        builder.bitcast(builder.gep(first, [I64(1)]), wide.as_pointer()), align=4
    )
    terms = builder.mul(builder.sext(text.load(at, ir.VectorType(I8, HASH_STEP)), wide), weights)
    total = call(builder, f"llvm.vector.reduce.add.v{HASH_STEP}i32", I32, terms)
    carried = builder.mul(builder.trunc(so_far, I32), builder.load(first))
    return builder.zext(builder.add(carried, total), I64)


@instruction
def remainder(builder: Any, value: Any, divisor: Any) -> Any:
    """Of two positive 32-bit numbers, which is much quicker than Python's `%`."""
    return builder.zext(builder.urem(builder.trunc(value, I32), builder.trunc(divisor, I32)), I64)
