"""Registers the span types with numba, and defines the instructions that it does not expose."""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from streamstep_kernel.cache import BOUNDS_CHECKS
from streamstep_kernel.memory import OVERRUN

LANES = 64
GOLDEN_RATIO = 0x9E3779B97F4A7C15 - (1 << 64)  # A product with it has good top bits.
I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
VECTOR = ir.VectorType(I8, LANES)
# No reference counts, exceptions or wrappers: the code must load without numba's runtime.
OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function`, to be inlined into its callers."""
    compiled = njit(forceinline=True, **OPTIONS)(function)
    # numba would compile it again for each constant argument. LLVM folds those as it inlines.
    resolve = compiled.get_call_template
    compiled.get_call_template = lambda kinds, named: resolve([*map(types.unliteral, kinds)], named)
    return cast(Function, compiled)


def entry[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function that Python calls, as `native.<name>`."""
    compiled: Any = inline(function)
    compiled.is_entry = True
    return cast(Function, compiled)


class SpanType(types.Type):  # type: ignore[misc]
    """An address and a length. Unlike an array it has no negative indexes to check for."""

    def __init__(self, item: ir.IntType) -> None:
        self.item = item
        super().__init__(f"Span{item.width}")


BYTES, POSITIONS, INTS = SpanType(I8), SpanType(I32), SpanType(I64)


@register_model(SpanType)
class _SpanModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, span: SpanType) -> None:
        super().__init__(manager, span, [("data", types.voidptr), ("length", types.int64)])


class _SpanValue:
    def __init__(self, builder: ir.IRBuilder, span: SpanType, value: ir.Value) -> None:
        self.builder, self.item = builder, span.item
        self.data, self.length = (builder.extract_value(value, field) for field in (0, 1))

    def pointer(self, index: ir.Value, to: ir.Type, checked: bool = True) -> ir.Value:
        builder, item_size = self.builder, self.item.width // 8
        if BOUNDS_CHECKS and checked:
            # One item must lie inside. A wider access may reach into the padding.
            slack = 0 if to == self.item else (OVERRUN - LANES) // item_size
            limit = builder.add(self.length, I64(slack))
            with builder.if_then(builder.icmp_unsigned(">=", index, limit), likely=False):
                call(builder, "llvm.trap", ir.VoidType())
        address = builder.gep(self.data, [builder.mul(index, I64(item_size))])
        return builder.bitcast(address, to.as_pointer())

    def load(self, index: ir.Value, what: ir.Type) -> ir.Value:
        return self.builder.load(self.pointer(index, what), align=1)

    def store(self, index: ir.Value, value: ir.Value) -> None:
        self.builder.store(value, self.pointer(index, value.type), align=1)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _emit(emit: Callable[..., Any], context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    arguments = [
        _SpanValue(builder, kind, value)
        if isinstance(kind, SpanType)
        else context.cast(builder, value, kind, types.int64)
        for kind, value in zip(kinds, values, strict=False)
    ]
    result = emit(builder, *arguments)
    return I64(0) if result is None else result


def instruction(emit: Callable[..., Any]) -> Callable[..., int]:
    """Make a function of `emit(builder, *arguments)`, which writes LLVM instructions."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = cgutils.unpack_tuple(builder, values[0])
        return _emit(emit, context, builder, signature.args[0], unpacked)

    def typer(_: Any, *arguments: Any) -> Any:
        return types.int64(types.StarArgTuple.from_types(arguments)), generate

    return cast(Callable[..., int], intrinsic(typer))


def _register_span_operator(operation: Any, arity: int, emit: Callable[..., Any]) -> None:
    def typer(*kinds: Any) -> Any:
        return types.int64 if isinstance(kinds[0], SpanType) else None

    # numba reads the typer's signature, and wants the operands spelled out.
    typers: list[Callable[..., Any]] = [
        lambda span: typer(span),
        lambda span, index: typer(span),
        lambda span, index, value: typer(span),
    ]
    type_callable(operation)(lambda context: typers[arity - 1])

    lower_builtin(operation, SpanType, *[types.Any] * (arity - 1))(
        lambda context, builder, use, values: _emit(emit, context, builder, use.args, values)
    )


_register_span_operator(len, 1, lambda builder, span: span.length)
_register_span_operator(
    operator.getitem, 2, lambda builder, span, at: builder.zext(span.load(at, span.item), I64)
)
_register_span_operator(
    operator.setitem,
    3,
    lambda builder, span, at, value: span.store(at, builder.trunc(value, span.item)),
)


@instruction
def load8(builder: Any, span: _SpanValue, at: Any) -> Any:
    """Return eight bytes as one integer, the first byte lowest."""
    return span.load(at, I64)


@instruction
def store8(builder: Any, span: _SpanValue, at: Any, value: Any) -> None:
    span.store(at, value)


@instruction
def copy32(builder: Any, target: _SpanValue, to: Any, source: _SpanValue, at: Any) -> None:
    target.store(to, source.load(at, ir.VectorType(I8, 32)))


def load_constant(builder: Any, name: str, data: bytes, at: Any, what: ir.Type) -> Any:
    """Load from a table of bytes that is compiled into the code."""
    table = builder.module.globals.get(name)
    if table is None:
        table = cgutils.global_constant(builder.module, name, cgutils.make_bytearray(data))
    return builder.load(
        builder.bitcast(builder.gep(table, [I64(0), at]), what.as_pointer()), align=1
    )


def load_byte_mask(builder: Any, size: Any, what: ir.Type) -> Any:
    at = builder.sub(I64(16), size)
    return load_constant(builder, "byte_masks", b"\xff" * 16 + bytes(16), at, what)


@instruction
def get_byte_mask(builder: Any, size: Any) -> Any:
    """Return a mask for the first `size` (0 to 8) bytes of an integer."""
    return load_byte_mask(builder, size, I64)


@instruction
def count_below(builder: Any, span: _SpanValue, at: Any, limit: Any) -> Any:
    """Return how many of eight integers are less than `limit`."""
    eight = ir.VectorType(I64, 8)
    below = builder.icmp_signed("<", span.load(at, eight), broadcast(builder, limit, eight))
    return builder.zext(builder.ctpop(builder.bitcast(below, I8)), I64)


@instruction
def likely(builder: Any, condition: Any) -> Any:
    return call(builder, "llvm.expect.i64", I64, condition, I64(1))


@instruction
def choose(builder: Any, condition: Any, if_so: Any, if_not: Any) -> Any:
    """Return a conditional expression that never becomes a branch."""
    chosen = builder.select(builder.trunc(condition, ir.IntType(1)), if_so, if_not)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


@instruction
def prefetch(builder: Any, span: _SpanValue, index: Any) -> None:
    pointer = span.pointer(index, I8, checked=False)  # A prefetch never faults.
    call(builder, "llvm.prefetch.p0i8", ir.VoidType(), pointer, I32(0), I32(3), I32(1))


@instruction
def shift_right(builder: Any, value: Any, bits: Any) -> Any:
    """Shift in zeros, where `>>` would copy the sign."""
    return builder.lshr(value, bits)


@instruction
def find_lowest_bit(builder: Any, value: Any) -> Any:
    return builder.cttz(value, ir.IntType(1)(0))


@instruction
def find_highest_bit(builder: Any, value: Any) -> Any:
    return builder.sub(I64(63), builder.ctlz(value, ir.IntType(1)(0)))


@instruction
def count_bits(builder: Any, value: Any) -> Any:
    return builder.ctpop(value)


@instruction
def swap_bytes(builder: Any, value: Any) -> Any:
    return builder.bswap(value)


@instruction
def mix(builder: Any, left: Any, right: Any) -> Any:
    """Multiply to 128 bits and fold the halves together: a good hash in one multiplication."""
    wide = ir.IntType(128)
    product = builder.mul(builder.zext(left, wide), builder.zext(right, wide))
    return builder.trunc(builder.xor(product, builder.lshr(product, wide(64))), I64)


def broadcast(builder: Any, value: Any, vector: Any = VECTOR) -> Any:
    one = builder.insert_element(vector(ir.Undefined), builder.trunc(value, vector.element), I32(0))
    return builder.shuffle_vector(one, one, ir.VectorType(I32, vector.count)(None))


def match_lanes(builder: Any, block: Any, first: Any, last: Any) -> Any:
    above_first = builder.sub(block, broadcast(builder, first))
    width = broadcast(builder, builder.sub(last, first))
    return builder.icmp_unsigned("<=", above_first, width)


@instruction
def match_bytes(builder: Any, text: _SpanValue, at: Any, first: Any, last: Any) -> Any:
    """Return one bit for each of 64 bytes: set if first <= byte <= last."""
    return builder.bitcast(match_lanes(builder, text.load(at, VECTOR), first, last), I64)
