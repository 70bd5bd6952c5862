"""A table times any number of vectors: on membound's kernels, or on PyTorch's GEMM if it wins.

The crossovers were measured on a Zen 5 core, under AVX2 and AVX-512, with a 2304 x 768 matrix.
"""

import math

import torch
from torch import Tensor

from .._core import Table, isa

# Otherwise PyTorch may have wider vectors, which win once the batch is large.
_SAME_ISA = (
    isa().replace("avx_vnni", "avx2").startswith(torch.backends.cpu.get_cpu_capability().lower())
)
_HAS_BF16_PRODUCTS = isa() == "avx512_bf16"
_CAPABILITIES = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
_HAS_MATRIX_UNITS = _CAPABILITIES.get("amx_bf16", False)
_WITHOUT_F32_KERNELS = ("f64", "i64", "u64", "i32", "u32", "e8m0")
_ALWAYS_GEMV = 4  # for fewer vectors than this, decoding the table never pays
_SLAB_VALUES = 2 << 20  # decoded at a time: enough for GEMM's tiles, and still in cache


def _has_quick_gemm(dtype: torch.dtype) -> bool:
    """Whether PyTorch may multiply this type faster than membound multiplies float32."""
    return not _SAME_ISA or (dtype is torch.bfloat16 and _HAS_BF16_PRODUCTS)


def _gemm_wins_from(table: Table, dtype: torch.dtype, exact: bool) -> float:
    """The number of vectors from which decoding the table for GEMM is the quicker way."""
    if isa() == "scalar" or table.format in _WITHOUT_F32_KERNELS:
        return _ALWAYS_GEMV
    if not _has_quick_gemm(dtype):
        return math.inf
    if table.packed and not exact:  # 8-bit products outrun bf16 ones too
        return 64 if _HAS_MATRIX_UNITS or not _SAME_ISA else math.inf
    return 32


def _gemm(table: Table, x: Tensor) -> Tensor:
    rows, width = table.shape
    # Without instructions for it, 16-bit GEMM is several times slower than float32's.
    dtype = x.dtype if _has_quick_gemm(x.dtype) else torch.promote_types(x.dtype, torch.float32)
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
        and count >= _gemm_wins_from(table, x.dtype, exact)
        and x.shape[-1] == table.width  # gemv has the message for a wrong width or device
        and x.is_cpu
    ):
        y = _gemm(table, x)
    else:
        y = table.gemv(x, exact)
    if bias is not None:
        y += bias
    return y if y.dtype is x.dtype else y.to(x.dtype)
