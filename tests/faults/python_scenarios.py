"""Short uses of the Python package, and a server that runs each in a fork of itself.

It is started under the injector. Each line of its input is a request, which it answers with the
child's exit status.
"""

import ctypes
import gc
import json
import os
import pickle
import sys
import tempfile
import traceback
import zlib

import numpy as np

import membound as mb

IDS = np.array([[0, 299, 7], [7, 150, 298]])
X = np.arange(128, dtype=np.float32).reshape(2, 64)


def use(table):
    yield table.gather(IDS)
    yield table.gather([1, 2], dtype="f16")
    yield table.submit(IDS).wait()
    yield table.bag([0, 1, 299], [0, 2], weights=[1, 2, 3])
    yield table.gated_mean(IDS, X, X)
    yield table.gemv(X)
    yield table.read(298, 300)
    table.check_files()
    yield table.shape, table.format, table.scale_block


def mapped():
    table = mb.open("../table.npy")
    yield from use(table)
    yield table.convert("i8").pack("lookup", IDS, hot_bytes=4096).packing.hot_rows
    table.save("out.safetensors", format="i8")


def capped():
    table = mb.open("../table.npy", memory=1 << 20)
    table.preload([1, 2, 3])
    yield from use(table)
    yield table.disk_stats().memory


def arrays():
    table = mb.Table(X.astype(np.int8), scale=np.float32([2, 3]))
    yield table.gather(np.int16([[1], [0]])[::-1])
    yield table.gemv(X.tolist(), out=np.empty((2, 2), np.float32))
    yield table.scale
    yield np.asarray(pickle.loads(pickle.dumps(table.pack("gemv"))))


def files():
    yield mb.tensors("../model.safetensors"), mb.metadata("../v41.gguf"), mb.formats()
    table = mb.open("../model.safetensors", "z")
    yield table.stored_rows()
    table.check_files()


def recording():
    table = mb.open("../table.npy")
    with mb.record("out.trace", {"table": table}):
        yield table.gather(IDS)
    yield mb.hit_rates("../lookups.trace", [8, 16]), mb.rank_rows(IDS)


def engram():
    layer, hidden = mb.Engram("../qwen", 1), X.reshape(-1)[:72].reshape(3, 2, 12)
    result, state = layer([4, 5, 6], hidden, None)
    yield result
    yield layer.submit([7, 8, 9], state).finish(hidden)[0]
    hasher = mb.NgramHasher(layer.hasher.multipliers, mb.ngram_sizes([50, 60], 3, 2), pad_id=0)
    yield hasher.rows([1, 2, 3], None)


def layouts():
    record = np.dtype([("x", "f4"), ("mass", "f4"), ("id", "i4")])
    stored = mb.Layout(record, "* aos").open("../particles.bin", 600)
    view = stored.convert("id soa bits=20 count; * aosoa=8")
    view["mass"] = view["x"]
    yield view.load()
    yield view.counts(), view.layout.bit_offsets("id", 4)


def attempt(name, results):
    """Returns an exit status, as the command would."""
    try:
        results.extend(globals()[name]())
    except (MemoryError, OSError, ValueError) as error:
        results.append(f"membound: {type(error).__name__}: {error}")
        return 1
    return 0


def run(request, injector):
    os.chdir(request["folder"])
    for descriptor, path in enumerate(request["streams"], 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), descriptor)
    results, plan = [], [request[key].encode() for key in ("fault", "log", "victim")]
    injector.inject_begin(*plan)
    status = attempt(request["scenario"], results)
    if status:
        print(results[-1], file=sys.stderr, flush=True)
    for result in results:
        print(zlib.crc32(result.tobytes()) if isinstance(result, np.ndarray) else result)
    results = result = None
    sys.stdout.flush()
    sys._clear_type_cache()
    gc.collect()  # which also empties the interpreter's lists of spare objects
    injector.inject_end()
    return status


def serve():
    injector, warm = ctypes.CDLL(None), set()
    mb.guard_mapped_files()
    for line in sys.stdin:
        request = json.loads(line)
        # What is imported or cached on first use is no leak.
        if request["scenario"] not in warm:
            with tempfile.TemporaryDirectory(dir=request["inputs"]) as folder:
                os.chdir(folder)
                attempt(request["scenario"], [])
            warm.add(request["scenario"])
            gc.collect()
            gc.freeze()
        if (child := os.fork()) == 0:
            try:
                os._exit(run(request, injector))
            finally:
                traceback.print_exc()
                os._exit(4)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    serve()
