"""A block of sums held in vector registers, for use inside numba functions.

Ordinary loops reach a third of this speed, since the compiler keeps their sums in memory. The
vectors here are generic LLVM ones, which become AVX-512, AVX2 or NEON as the machine allows.
All arrays are flat and contiguous, and nothing is bounds-checked.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.core.typing import signature
from numba.extending import intrinsic, models, register_model

LANES = 16
_FEATURES = config.CPU_FEATURES or binding.get_host_cpu_features().flatten()
# As many rows as leave room for the operands: AVX2 has 16 registers of 8 floats. The weight
# gradient's rows are channels, so there the count should also divide the usual widths.
# AVX-512 has room for rows of two vectors, which halves the loads for each product.
PAIRS, CHANNELS, WIDE = (10, 8, 2 * LANES) if "+avx512f" in _FEATURES else (6, 4, LANES)

_LANE = ir.IntType(32)


class _Block(types.Type):
    def __init__(self, rows: int, lanes: int) -> None:
        self.layout = ir.ArrayType(ir.VectorType(ir.FloatType(), lanes), rows)
        super().__init__(f"Block{rows}x{lanes}")


@register_model(_Block)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block: _Block) -> None:
        super().__init__(manager, block, block.layout)


@intrinsic(prefer_literal=True)
def zero_block(typing: Any, starts: Any, lanes: Any) -> Any:
    """Return a block with a row of zeros for each of `starts`. The row length is a constant."""
    block = _Block(len(starts), lanes.literal_value)
    return block(starts, lanes), lambda *_: block.layout(None)


@intrinsic(prefer_literal=True)
def row_starts(typing: Any, size: Any, rows: Any, first: Any, count: Any, width: Any) -> Any:
    """`rows[first + r] * width` for r below the constant `size`. Past `count`, the last repeats."""
    result = types.UniTuple(types.int64, size.literal_value)

    def emit(context: Any, builder: Any, typed: Any, args: Any) -> Any:
        _, rows, first, count, width = args
        data = _data(context, builder, typed.args[1], rows)
        last = builder.sub(count, count.type(1))
        starts = []
        for r in map(count.type, range(len(result))):
            index = builder.add(first, builder.select(builder.icmp_signed("<", r, last), r, last))
            starts.append(builder.mul(builder.load(builder.gep(data, [index])), width))
        return context.make_tuple(builder, result, starts)

    return result(size, rows, types.int64, types.int64, types.int64), emit


@intrinsic
def multiply_add(typing: Any, block: Any, a: Any, starts: Any, i: Any, b: Any, j: Any) -> Any:
    """Return the block with `a[starts[r] + i] * b[j : j + lanes]` added to each row r."""

    def emit(context: Any, builder: Any, typed: Any, args: Any) -> Any:
        block, a, starts, i, b, j = args
        scalars = builder.gep(_data(context, builder, typed.args[1], a), [i])
        vectors = _data(context, builder, typed.args[4], b)
        row = block.type.element
        vector = builder.load(_vector_at(builder, vectors, j, row), align=4)
        fused = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(row, [row] * 3), f"llvm.fmuladd.v{row.count}f32"
        )
        for r in range(block.type.count):
            scalar = builder.load(builder.gep(scalars, [builder.extract_value(starts, r)]))
            operands = [_broadcast(builder, scalar, row), vector, builder.extract_value(block, r)]
            block = builder.insert_value(block, builder.call(fused, operands), r)
        return block

    return signature(block, block, a, starts, types.int64, b, types.int64), emit


@intrinsic
def add_block(typing: Any, out: Any, starts: Any, j: Any, block: Any, count: Any) -> Any:
    """Add each of the block's first `count` rows r to `out[starts[r] + j :][:lanes]`."""

    def emit(context: Any, builder: Any, typed: Any, args: Any) -> Any:
        out, starts, j, block, count = args
        data = builder.gep(_data(context, builder, typed.args[0], out), [j])
        for r in range(block.type.count):
            with builder.if_then(builder.icmp_signed("<", count.type(r), count), likely=True):
                place = _vector_at(
                    builder, data, builder.extract_value(starts, r), block.type.element
                )
                total = builder.fadd(builder.load(place, align=4), builder.extract_value(block, r))
                builder.store(total, place, align=4)
        return context.get_dummy_value()

    return types.none(out, starts, types.int64, block, types.int64), emit


@intrinsic
def do_not_unroll(typing: Any) -> Any:
    """Keep the enclosing loop from being unrolled, which can spill the sums out of registers."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        builder.call(nothing, [], attrs=["convergent"])
        return context.get_dummy_value()

    return types.none(), emit


def _data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def _vector_at(builder: Any, data: Any, index: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _broadcast(builder: Any, scalar: Any, vector: Any) -> Any:
    single = builder.insert_element(vector(None), scalar, _LANE(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_LANE, vector.count)(None))
