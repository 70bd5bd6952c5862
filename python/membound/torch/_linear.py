"""A table times any number of vectors: on membound's kernels, or on PyTorch's GEMM if it wins.

The crossovers were measured against MKL on a Zen 3 core, with a 2304 x 768 matrix.
"""

import math

import torch
from torch import Tensor

from .._core import Table, isa

# Otherwise PyTorch may have wider vectors or matrix units, which win once the batch is large.
_SAME_ISA = torch.backends.cpu.get_cpu_capability().lower() == isa()
_ALWAYS_GEMV = 4  # for fewer vectors than this, decoding the table never pays
_SLAB_VALUES = 2 << 20  # decoded at a time: enough for GEMM's tiles, and still in cache


def _gemm_wins_from(table: Table, exact: bool) -> float:
    """The number of vectors from which decoding the table for GEMM is the quicker way."""
    if isa() == "scalar" or table.format.startswith("bitplane"):
        return _ALWAYS_GEMV
    if table.format in ("f32", "f16", "bf16", "rowwise_u4"):
        return 96 if _SAME_ISA else 32
    if table.packed and not exact:  # 8-bit products outrun float32 ones at every size
        return math.inf if _SAME_ISA else 64
    return 12


def _gemm(table: Table, x: Tensor) -> Tensor:
    rows, width = table.shape
    # Without matrix units, 16-bit GEMM is several times slower than float32's.
    dtype = torch.promote_types(x.dtype, torch.float32) if _SAME_ISA else x.dtype
    vectors = x.reshape(-1, width).to(dtype)
    y = vectors.new_empty((len(vectors), rows))
    step = max(256, _SLAB_VALUES // width)
    slab = vectors.new_empty((min(step, rows), width))
    for start in range(0, rows, step):
        stop = min(start + step, rows)
        weights = table.read(start, stop, out=slab[: stop - start])
        torch.mm(vectors, weights.t(), out=y[:, start:stop])
    return y.view(*x.shape[:-1], rows)


def linear(table: Table, x: Tensor, bias: Tensor | None, exact: bool) -> Tensor:
    if not x.is_floating_point():
        raise TypeError(f"the input of Linear must be floats, not {x.dtype}")
    count = x.numel() // (table.width or 1)
    if (
        count >= _ALWAYS_GEMV
        and count >= _gemm_wins_from(table, exact)
        and x.shape[-1] == table.width  # gemv has the message for a wrong width or device
        and x.is_cpu
    ):
        y = _gemm(table, x)
    else:
        y = table.gemv(x, exact)
    if bias is not None:
        y += bias
    return y if y.dtype is x.dtype else y.to(x.dtype)
