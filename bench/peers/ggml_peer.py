"""ggml and its fork ik_llama.cpp. Graphs are built through ctypes, and computed in a C loop."""

import ctypes
import os
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .data import Data, Work, aligned, repeated
from .machine import cpu_features
from .native import Loops, declare, pointers
from .race import EXACT, ROUNDED, Array, Contender, Skipped

# The numbers that GGUF gives them.
TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8}
TYPES |= {"q4_k": 12, "q5_k": 13, "q6_k": 14, "iq4_nl": 20, "bf16": 30}
F32, I32 = 0, 26

# Linux's name for a feature of the CPU, and ggml's.
FEATURES = {"avx2": "avx2", "fma": "fma", "f16c": "f16c", "avx_vnni": "avx_vnni"}
FEATURES |= {"avx512f": "avx512", "avx512_vnni": "avx512_vnni", "asimd": "neon"}

GRAPH_NODES = 8
IGNORE_LOG = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)(lambda *_: None)


class ContextOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("memory", c_void_p), ("no_data", c_bool))


class Plan(ctypes.Structure):
    """The two libraries agree on how a plan starts."""

    _fields_ = (("work_size", c_size_t), ("work", c_void_p), ("rest", ctypes.c_byte * 256))


def load_lazily(path: Path) -> ctypes.CDLL:
    """ctypes would resolve every symbol at once, and ik without flash attention lacks two."""
    libc = ctypes.CDLL(None)
    dlopen, dlerror = (
        declare(libc, "dlopen", c_void_p, c_char_p, c_int),
        declare(libc, "dlerror", c_char_p),
    )
    if not (handle := dlopen(bytes(path.absolute()), os.RTLD_LAZY | os.RTLD_LOCAL)):
        raise Skipped(os.fsdecode(dlerror()))
    return ctypes.CDLL(str(path), handle=handle)


class Library:
    """What the two have in common. Each is loaded privately, since their symbols are the same."""

    family: str
    repacked_name: str

    def __init__(self, path: Path, loops: Loops) -> None:
        self.library = load_lazily(path)
        self.loops, self.threads = loops, 1
        self.bind = bind = partial(declare, self.library)
        pointer = c_void_p
        self.init = bind("ggml_init", pointer, ContextOptions)
        self.free = bind("ggml_free", None, pointer)
        self.new_tensor = bind("ggml_new_tensor_2d", pointer, pointer, c_int, c_int64, c_int64)
        self.wrap = bind("ggml_backend_cpu_buffer_from_ptr", pointer, pointer, c_size_t)
        self.free_buffer = bind("ggml_backend_buffer_free", None, pointer)
        self.place = bind("ggml_backend_tensor_alloc", None, pointer, pointer, pointer)
        self.mul_mat = bind("ggml_mul_mat", pointer, pointer, pointer, pointer)
        self.get_rows = bind("ggml_get_rows", pointer, pointer, pointer, pointer)
        self.new_graph = bind("ggml_new_graph_custom", pointer, pointer, c_size_t, c_bool)
        self.expand = bind("ggml_build_forward_expand", None, pointer, pointer)

        wanted = [name for flag, name in FEATURES.items() if flag in cpu_features()]
        if lacking := [name for name in wanted if not self.library[f"ggml_cpu_has_{name}"]()]:
            raise Skipped(f"{path} was built without this CPU's {', '.join(lacking)}")
        self.version = " ".join(wanted)

    def set_threads(self, threads: int) -> None:
        self.threads = threads

    def plan(self, graph: int) -> Plan:
        raise NotImplementedError

    def repacked(self, data: Data) -> list[int]:
        """Copies of the matrix in the library's interleaved layout, if it has one for them."""
        raise NotImplementedError

    def context(self, data: Data, tensors: int) -> int:
        """Room for so many tensors, each with a graph, until the data is closed."""
        context: int = self.init(ContextOptions(4096 * (tensors + 2), None, True))
        data.callback(self.free, context)
        return context

    def put(self, data: Data, tensor: int, array: Array) -> int:
        """Makes an array a tensor's memory, and keeps it alive."""
        start = array.ctypes.data
        buffer = self.wrap(start - start % 64, array.nbytes + start % 64)
        data.callback(lambda _: self.free_buffer(buffer), array)
        self.place(buffer, tensor, start)
        return tensor

    def matrices(self, data: Data, type: int, copies: list[Array]) -> list[int]:
        context = self.context(data, len(copies))
        return [
            self.put(data, self.new_tensor(context, type, data.width, data.rows), copy)
            for copy in copies
        ]

    def contenders(self, work: Work) -> Iterator[Contender]:
        case, data = work.case, work.data
        is_product = case.operation == "gemv" and case.variant in ("", "unpacked")
        if case.format not in TYPES or not (is_product or case.operation == "gather"):
            return
        plain = data.once(self.family, lambda: self.matrices(data, TYPES[case.format], data.copies))
        yield self.loop(self.family, work, plain)
        if is_product and not case.variant:
            if repacked := data.once(self.repacked_name, lambda: self.repacked(data)):
                yield self.loop(self.repacked_name, work, repacked)
            elif case.format == "q4_0" and data.rows % 16 == 0:
                raise Skipped("it does not repack q4_0 here, so only its plain layout ran")

    def loop(self, name: str, work: Work, tables: list[int]) -> Contender:
        case, data = work.case, work.data
        context = self.context(data, 2 * len(work.ids) + len(tables))
        if case.is_lookup:
            ids = [self.new_tensor(context, I32, case.batch, 1) for _ in work.ids32]
            ids = [self.put(data, *pair) for pair in zip(ids, work.ids32, strict=True)]
            results = [self.get_rows(context, tables[0], tensor) for tensor in ids]
        else:
            x = self.put(data, self.new_tensor(context, F32, case.width, case.batch), work.x)
            results = [self.mul_mat(context, table, x) for table in tables]
        out = aligned(work.out_shape, np.float32)
        graphs = pointers([self.new_graph(context, GRAPH_NODES, False) for _ in results])
        for graph, result in zip(graphs, results, strict=True):
            self.expand(graph, self.put(data, result, out))
        plan, compute = self.plan(graphs[0]), self.library.ggml_graph_compute
        scratch = aligned((plan.work_size + 1,), np.uint8)

        def run(first: int, calls: int) -> float:
            plan.work = scratch.ctypes.data
            seconds: float = self.loops.graphs(
                compute, graphs, len(graphs), ctypes.byref(plan), first, calls
            )
            if seconds < 0:
                raise RuntimeError(f"{name} failed on {case.name}")
            return seconds

        def answer() -> Array:
            out.fill(np.nan)
            run(0 if case.is_lookup else len(graphs) - 1, 1)  # the last copy of a matrix
            return out

        exact = case.is_lookup or case.format == "f32"
        return Contender(self.family, name, "C", run, answer, EXACT if exact else ROUNDED)


