"""Implicit GEMM: each kernel gathers its rows as it multiplies, so no gathered copy is made.

A table `[offsets, output rows]` names the input row of each output row, or −1. Sums are float32,
and nothing is atomic, so results repeat.
"""

import triton
import triton.language as tl


# Every batch has another number of rows, which must not start another compilation.
@triton.jit(do_not_specialize=["rows"])
def convolve(
    features: tl.tensor,
    kernel: tl.tensor,
    table: tl.tensor,
    result: tl.tensor,
    rows: tl.tensor,
    OFFSETS: tl.constexpr,
    INS: tl.constexpr,
    OUTS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_INS: tl.constexpr,
    BLOCK_OUTS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    out = tl.program_id(1) * BLOCK_OUTS + tl.arange(0, BLOCK_OUTS)
    total = tl.zeros((BLOCK_ROWS, BLOCK_OUTS), tl.float32)
    entries = table + row
    for offset in range(OFFSETS):
        source = tl.load(entries, mask=row < rows, other=-1)
        entries += rows
        if tl.max(source) >= 0:
            for first in range(0, INS, BLOCK_INS):
                channel = first + tl.arange(0, BLOCK_INS)
                gathered = _load_rows(features, source, channel, INS)
                weight_row = tl.where(channel < INS, offset * INS + channel, -1)
                weights = _load_rows(kernel, weight_row, out, OUTS)
                total = tl.dot(gathered, weights, total, input_precision="ieee")
    inside = (row < rows)[:, None] & (out < OUTS)[None, :]
    tl.store(result + row[:, None] * OUTS + out[None, :], total, mask=inside)


@triton.jit(do_not_specialize=["rows"])
def weight_gradient(
    features: tl.tensor,
    gradient: tl.tensor,
    table: tl.tensor,
    partial_sums: tl.tensor,
    rows: tl.tensor,
    OFFSETS: tl.constexpr,
    INS: tl.constexpr,
    OUTS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_INS: tl.constexpr,
    BLOCK_OUTS: tl.constexpr,
) -> None:
    """Fill `partial_sums[shares, offsets, ins, outs]`. A share takes every so many row blocks."""
    share, offset = tl.program_id(0) // OFFSETS, tl.program_id(0) % OFFSETS
    channel = tl.program_id(1) * BLOCK_INS + tl.arange(0, BLOCK_INS)
    out = tl.program_id(2) * BLOCK_OUTS + tl.arange(0, BLOCK_OUTS)
    total = tl.zeros((BLOCK_INS, BLOCK_OUTS), tl.float32)
    entries = table + offset.to(tl.int64) * rows
    first = share * BLOCK_ROWS
    while first < rows:
        row = first + tl.arange(0, BLOCK_ROWS)
        source = tl.load(entries + row, mask=row < rows, other=-1)
        if tl.max(source) >= 0:
            gathered = _load_rows(features, source, channel, INS)
            arriving = _load_rows(gradient, tl.where(source >= 0, row, -1), out, OUTS)
            total = tl.dot(tl.trans(gathered), arriving, total, input_precision="ieee")
        first += tl.num_programs(0) // OFFSETS * BLOCK_ROWS
    place = (tl.program_id(0).to(tl.int64) * INS + channel[:, None]) * OUTS + out[None, :]
    tl.store(partial_sums + place, total, mask=(channel < INS)[:, None] & (out < OUTS)[None, :])


@triton.jit
def _load_rows(
    matrix: tl.tensor, row: tl.tensor, column: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """Load part of a row-major matrix, with zeros for row −1 and for columns past its width."""
    present = (row >= 0)[:, None] & (column < WIDTH)[None, :]
    place = row.to(tl.int64)[:, None] * WIDTH + column[None, :]
    return tl.load(matrix + place, mask=present, other=0.0)
