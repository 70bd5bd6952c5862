"""Memory-bound work at the speed limit of whichever memory holds the data.

    import membound as mb

    table = mb.open("model.safetensors", "wte.weight")  # in place: nothing is loaded
    rows = table.gather([15496, 995])
    logits = table.convert("q8_0").pack().gemv(rows)

A Table looks up rows and multiplies vectors in RAM, on disk under a cap on memory, or on a GPU.
Engram and NgramHasher run n-gram layers. A Layout stores records as a line of text says. record()
and hit_rates() show which rows are used. membound.torch has drop-in modules for PyTorch models, and
membound.mpi spreads a table over ranks. Profiling and tiering are in the `membound` command.
"""

try:
    from ._core import (
        DiskStats,
        Engram,
        EngramFetch,
        EngramState,
        HitRate,
        NgramHasher,
        Packing,
        Recording,
        Request,
        Table,
        TensorInfo,
        __version__,
        devices,
        formats,
        guard_mapped_files,
        hit_rates,
        isa,
        metadata,
        ngram_multipliers,
        ngram_sizes,
        open,
        rank_rows,
        record,
        set_isa,
        set_threads,
        tensors,
        threads,
    )
except ImportError as error:
    if "libgomp" not in str(error):
        raise
    # The wheel leaves OpenMP out, so that a process with PyTorch in it has one pool of threads.
    raise ImportError(
        "membound needs GCC's OpenMP runtime, libgomp.so.1. Install it with:\n"
        "  sudo apt-get install libgomp1    (Debian, Ubuntu)\n"
        "  sudo dnf install libgomp    (Fedora, RHEL)\n"
        "or import torch first, which brings its own."
    ) from error

from ._devices import wait
from ._layout import Layout, LayoutField, View
from ._tokens import compress_tokens

__all__ = [
    "DiskStats",
    "Engram",
    "EngramFetch",
    "EngramState",
    "HitRate",
    "Layout",
    "LayoutField",
    "NgramHasher",
    "Packing",
    "Recording",
    "Request",
    "Table",
    "TensorInfo",
    "View",
    "__version__",
    "compress_tokens",
    "devices",
    "formats",
    "guard_mapped_files",
    "hit_rates",
    "isa",
    "metadata",
    "ngram_multipliers",
    "ngram_sizes",
    "open",
    "rank_rows",
    "record",
    "set_isa",
    "set_threads",
    "tensors",
    "threads",
    "wait",
]
