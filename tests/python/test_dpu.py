"""Tables on modelled DPUs give what they give on the CPU."""

import os
from pathlib import Path

import numpy as np
import pytest

import membound as mb


@pytest.mark.parametrize("format", ["i8", "i4", "bitplane_i4"])
def test_products_equal_the_cpus(format):
    random = np.random.default_rng(0)
    on_cpu = mb.Table(random.integers(-8, 8, (70, 37), np.int8).T).convert(format)
    table = on_cpu.to("dpu-model", dpus=3, kernel="paper", hazard_rule="H1")
    for shape in [(70,), (2, 70)]:
        x = random.integers(-128, 128, shape, np.int8)
        np.testing.assert_array_equal(table.gemv(x), on_cpu.gemv(x), strict=True)
    stats = table.device_stats()
    assert (stats["dpus"], stats["launches"], stats["hazard_rule"]) == (3, 2, "H1")
    assert stats["cycles"] > 0 and "modelled" in stats["label"]


def test_a_matrix_on_the_host_goes_with_every_call():
    table = mb.Table(np.ones((4, 16), np.uint8)).to("dpu-model", dpus=1, residence="host")
    for value in (1, 255):
        assert table.gemv(np.full(16, value, np.uint8)).tolist() == [16 * value] * 4
        assert table.device_stats()["matrix_bytes_per_dpu"] == 64


def test_ranks_that_have_failed_are_not_used_again(tmp_path, monkeypatch):
    library = Path(mb.__file__).parents[2] / "tests" / "libdpu_stand_in.so"
    if not library.is_file():
        pytest.skip("this build has no stand-in for libdpu")
    (rank := tmp_path / "dpu_rank0").mkdir()
    (rank / "disabled").write_text("fffffffffffffffe\n")
    (rank / "faults").write_text("1\n")
    monkeypatch.setenv("MEMBOUND_DPU_RANKS", str(tmp_path))
    monkeypatch.setenv("MEMBOUND_LIBDPU", str(library))
    on_cpu, x = mb.Table(np.ones((2, 8), np.int8)), np.ones(8, np.int8)
    table = on_cpu.to("dpu", dpus=1)
    for words in ("dpu is in fault", "failed in an earlier call"):
        with pytest.raises(RuntimeError, match=words):
            table.gemv(x)
        (rank / "faults").write_text("0\n")
    del table
    assert on_cpu.to("dpu", dpus=1).gemv(x).tolist() == [8, 8]


def test_a_matrix_too_large_for_mram():
    vast = mb.Table(np.broadcast_to(np.int8(1), (10000, 16384)))
    with pytest.raises(ValueError, match="it needs 3 DPUs"):
        vast.to("dpu-model", dpus=2)


def test_a_matrix_too_large_to_model():
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") > 64 << 30:
        pytest.skip("this machine might hold 256 GiB")
    with pytest.raises(MemoryError, match="out of memory"):
        mb.Table(np.broadcast_to(np.int8(1), (1 << 24, 16384))).to("dpu-model")
