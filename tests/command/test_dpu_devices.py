"""GEMV on dpu-model, and on dpu against a stand-in libdpu and a mock of the paper's server."""

import json
from pathlib import Path

import numpy as np
import pytest

KERNELS = Path(__file__).resolve().parents[2] / "backends" / "dpu" / "kernels"


@pytest.fixture
def product(membound, npy):
    """Multiplies random integers on a device, checks the result, and returns the statistics."""

    def run(rows, width, *options, bound=128, **how):
        random = np.random.default_rng([rows, width])
        matrix = random.integers(-bound, bound, (rows, width), np.int8)
        x = random.integers(-bound, bound, (2, width), np.int8)
        table = npy("matrix", matrix)
        if bound == 8:
            membound("convert", table, "--to", "bitplane_i4", "-o", "planes.safetensors")
            table = "planes.safetensors"
        arguments = ["--x", npy("x", x), "-o", "y.npy", "--stats", "stats.json", *options]
        note = membound("gemv", table, *arguments, **how).stderr
        y = np.load("y.npy")
        assert y.dtype == np.int32
        np.testing.assert_array_equal(y, x.astype(int) @ matrix.T.astype(int))
        return {**json.loads(Path("stats.json").read_text()), "note": note}

    return run


def test_the_model_reports_cycles_and_its_rule(product):
    model = ["--device", "dpu-model", "--dpus", 2]
    baseline = product(33, 300, *model, "--kernel", "baseline")
    paper = product(33, 300, *model, "--kernel", "paper")
    stalled = product(33, 300, *model, "--kernel", "paper", "--hazard-rule", "H2")
    assert baseline["cycles"] > stalled["cycles"] > paper["cycles"] > 2 * 17 * 300 * 2.75
    assert (paper["hazard_rule"], stalled["hazard_rule"]) == ("H0", "H2")
    assert (paper["device"]["kernel"], paper["device"]["rows_per_dpu"]) == ("nix8", 17)
    assert "modelled, not measured" in paper["note"]


def test_refusals(membound, npy, small):
    on_model = ["--x", "-", "--device", "dpu-model"]
    integers = npy("integers", [[1, 2]], np.int8)
    membound("convert", small, "--to", "i8", "--scaling", "row", "-o", "scaled.safetensors")
    assert "not f32" in membound.fails("gemv", small, *on_model, input="1 2")
    assert "not by floats" in membound.fails("gemv", integers, *on_model, input="1 2")
    assert "with a scale" in membound.fails("gemv", "scaled.safetensors", *on_model)
    assert "has no gather" in membound.fails("gather", integers, "--ids", *on_model[1:], input="0")
    assert "--device" in membound.fails("gemv", integers, "--x", "-", "--dpus", 2, status=2)


ADD, MULSI3, NI, NIX4, NIX8, DIM = range(6)
ON_BYTES = [(operation, "i1") for operation in (ADD, MULSI3, NI, NIX4, NIX8)]
ON_WORDS = [(operation, "i4") for operation in (ADD, MULSI3, DIM)]


def microbenchmark(operation, element_bytes, unroll, tasklets):
    shape = dict(OPERATION=operation, ELEMENT_BYTES=element_bytes, UNROLL=unroll, TASKLETS=tasklets)
    defines = [f"--define={name}={value}" for name, value in shape.items()]
    return ["dpu", "run", KERNELS / "arithmetic.s", "--define=BLOCKS=1", *defines]


