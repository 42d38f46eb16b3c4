"""The innermost loops of the convolution and of its weight gradient, written as LLVM IR.

Each holds a block of sums in vector registers. Ordinary loops reach a third of this speed, since
the compiler keeps their sums in memory. All widths are multiples of `LANES`. `inputs` and `outputs`
are the addresses of `count` int32 rows.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic

from lightning_uq.sparse.engines.numba.vectors import (
    LANES,
    VECTOR,
    emit_broadcast,
    emit_load,
    emit_multiply_add,
    emit_pointer,
    emit_shuffle,
    emit_store,
    emitted,
)


class Block(NamedTuple):
    """The shape of a block of sums.

    Attributes:
        height: Its pairs in the convolution, and its channels in the weight gradient, where they
            must divide `LANES`. As many as leave registers for the operands.
        channels: How many input channels one load fetches. A narrow block is limited by its loads,
            so it takes two: one in the even lanes, and the other in the odd lanes.
    """

    height: int
    channels: int = 1


# For the convolution and for the weight gradient: the blocks that are 1, 2, ... vectors wide.
AVX512_BLOCKS = (
    (Block(10, 2), Block(10), Block(8), Block(6)),
    (Block(16, 2), Block(8, 2), Block(8), Block(4), Block(4)),
)
_FEATURES = config.CPU_FEATURES or binding.get_host_cpu_features().flatten()
BLOCKS = AVX512_BLOCKS if "+avx512f" in _FEATURES else ((Block(6),), (Block(4),))
# The most pairs that `add_outer_products` takes. Their rows should fit in the first-level cache.
MOST_PAIRS = 64

_UNROLLED = 4
_INT, _INT32, _POINTER = ir.IntType(64), ir.IntType(32), VECTOR.element.as_pointer()
_SWAPPED = [lane ^ 1 for lane in range(LANES)]
# Of two vectors: the even lanes of the first, and the odd lanes of the second.
_ALTERNATING = [lane + lane % 2 * LANES for lane in range(LANES)]


@intrinsic
def add_products(typing: Any, vectors: Any, arguments: Any) -> Any:
    """Set `result[outputs] = initial[outputs] + features[inputs] @ weights`, `vectors` wide.

    `arguments` are those of `_emit_products`. An `initial` of 0 stands for zeros.
    """
    return _for_each_width(BLOCKS[0], _emit_products, len(arguments))


@intrinsic
def add_outer_products(typing: Any, vectors: Any, arguments: Any) -> Any:
    """Add `features[inputs].T @ gradient[outputs]` to `total`, `vectors` wide.

    `arguments` are those of `_emit_outer_products`.
    """
    return _for_each_width(BLOCKS[1], _emit_outer_products, len(arguments))


def _for_each_width(blocks: Sequence[Block], emit: Callable[..., None], arguments: int) -> Any:
    def choose(builder: Any, vectors: Any, packed: Any) -> None:
        values = cgutils.unpack_tuple(builder, packed)
        for width, block in enumerate(blocks, 1):
            # A function of its own has all the registers to itself.
            kind = ir.FunctionType(ir.VoidType(), [_INT] * arguments)
            function = ir.Function(builder.module, kind, f"{emit.__name__}_{width}")
            function.linkage = "internal"
            function.attributes.add("noinline")
            code = _Builder(function.append_basic_block())
            emit(code, block, width, *function.args)
            code.ret_void()
            with builder.if_then(builder.icmp_signed("==", vectors, _INT(width))):
                builder.call(function, values)

    return emitted(types.none(types.int64, types.UniTuple(types.int64, arguments)), choose)


class _Builder(ir.IRBuilder):
    @contextmanager
    def loop(self, stop: Any, step: int = 1) -> Iterator[Any]:
        with cgutils.for_range_slice(self, _INT(0), stop, _INT(step)) as (index, _):
            # Keeps the loop from being unrolled, which can spill the sums out of registers.
            nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
            self.call(nothing, [], attrs=["convergent"])
            yield index

    def variable(self, value: Any) -> Any:
        return cgutils.alloca_once_value(self, value)

    def in_register(self, pointer: Any) -> Any:
        """Hide how an address was computed, or the compiler keeps many variants of it."""
        same = ir.InlineAsm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0")
        return self.call(same, [pointer])

    def if_less(self, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return self.select(self.icmp_signed("<", a, b), then, otherwise)

    def listed(self, rows: Any, index: Any) -> Any:
        return self.load(emit_pointer(self, rows, index, _INT32))

    def row(self, matrix: Any, row: Any, length: Any) -> Any:
        return emit_pointer(self, matrix, self.mul(self.zext(row, _INT), length))

    def shifted(self, pointer: Any, count: Any) -> Any:
        return self.gep(pointer, [_INT(count) if isinstance(count, int) else count], inbounds=True)

    def vectors(self, row: Any, width: int) -> list[Any]:
        return [emit_load(self, self.shifted(row, LANES * column)) for column in range(width)]

    def swapped(self, vector: Any) -> Any:
        return emit_shuffle(self, vector, vector, _SWAPPED)

    def alternating(self, even: Any, odd: Any) -> Any:
        return emit_shuffle(self, even, odd, _ALTERNATING)

    def zeros(self, height: int, width: int) -> list[list[Any]]:
        return [[self.variable(VECTOR(None)) for _ in range(width)] for _ in range(height)]

    def add_outer_product(self, sums: Any, scalars: Any, channels: int, vectors: Any) -> None:
        """Add `vectors` to each row of `sums`, times the `channels` floats at its pointer."""
        for row, scalar in zip(sums, scalars, strict=True):
            factor = emit_broadcast(
                self, emit_load(self, scalar, ir.VectorType(VECTOR.element, channels))
            )
            for each, vector in zip(row, vectors, strict=True):
                self.store(emit_multiply_add(self, factor, vector, self.load(each)), each)

    def add_rows(self, sums: list[list[Any]], rows: list[Any]) -> None:
        for own, row in zip(sums, rows, strict=True):
            for each, vector in zip(own, self.vectors(row, len(own)), strict=True):
                self.store(self.fadd(self.load(each), vector), each)

    def write_rows(self, sums: list[list[Any]], rows: list[Any]) -> None:
        for own, row in zip(sums, rows, strict=True):
            for column, each in enumerate(own):
                emit_store(self, self.shifted(row, LANES * column), self.load(each))


def _emit_products(code: _Builder, block: Block, width: int, *arguments: Any) -> None:
    inputs, outputs, count, ins, outs, features, weights, initial, result = arguments
    rows_at = _whole_blocks(code, (inputs, outputs), count, block.height)
    with code.loop(count, block.height) as first:
        sources = [code.variable(code.row(features, row, ins)) for row in rows_at(0, first)]
        weight = code.variable(code.inttoptr(weights, _POINTER))
        sums = code.zeros(block.height, width * block.channels)

        def next_weights() -> list[Any]:
            row = code.in_register(code.load(weight))
            code.store(code.shifted(row, outs), weight)
            return code.vectors(row, width)

        with code.loop(ins, _UNROLLED * block.channels):
            starts = [code.in_register(code.load(source)) for source in sources]
            for channel in range(0, _UNROLLED * block.channels, block.channels):
                vectors = next_weights()
                if block.channels == 2:
                    # The second half sums, in each lane, what belongs to its neighbour.
                    both = list(zip(vectors, next_weights(), strict=True))
                    vectors = [code.alternating(a, b) for a, b in both]
                    vectors += [code.swapped(code.alternating(b, a)) for a, b in both]
                scalars = [code.shifted(start, channel) for start in starts]
                code.add_outer_product(sums, scalars, block.channels, vectors)
            for source, start in zip(sources, starts, strict=True):
                code.store(code.shifted(start, _UNROLLED * block.channels), source)
        for row in sums:
            for own, other in zip(row, row[width:], strict=False):
                code.store(code.fadd(code.load(own), code.swapped(code.load(other))), own)
        sums, targets = [row[:width] for row in sums], rows_at(1, first)
        with code.if_then(code.icmp_signed("!=", initial, _INT(0))):
            code.add_rows(sums, [code.row(initial, row, outs) for row in targets])
        code.write_rows(sums, [code.row(result, row, outs) for row in targets])


def _whole_blocks(code: _Builder, lists: Sequence[Any], count: Any, height: int) -> Any:
    """Return a function that gives `height` rows of one of the lists, from a place in it.

    The last pair fills up the last block. A block is read before it is written, so it may repeat.
    """
    whole, last = code.sub(count, code.urem(count, _INT(height))), code.sub(count, _INT(1))
    ends = [code.ptrtoint(cgutils.alloca_once(code, _INT32, height), _INT) for _ in lists]
    with code.loop(code.if_less(whole, count, _INT(height), _INT(0))) as place:
        pair = code.add(whole, place)
        for rows, end in zip(lists, ends, strict=True):
            row = code.listed(rows, code.if_less(pair, last, pair, last))
            code.store(row, emit_pointer(code, end, place, _INT32))

    def rows_at(which: int, first: Any) -> list[Any]:
        start = code.ptrtoint(emit_pointer(code, lists[which], first, _INT32), _INT)
        start = code.if_less(first, whole, start, ends[which])
        return [code.listed(start, _INT(place)) for place in range(height)]

    return rows_at


def _emit_outer_products(code: _Builder, block: Block, width: int, *arguments: Any) -> None:
    inputs, outputs, count, ins, outs, features, gradient, total = arguments
    sources, targets = (cgutils.alloca_once(code, _POINTER, MOST_PAIRS) for _ in range(2))
    with code.loop(count) as pair:
        source, target = code.listed(inputs, pair), code.listed(outputs, pair)
        code.store(code.row(features, source, ins), code.shifted(sources, pair))
        code.store(code.row(gradient, target, outs), code.shifted(targets, pair))
    channels = range(0, block.height, block.channels)
    with code.loop(ins, block.height) as first:
        sums = code.zeros(len(channels), width * block.channels)
        with code.loop(count) as pair:
            source, target = (code.load(code.shifted(each, pair)) for each in (sources, targets))
            start, vectors = (
                code.in_register(code.shifted(source, first)),
                code.vectors(target, width),
            )
            if block.channels == 2:
                vectors += [code.swapped(vector) for vector in vectors]
            scalars = [code.shifted(start, channel) for channel in channels]
            code.add_outer_product(sums, scalars, block.channels, vectors)
        if block.channels == 2:
            for row in sums:
                for own, other in zip(row, row[width:], strict=False):
                    a, b = code.load(own), code.swapped(code.load(other))
                    code.store(code.alternating(a, b), own)
                    code.store(code.alternating(b, a), other)
            sums = [half for row in sums for half in (row[:width], row[width:])]
        rows = [code.row(total, code.add(first, _INT(r)), outs) for r in range(block.height)]
        code.add_rows(sums, rows)
        code.write_rows(sums, rows)
