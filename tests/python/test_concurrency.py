"""Threads, signals and other processes."""

import multiprocessing
import operator
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import membound as mb

from .support import T, assert_same, run_python, sample


def test_many_threads_share_a_table():
    table, _, rng = sample("q8_0", 2000, 256)
    table = table.pack()
    jobs = [(rng.integers(0, 2000, (64, 8)), rng.standard_normal((3, 256))) for _ in range(32)]

    def work(job):
        return np.concatenate([table.bag(job[0]).ravel(), table.gemv(job[1]).ravel()])

    with ThreadPoolExecutor(4) as pool:
        assert_same(np.stack(list(pool.map(work, jobs))), [work(job) for job in jobs])


def lets_another_thread_run(call, tries):
    """With the switch interval out of reach, a waiting thread runs only if the GIL is given up."""
    ran, start = [], threading.Lock()
    start.acquire()
    other = threading.Thread(target=lambda: ran.append(start.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        start.release()
        return any(call() is not None and bool(ran) for _ in range(tries))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_the_gil_is_released_for_real_work_only():
    table = sample("f32", 1000, 256).table
    ids, x = np.zeros((500, 8), np.int64), np.ones((500, 256), np.float32)
    out = table.gather(ids)
    assert lets_another_thread_run(lambda: table.gather(ids, out=out), 5000)
    assert lets_another_thread_run(lambda: table.bag(ids), 5000)
    assert lets_another_thread_run(lambda: table.gated_mean(ids, x, x), 5000)
    assert lets_another_thread_run(lambda: table.gemv(x[:4]), 5000)
    assert lets_another_thread_run(lambda: table.convert("q4_0"), 5000)
    assert not lets_another_thread_run(lambda: table.gather(1), 50_000)


@pytest.mark.parametrize("saving", [False, True])
def test_ctrl_c_stops_a_conversion(saving, tmp_path):
    # The last row cannot be converted, so a conversion that ran on would raise ValueError.
    rows = 2**20
    column = np.ones((rows, 1), np.float32)
    column[-1] = 1e30
    table = mb.Table(np.broadcast_to(column, (rows, 1024)))
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as stopped:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            table.save(tmp_path / "t.gguf", format="q4_0") if saving else table.convert("q4_0")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert stopped.value.__context__ is None
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("imports", ["membound", "torch, membound", "membound, torch"])
def test_a_forked_child_goes_on_with_threads(imports):
    run_python(f"""
        import os, signal, sys, {imports}
        import numpy as np
        membound.set_threads(2)
        table = membound.Table(np.float32([[1, 2], [3, 4]]))
        def check():
            if "torch" in sys.modules:
                assert torch.ones(10**6).sum() == 10**6
            for bags in (10_000, 1_000_000):
                assert (table.bag(np.tile([0, 1], (bags, 1))) == [4, 6]).all()
        check()
        if os.fork() == 0:
            signal.alarm(60)
            check()
            os._exit(0)
        assert os.wait()[1] == 0
        check()
    """)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing(method, tmp_path):
    np.save(tmp_path / "t.npy", T)
    tables = [mb.Table(T), mb.Table(T).convert("i8").pack(), mb.open(tmp_path / "t.npy")]
    with multiprocessing.get_context(method).Pool(1) as pool:
        results = pool.map_async(operator.methodcaller("bag", [0, 1]), tables).get(120)
    assert_same(np.stack(results), [[4, 6]] * 3)
