"""Vectors of 16 floats, for use inside numba functions.

They are generic LLVM vectors, which become AVX-512, AVX2 or NEON as the machine allows. Memory is
given as an address and the index of an element, and nothing is bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
FLOAT_BYTES = 4
VECTOR = ir.VectorType(ir.FloatType(), LANES)
_LANE = ir.IntType(32)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, VECTOR)


_vector, _int = _Vector(), types.int64


def emit_pointer(builder: Any, address: Any, index: Any, element: Any = VECTOR.element) -> Any:
    return builder.gep(builder.inttoptr(address, element.as_pointer()), [index], inbounds=True)


def emit_load(builder: Any, pointer: Any, vector: Any = VECTOR) -> Any:
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1)


def emit_store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, VECTOR.as_pointer()), align=1)


def emit_shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_LANE, len(lanes))(lanes))


def emit_broadcast(builder: Any, short: Any) -> Any:
    """Repeat a vector of one or two floats."""
    return emit_shuffle(builder, short, short, [lane % short.type.count for lane in range(LANES)])


def emit_multiply_add(builder: Any, *operands: Any) -> Any:
    kind, name = ir.FunctionType(VECTOR, [VECTOR] * 3), f"llvm.fmuladd.v{LANES}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def emitted(signature: Any, emit: Callable[..., Any]) -> Any:
    """Return what an intrinsic must, given a function of the IR builder and the arguments."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        result = emit(builder, *arguments)
        return context.get_dummy_value() if result is None else result

    return signature, generate


@intrinsic
def floats(typing: Any, address: Any) -> Any:
    """Return a pointer, which is indexed as an array is."""
    signature = types.CPointer(types.float32)(_int)
    return emitted(signature, lambda builder, at: emit_pointer(builder, at, at.type(0)))


@intrinsic
def load(typing: Any, address: Any, index: Any) -> Any:
    return emitted(_vector(_int, _int), lambda b, *at: emit_load(b, emit_pointer(b, *at)))


@intrinsic
def store(typing: Any, address: Any, index: Any, value: Any) -> Any:
    def emit(builder: Any, address: Any, index: Any, value: Any) -> None:
        emit_store(builder, emit_pointer(builder, address, index), value)

    return emitted(types.none(_int, _int, _vector), emit)


@intrinsic
def load_uint16(typing: Any, address: Any, index: Any) -> Any:
    def emit(builder: Any, address: Any, index: Any) -> Any:
        short = ir.VectorType(ir.IntType(16), LANES)
        pointer = emit_pointer(builder, address, index, short.element)
        return builder.uitofp(emit_load(builder, pointer, short), VECTOR)

    return emitted(_vector(_int, _int), emit)


@intrinsic
def full(typing: Any, value: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        return emit_broadcast(builder, builder.bitcast(value, ir.VectorType(value.type, 1)))

    return emitted(_vector(types.float32), emit)


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    return emitted(_vector(_vector, _vector, _vector), emit_multiply_add)


@intrinsic
def where_above(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`where(a > b, then, otherwise)`."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return emitted(_vector(*[_vector] * 4), emit)


@intrinsic
def sum_of_lanes(typing: Any, vector: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        for distance in (8, 4, 2, 1):
            order = [lane ^ distance for lane in range(LANES)]
            vector = builder.fadd(vector, emit_shuffle(builder, vector, vector, order))
        return builder.extract_element(vector, _LANE(0))

    return emitted(types.float32(_vector), emit)


@intrinsic
def transpose_square(typing: Any, source: Any, step: Any, target: Any, target_step: Any) -> Any:
    """Transpose 16 × 16 floats. A step is the length of a row of the matrix that holds them."""

    def emit(builder: Any, source: Any, step: Any, target: Any, target_step: Any) -> None:
        def row(address: Any, step: Any, number: int) -> Any:
            return emit_pointer(builder, address, builder.mul(step, step.type(number)))

        rows, half = [emit_load(builder, row(source, step, r)) for r in range(LANES)], LANES // 2
        zipped = [lane // 2 + lane % 2 * LANES for lane in range(LANES)]
        orders = zipped, [lane + half for lane in zipped]
        # Four perfect shuffles swap the four bits of the row with those of the column.
        for _ in range(4):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [emit_shuffle(builder, a, b, order) for a, b in pairs for order in orders]
        for r, values in enumerate(rows):
            emit_store(builder, row(target, target_step, r), values)

    return emitted(types.none(*[_int] * 4), emit)


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return emitted(_vector(a, b), lambda builder, *both: getattr(builder, instruction)(*both))

    @overload(operation)
    def of_vectors(a, b):  # type: ignore[no-untyped-def]  # numba compares it with the lambda
        return (lambda a, b: apply(a, b)) if a == b == _vector else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
