"""Finds the peers, and takes each case through its check and its race."""

import gc
import importlib
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from . import command, machine
from .cases import GIB, MIB, Case
from .data import Data, Work, aligned
from .ggml_peer import Ggml, Ik
from .native import Job, Loops, address, job_for, pointers
from .numpy_peer import NumPy
from .onnx_peer import OnnxRuntime
from .ours import Membound
from .race import SAMPLE_SECONDS, Array, Contender, Feed, Skipped, fault_of, race
from .results import LIMIT, OURS, PEAK, Result

SLOW_ROUNDS = 5  # for whole processes and whole models


class Peer(Protocol):
    version: str

    def set_threads(self, threads: int) -> None: ...

    def contenders(self, work: Work) -> Iterator[Contender]: ...


class Harness:
    def __init__(self, build: Path, ggml: Path, ik: Path, rounds: int) -> None:
        self.command, self.rounds = build / "membound", rounds
        self.loops = loops = Loops(build)
        self.setting = {"CPU": machine.fields("/proc/cpuinfo").get("model name", "unknown")}
        self.peers: dict[str, Peer] = {}
        makers: dict[str, Callable[[], Peer]] = {
            OURS: lambda: Membound(loops),
            Ggml.family: lambda: Ggml(ggml, loops),
            Ik.family: lambda: Ik(ik, loops),
            "PyTorch": lambda: importlib.import_module(".torch_peer", __package__).PyTorch(),
            "NumPy": NumPy,
            "ONNX Runtime": OnnxRuntime,
        }
        for name, make in makers.items():
            try:
                self.peers[name] = make()
                self.setting[name] = self.peers[name].version
            except (ModuleNotFoundError, Skipped) as reason:
                self.setting[name] = f"skipped: {reason}"
        # A dozen contenders may each have their own copies of a cold matrix.
        self.cold_bytes = min(GIB, machine.memory_bytes() // 20)
        self.setting["cold matrices"] = f"{self.cold_bytes // MIB} MiB of copies"

    def set_threads(self, threads: int) -> None:
        for peer in self.peers.values():
            peer.set_threads(threads)

    def measure(self, cases: Sequence[Case], thread_counts: Sequence[int]) -> Iterator[Result]:
        for table, group in itertools.groupby(cases, lambda case: case.table):
            if table.operation == "decode":
                yield from self.measure_decoding(table, thread_counts)
            else:
                yield from self.measure_on_table(table, list(group), thread_counts)
            gc.collect()

    def measure_on_table(
        self, table: Case, cases: list[Case], thread_counts: Sequence[int]
    ) -> Iterator[Result]:
        self.set_threads(max(thread_counts))
        with Data(table, self.cold_bytes) as data:
            for case in cases:
                work = Work(case, data)
                for threads in thread_counts[:1] if case.is_tiny else thread_counts:
                    self.set_threads(threads)
                    contenders = self.contenders(work, threads)
                    result = Result(case, threads, [], bytes=work.bytes)
                    probes = self.probes(work, threads)
                    yield self.finish(result, contenders, probes, work, *work.expected())

    def measure_decoding(self, case: Case, thread_counts: Sequence[int]) -> Iterator[Result]:
        try:
            model = importlib.import_module(".decoding", __package__).Decoding(case.format)
        except (ModuleNotFoundError, Skipped) as reason:
            self.setting["GPT-2"] = f"skipped: {reason}"
            return
        weights = aligned((model.bytes,), "u1")
        weights.fill(1)
        job = Job(tables=pointers([address(weights)]), table_count=1)
        for threads in thread_counts:
            self.set_threads(threads)
            result = Result(case, threads, [], bytes=model.bytes)
            probes = self.loops.probes(job, model.bytes, threads)
            yield self.finish(result, model.contenders, probes, Feed(), *model.expected())

    def contenders(self, work: Work, threads: int) -> list[Contender]:
        if work.case.variant == "command":
            return list(command.contenders(work, self.command, threads))
        found = []
        for name, peer in self.peers.items():
            try:
                for contender in peer.contenders(work):
                    found.append(contender)
            except Skipped as reason:
                self.setting[f"{name}, in part"] = f"skipped: {reason}"
        return found

    def probes(self, work: Work, threads: int) -> list[Contender]:
        """None where reading alone is no limit: a process, few or skewed ids, a small table."""
        case, data = work.case, work.data
        few_ids = case.is_lookup and work.ids[0].size < 16
        if case.variant in ("command", "zipf") or few_ids or data.stored.nbytes < MIB // 4:
            return []
        job = job_for(work, [address(copy) for copy in data.copies])
        probes = self.loops.probes(job, data.row_bytes if case.is_lookup else work.bytes, threads)
        if case.operation == "gemv" and case.variant not in ("exact", "transposed"):
            probes += self.loops.peaks(case.format, data.rows * case.width * case.batch)
        return probes

    def finish(
        self,
        result: Result,
        contenders: list[Contender],
        probes: list[Contender],
        feed: Feed,
        expected: Array,
        typical: float,
    ) -> Result:
        """Races the contenders whose answers are right, the peaks, and the two best readers."""
        for contender in contenders:
            if fault := fault_of(contender, expected, typical):
                result.wrong[contender.name] = fault
        right = [contender for contender in contenders if contender.name not in result.wrong]
        start, others = time.monotonic(), machine.others_seconds()
        readers = [probe for probe in probes if probe.family == LIMIT]
        heat = [timing.seconds for timing in race(readers, feed, 2, SAMPLE_SECONDS / 6)]
        finalists = [readers[heat.index(seconds)] for seconds in sorted(heat)[:2]]
        finalists += [probe for probe in probes if probe.family == PEAK]
        slow = result.case.operation == "decode" or result.case.variant == "command"
        rounds = min(self.rounds, SLOW_ROUNDS) if slow else self.rounds
        result.timings = race(finalists + right, feed, rounds)
        # A quarter of a core, beyond what counting in ticks can explain.
        result.disturbed = machine.others_seconds() - others > 0.03 + (time.monotonic() - start) / 4
        result.huge_page_share = machine.huge_page_share()
        return result