class Ggml(Library):
    family, repacked_name = "ggml", "ggml repacked"

    def __init__(self, path: Path, loops: Loops) -> None:
        super().__init__(path, loops)
        self.library.ggml_cpu_init()
        self.library.ggml_log_set(IGNORE_LOG, None)
        self.version = f"{self.bind('ggml_version', c_char_p)().decode()}, {self.version}"
        self.pools: dict[int, int] = {}

    def plan(self, graph: int) -> Plan:
        if self.threads not in self.pools:  # or each graph would set one up
            options = ctypes.create_string_buffer(1 << 14)
            self.bind("ggml_threadpool_params_init", None, c_void_p, c_int)(options, self.threads)
            self.pools[self.threads] = self.bind("ggml_threadpool_new", c_void_p, c_void_p)(options)
        make = self.bind("ggml_graph_plan", Plan, c_void_p, c_int, c_void_p)
        plan: Plan = make(graph, self.threads, self.pools[self.threads])
        return plan

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        """Calls a function whose arguments are all as wide as a pointer."""
        return self.bind(f"ggml_{name}", result, *[c_void_p] * len(arguments))(*arguments)

    def repacked(self, data: Data) -> list[int]:
        """Takes the first special CPU buffer that accepts a product, as llama.cpp does."""
        call = self.call
        backend = call("backend_cpu_reg", c_void_p)
        device = call("backend_reg_dev_get", c_void_p, backend, 0)
        lister = call(
            "backend_reg_get_proc_address", c_void_p, backend, b"ggml_backend_dev_get_extra_bufts"
        )
        kinds = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(lister)(device)

        def allocate(kind: int, count: int) -> tuple[int, list[int]]:
            context, type = self.context(data, count), TYPES[data.format]
            tensors = [self.new_tensor(context, type, data.width, data.rows) for _ in range(count)]
            buffer = call("backend_alloc_ctx_tensors_from_buft", c_void_p, context, kind)
            data.callback(self.free_buffer, buffer)
            return context, tensors

        for kind in kinds:
            if not kind:
                break
            context, (trial,) = allocate(kind, 1)
            product = self.mul_mat(context, trial, self.new_tensor(context, F32, data.width, 1))
            if call("backend_dev_supports_op", c_bool, device, product):
                call(
                    "backend_tensor_set", None, trial, data.stored.ctypes.data, 0, data.stored.size
                )
                size = call("backend_buft_get_alloc_size", c_size_t, kind, trial)
                tensors = allocate(kind, len(data.copies))[1]
                for tensor in tensors:
                    places = (call("get_data", c_void_p, each) for each in (tensor, trial))
                    ctypes.memmove(next(places), next(places), size)
                return tensors
        return []


class Ik(Library):
    family, repacked_name = "ik_llama.cpp", "ik_llama.cpp interleaved"

    def plan(self, graph: int) -> Plan:
        plan: Plan = self.bind("ggml_graph_plan", Plan, c_void_p, c_int)(graph, self.threads)
        return plan

    def repacked(self, data: Data) -> list[int]:
        """What its --run-time-repack option does."""
        stored = repeated(data.stored)
        (tensor,) = self.matrices(data, TYPES[data.format], [stored])
        type = self.bind("iqk_repacked_type", c_int, c_void_p)(tensor)
        if type == TYPES[data.format]:
            return []
        self.bind("iqk_repack_tensor", None, c_void_p)(tensor)
        return self.matrices(data, type, [repeated(stored) for _ in data.copies])
