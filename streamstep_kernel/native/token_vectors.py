"""The vector instructions that finding, hashing and looking up tokens need."""

from typing import Any

from llvmlite import ir

from streamstep_kernel.layout import BYTE_RANGES
from streamstep_kernel.native.intrinsics import (
    GOLDEN_RATIO,
    I8,
    I32,
    I64,
    LANES,
    VECTOR,
    broadcast,
    call,
    instruction,
    load_byte_mask,
    load_constant,
    match_lanes,
)
from streamstep_kernel.target import get_cpu_features

HASHED_AT_ONCE = 8
KEY = ir.VectorType(I64, 2)
CAN_COMPRESS = "+avx512vbmi2" in get_cpu_features()


def _extract_lanes(builder: Any, vector: Any, indexes: range) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(indexes))([*indexes]))


@instruction
def shift_ranges(builder: Any, text: Any, at: Any, firsts: Any, lasts: Any, shift: Any) -> Any:
    """Return a bit for each of 64 bytes that is in a range, and shift those of the first range."""
    block = text.load(at, VECTOR)
    inside = ir.VectorType(ir.IntType(1), LANES)(None)
    for index in range(BYTE_RANGES):
        first, last = (builder.lshr(edges, I64(8 * index)) for edges in (firsts, lasts))
        lanes = match_lanes(builder, block, first, last)
        inside = builder.or_(inside, lanes)
        if index == 0:
            shifted = builder.add(block, broadcast(builder, shift))
            text.store(at, builder.select(lanes, shifted, block))
    return builder.bitcast(inside, I64)


def _store_positions(builder: Any, span: Any, at: Any, offsets: Any, base: Any) -> None:
    wide = ir.VectorType(span.item, offsets.type.count)
    span.store(at, builder.add(builder.zext(offsets, wide), broadcast(builder, base, wide)))


@instruction
def append_positions(builder: Any, span: Any, at: Any, bits: Any, base: Any) -> Any:
    """Store `base` plus the position of each set bit, and return where they end.

    It stores whole vectors, since a branch for each bit could not be predicted.
    """
    count = builder.ctpop(bits)
    if CAN_COMPRESS:
        mask = builder.bitcast(bits, ir.VectorType(ir.IntType(1), LANES))
        arguments = (VECTOR([*range(LANES)]), VECTOR([*range(LANES)]), mask)
        offsets = call(builder, "llvm.x86.avx512.mask.compress.v64i8", VECTOR, *arguments)
        _store_positions(builder, span, at, _extract_lanes(builder, offsets, range(16)), base)
        with builder.if_then(builder.icmp_unsigned(">", count, I64(16)), likely=False):
            rest = _extract_lanes(builder, offsets, range(16, LANES))
            _store_positions(builder, span, builder.add(at, I64(16)), rest, base)
    else:
        rows = (bytes(bit for bit in range(8) if value >> bit & 1) for value in range(256))
        table, to = b"".join(row.ljust(8, b"\0") for row in rows), at
        for shift in map(I64, range(0, LANES, 8)):
            byte = builder.and_(builder.lshr(bits, shift), I64(255))
            row = builder.shl(byte, I64(3))
            offsets = load_constant(builder, "bit_positions", table, row, ir.VectorType(I8, 8))
            _store_positions(builder, span, to, offsets, builder.add(base, shift))
            to = builder.add(to, builder.ctpop(byte))
    return builder.add(at, count)


@instruction
def copy_key(builder: Any, keys: Any, to: Any, text: Any, at: Any, size: Any) -> None:
    """Copy up to 16 bytes into two integers, and fill those up with zeros."""
    keys.store(to, builder.and_(text.load(at, KEY), load_byte_mask(builder, size, KEY)))


@instruction
def is_same_key(builder: Any, left: Any, at: Any, right: Any, other: Any) -> Any:
    """Return whether two integers equal two others."""
    equal = builder.icmp_unsigned("==", left.load(at, KEY), right.load(other, KEY))
    head, tail = (builder.extract_element(equal, I32(lane)) for lane in range(2))
    return builder.zext(builder.and_(head, tail), I64)


def _hash(builder: Any, keys: Any, at: Any, count: int, seeds: tuple[Any, Any], bits: Any) -> Any:
    """Hash `count` keys to `bits` bits, with the 32-bit products that every vector unit has.

    This is UMAC's NH hash. Without the last two steps, some seeds would cluster numbers.
    """
    both, kind = keys.load(at, ir.VectorType(I64, 2 * count)), ir.VectorType(I64, count)
    code, half = kind(None), kind([32] * count)
    for first, seed in enumerate(seeds):
        part = _extract_lanes(builder, both, range(first, 2 * count, 2))
        part = builder.xor(part, broadcast(builder, seed, kind))
        low = builder.and_(part, kind([0xFFFFFFFF] * count))
        code = builder.add(code, builder.mul(low, builder.lshr(part, half)))
    code = builder.mul(builder.xor(code, builder.lshr(code, half)), kind([GOLDEN_RATIO] * count))
    return builder.lshr(code, broadcast(builder, builder.sub(I64(64), bits), kind))


@instruction
def hash_key(builder: Any, keys: Any, at: Any, seed: Any, other_seed: Any, bits: Any) -> Any:
    return builder.extract_element(_hash(builder, keys, at, 1, (seed, other_seed), bits), I32(0))


@instruction
def hash_keys(
    builder: Any, keys: Any, index: Any, seed: Any, other_seed: Any, bits: Any, out: Any
) -> None:
    """Store what `hash_key` gives for HASHED_AT_ONCE keys that lie side by side."""
    at = builder.shl(index, I64(1))
    codes = _hash(builder, keys, at, HASHED_AT_ONCE, (seed, other_seed), bits)
    out.store(index, builder.trunc(codes, ir.VectorType(I32, HASHED_AT_ONCE)))
