"""Processor instructions that numba cannot express, as portable LLVM code. They can be called only from a kernel.

numba computes all integers in 64 bits: too wide to vectorize `min(a + b, 255)` on bytes, and too narrow for PCG64.
It also vectorizes only innermost loops.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import alloca_once_value, for_range, get_or_insert_function
from numba.extending import intrinsic

BLOCK_LENGTH = 16  # bytes in a vector register of every 64-bit processor
DOT_LENGTH = 64  # 32-bit sums that fit in vector registers

_BYTE = ir.IntType(8)
_BLOCK = ir.VectorType(_BYTE, BLOCK_LENGTH)

# Callers omit `typing_context`, which numba's annotations do not say.
_define_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic


@_define_intrinsic
def add_saturating(typing_context: Any, first: Any, second: Any) -> Any:
    """Return `min(first + second, 255)` as uint8."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_addition(builder, "i8", *arguments)

    return types.uint8(types.uint8, types.uint8), generate_code


@_define_intrinsic
def add_block_saturating(typing_context: Any, target: Any, target_index: Any, source: Any, source_index: Any) -> Any:
    """Add `BLOCK_LENGTH` bytes of `source` to those of `target`, from the given indices. Bounds are not checked."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = []
        for array, index in (arguments[:2], arguments[2:]):
            data = context.make_array(array_type)(context, builder, array).data
            pointers.append(builder.bitcast(builder.gep(data, [index]), _BLOCK.as_pointer()))
        blocks = [builder.load(pointer, typ=_BLOCK, align=1) for pointer in pointers]
        builder.store(_emit_addition(builder, f"v{BLOCK_LENGTH}i8", *blocks), pointers[0], align=1)

    array_type = types.uint8[::1]
    return types.void(array_type, types.intp, array_type, types.intp), generate_code


@_define_intrinsic
def multiply_high(typing_context: Any, first: Any, second: Any) -> Any:
    """Return the high 64 bits of the product of two uint64 values."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide_type = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, wide_type) for argument in arguments))
        return builder.trunc(builder.lshr(product, wide_type(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), generate_code


@_define_intrinsic
def sum_weighted_blocks(typing_context: Any, source: Any, offsets: Any, weights: Any, out: Any, start: Any) -> Any:
    """Set `out[x]` to the sum of `weights * source[offsets + x]` modulo 2 ** 32, for `DOT_LENGTH` values of x
    from `start`.

    The sums stay in registers until the last term. Bounds are not checked.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *arrays, start = arguments
        source, offsets, weights, out = (context.make_array(array_type)(context, builder, array) for array in arrays)
        vector_type = ir.VectorType(ir.IntType(32), DOT_LENGTH)
        totals = alloca_once_value(builder, vector_type(None))
        with for_range(builder, offsets.nitems) as loop:
            offset, weight = (builder.load(builder.gep(array.data, [loop.index])) for array in (offsets, weights))
            pointer = builder.gep(source.data, [builder.add(start, builder.zext(offset, start.type))])
            values = builder.load(builder.bitcast(pointer, vector_type.as_pointer()), typ=vector_type, align=4)
            first_lane = builder.insert_element(vector_type(None), weight, ir.IntType(32)(0))
            all_lanes = builder.shuffle_vector(first_lane, first_lane, vector_type(None))
            builder.store(builder.add(builder.load(totals), builder.mul(values, all_lanes)), totals)
        out_pointer = builder.bitcast(builder.gep(out.data, [start]), vector_type.as_pointer())
        builder.store(builder.load(totals), out_pointer, align=4)

    array_type = types.uint32[::1]
    return types.void(array_type, array_type, array_type, array_type, types.intp), generate_code


def _emit_addition(builder: Any, type_suffix: str, first: Any, second: Any) -> Any:
    function_type = ir.FunctionType(first.type, [first.type, second.type])
    function = get_or_insert_function(builder.module, function_type, f"llvm.uadd.sat.{type_suffix}")
    return builder.call(function, [first, second])