@pytest.mark.parametrize(("operation", "dtype"), ON_BYTES + ON_WORDS)
def test_the_papers_microbenchmark(membound, npy, operation, dtype):
    values = np.frombuffer(np.random.default_rng(operation).bytes(2048), dtype).copy()
    values[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    scalar = np.array(-1234567891).astype(dtype)
    heap = "__sys_used_mram_end"
    inputs = ["--set", f"scalar={scalar}", "--set", f"{heap}={npy('values', values)}"]
    output = ["--get", f"{heap}:i{8 * values.itemsize}:{len(values)}=result.npy"]
    membound(*microbenchmark(operation, values.itemsize, 2, 2), *inputs, *output, "--pedantic")
    wanted = values + scalar if operation == ADD else values * scalar
    np.testing.assert_array_equal(np.load("result.npy").ravel(), wanted)


@pytest.mark.parametrize(("size", "unroll", "published"), [(1, 1, 80), (4, 1, 67), (4, 256, 133)])
def test_modelled_addition_has_the_published_rate(membound, size, unroll, published):
    for tasklets in (10, 11, 16):
        membound(*microbenchmark(ADD, size, unroll, tasklets), "--get", "ticks=ticks.npy")
        mops = 400 * tasklets * 1024 / size / (16 * np.load("ticks.npy").max())
        assert mops == pytest.approx(published * min(tasklets, 11) / 11, rel=0.02)


PLAIN_BYTES, WIDE_BYTES, PLANES = range(3)


@pytest.mark.parametrize(("loop", "published"), [(WIDE_BYTES, 3.14), (PLANES, 2.04)])
def test_banks_can_explain_the_published_gemv_rates(membound, npy, loop, published):
    """Under H1 each lies between its loop's best and worst choice of registers."""
    values = np.random.default_rng(loop).integers(-8, 8, (2, 1024 * loop), np.int8)
    bits = values.reshape(-1, 1, 32) >> np.arange(4)[:, None] & 1
    stored = np.packbits(bits, axis=2, bitorder="little") if loop == PLANES else values
    line = ["--set", f"operands={npy('operands', stored.ravel())}", "--get", "sums", "--pedantic"]
    costs = []
    for banks in (0b0101, 0b0000):
        defines = [f"--define=LOOP={loop}", f"--define=BANKS={banks}", "--hazard-rule=H1"]
        done = membound("dpu", "run", KERNELS / "compiled_dots.s", *defines, *line, "--json")
        run = json.loads(done.stdout)
        assert run["outputs"][0]["values"] == [[values[0].astype(int) @ values[1]] * 16]
        costs.append(run["cycles"] / (16 * values.shape[1]))
    assert costs[0] < published < costs[1]


class Server:
    """Two sockets of five channels, each with two DIMMs of two ranks, numbered in that order."""

    def __init__(self, root, library):
        self.root = root
        self.env = {"MEMBOUND_DPU_RANKS": str(root), "MEMBOUND_LIBDPU": str(library)}
        for rank in range(40):
            self.set(rank, "device/dpu_dax/dax0.0/numa_node", rank // 20)
            self.set(rank, "channel_id", rank // 4 % 5)
            self.set(rank, "serial_number", f"{0xA000 + rank // 2:08x}")
            self.set(rank, "dpu_chip_id", 68)
            self.set(rank, "is_owned", 0)
            self.enable(rank, 2)

    def set(self, rank, name, value):
        path = self.root / f"dpu_rank{rank}" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")

    def enable(self, rank, dpus):
        """Few DPUs to a rank keep the tests quick."""
        self.set(rank, "disabled", f"{2**64 - 2**dpus:x}")

    def events(self, kind):
        lines = map(str.split, (self.root / "log").read_text().splitlines())
        return [(int(rank), int(detail)) for event, rank, detail in lines if event == kind]

    def claimed(self):
        """The ranks in the order of their claims. Each must have been freed with no work left."""
        ranks = [rank for rank, _ in self.events("claim")]
        assert sorted(self.events("free")) == sorted((rank, 0) for rank in ranks)
        return ranks


@pytest.fixture
def server(membound, tmp_path):
    library = membound.path.parent / "tests" / "libdpu_stand_in.so"
    if not library.is_file():
        pytest.skip("this build has no stand-in for libdpu")
    return Server(tmp_path / "ranks", library)


@pytest.fixture
def on_server(product, server):
    def run(dpus, *options, rows=None, width=40, **how):
        arguments = ["--device", "dpu", "--dpus", dpus, *options]
        return product(rows or 3 * dpus, width, *arguments, env=server.env, **how)

    return run


def test_ranks_spread_over_sockets_then_channels_then_dimms(on_server, server):
    stats = on_server(40)
    ranks = server.claimed()
    assert [rank // 20 for rank in ranks] == [0, 1] * 10
    assert len({rank // 4 for rank in ranks[:10]}) == 10
    assert len({rank // 2 for rank in ranks}) == 20
    assert "untested on hardware" in stats["note"]
    assert "untested on hardware" in stats["device"]["label"]
    assert "cycles" not in stats


def test_busy_ranks_lost_races_and_disabled_dpus(on_server, server):
    server.set(0, "is_owned", 1)  # which also makes its channel the last choice
    server.set(20, "taken", 1)
    server.enable(4, 0)
    server.enable(8, 63)
    server.enable(24, 64)
    assert on_server(70, rows=139)["device"]["ranks"] == 2
    assert server.claimed() == [4, 8, 24]
    assert server.events("refuse") == [(20, 0)]


def test_an_older_driver_and_chip(on_server, server):
    for rank in range(40):
        (server.root / f"dpu_rank{rank}" / "channel_id").unlink()
        (server.root / f"dpu_rank{rank}" / "device/dpu_dax/dax0.0/numa_node").unlink()
        server.set(rank, "device/numa_node_id", rank // 20)
        server.set(rank, "dpu_chip_id", 3)
    assert on_server(8)["device"]["model"] == "40 ranks of UPMEM v1A DPUs"
    assert server.claimed() == [0, 20, 2, 22]


def test_buffers_prefer_their_ranks_node(on_server, server):
    stats = on_server(4)
    nodes = set(server.events("write") + server.events("read"))
    if (0, -2) in nodes:
        pytest.skip("this kernel or container has no memory policies")
    assert {node for rank, node in nodes if rank == 0} == {0}
    # A node that this machine lacks costs only the preference.
    second = {node for rank, node in nodes if rank == 20}
    assert (second, stats["device"]["ranks_with_local_buffers"]) in [({1}, 2), ({-1}, 1)]


@pytest.mark.parametrize("residence", ["device", "host"])
def test_the_matrix_goes_once_for_a_batch(on_server, server, residence):
    on_server(2, "--residence", residence)
    assert (len(server.events("write")), len(server.events("launch"))) == (1 + 2, 2)


@pytest.mark.parametrize(
    ("kernel", "rows", "width", "bound"),
    [
        ("blocked_nix8", 7, 3000, 128),
        ("blocked_bit_serial", 3, 5000, 8),
        ("grouped_columns", 481, 3000, 128),  # two tiles
        ("grouped_columns", 300, 2500, 8),
    ],
)
def test_kernels_rely_on_nothing_unspecified(on_server, server, kernel, rows, width, bound):
    """The stand-in is pedantic. Its second DPU gets no rows, but is launched with the first."""
    assert on_server(1, rows=rows, width=width, bound=bound)["device"]["kernel"] == kernel


def test_failures_name_their_cause_and_free_the_ranks(membound, npy, server):
    def fails(dpus, *options, **env):
        matrix, x = npy("matrix", np.ones((100, 8)), np.int8), npy("x", np.ones(8), np.int8)
        arguments = [matrix, "--x", x, "--device", "dpu", "--dpus", dpus, *options]
        return membound.fails("gemv", *arguments, env={**server.env, **env})

    server.set(20, "faults", 1)
    assert "on /dev/dpu_rank20: dpu is in fault" in fails(6)
    server.set(7, "is_owned", 1)
    assert "100 DPUs are needed, but only 78 are free and enabled, in 39 of 40" in fails(100)
    assert len(server.claimed()) == 3 + 39
    assert "no option 'hazard_rule'" in fails(1, "--hazard-rule", "H1")
    assert "lists no UPMEM ranks" in fails(1, MEMBOUND_DPU_RANKS=str(server.root / "dpu_rank0"))
    assert "cannot load the UPMEM SDK" in fails(1, MEMBOUND_LIBDPU=str(server.root / "none.so"))
    assert "lacks dpu_alloc_ranks" in fails(1, MEMBOUND_LIBDPU="libm.so.6")
