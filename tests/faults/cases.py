"""What is run under faults. Each case runs in an empty folder beside the files of inputs.py."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    name: str
    line: str = ""  # the command's arguments; a scenario of "c/" or "python/" has none
    maps: str = ""  # the input that is made to shrink
    varies: bool = False  # what it prints and the calls that it makes differ from run to run
    slow: bool = False  # left out of the quick sweep, and spoilt once for each stack of callers
    refused: bool = False  # it must fail, with or without a fault
    stdin: str = ""  # an input
    env: dict = field(default_factory=dict)

    @property
    def is_python(self):
        return self.name.startswith("python/")


TABLE, MODEL, SCALED = "table.npy", "model.safetensors", "scaled.safetensors"
SHARD = "qwen/model-00002-of-00003.safetensors"
GATHER = "gather ../table.npy --ids ../ids.npy"
QWEN = "engram ../qwen --layer 1 --tokens 4,5,6"
BODY = "../body.h --struct body --layout 'pos soa; * aosoa=4'"
ON_THREADS = {"MEMBOUND_READS": "threads"}
TUNING = "--only --rounds 5 -- sh ../build.sh"
WORK = "-- sh -c 'i=0; while [ $i -lt 9000 ]; do i=$((i+1)); done'"

CASES = [
    Case("help", "help bag"),
    Case("info/machine", "info --json", varies=True, slow=True),
    Case("info/npy", "info ../table.npy", TABLE),
    Case("info/gguf", "info ../v41.gguf", "v41.gguf"),
    Case("info/json", "info ../scaled.safetensors --json", SCALED),
    Case("info/tensor", "info ../model.safetensors --tensor z --json", MODEL),
    Case("gather/print", GATHER, TABLE),
    Case("gather/save", f"{GATHER} --dtype f16 -o out.npy --stats out.json", TABLE),
    Case("gather/columns", "gather ../columns.npy --ids 0,299 -o out.gguf", "columns.npy"),
    Case("gather/trace", f"{GATHER} --trace out.trace -o out.safetensors", TABLE),
    Case("gather/capped", f"{GATHER} --memory 1M --preload ../lookups.trace", TABLE),
    Case("gather/threads", f"{GATHER} --memory 1M", TABLE, env=ON_THREADS),
    Case("gather/packed", f"{GATHER} --pack lookup --hot-from ../ids.npy --hot-size 4K", TABLE),
    Case("gather/piped", "gather ../table.npy --ids -", stdin="ids.npy"),
    Case("gather/folder", "gather ../unindexed --tensor weight --ids 0,1"),
    Case("gather/unscaled", "gather ../indexed/a.safetensors --ids 0,1", refused=True),
    Case("gather/tiles", "gather ../tiled --tensor weight --ids 0,127,128"),
    Case("bag", "bag ../scaled.safetensors --tensor weight --ids ../bags.txt --mode mean", SCALED),
    Case("bag/offsets", "bag ../table.npy --ids 0,1,299 --offsets 0,2 --weights 1,2,3", TABLE),
    Case("gemv", "gemv ../scaled.safetensors --tensor weight --x ../x.npy -o out.npy", SCALED),
    Case("gemv/capped", "gemv ../table.npy --x ../x.npy --memory 1M", TABLE),
    Case(
        "gemv/dpu",
        "gemv ../codes.npy --x ../x8.npy --device dpu-model --stats out.json",
        "codes.npy",
        slow=True,
    ),
    Case(
        "engram/fused",
        "engram ../table.npy --ids ../ids.npy --hidden ../x.npy --gate ../x.npy",
        TABLE,
    ),
    Case("engram/rows", f"{QWEN} --rows", SHARD),
    Case(
        "engram/layer",
        f"{QWEN} --hidden ../qwen_hidden.npy -o out.npy --save-history h.npy --save-past p.npy",
        SHARD,
    ),
    Case(
        "engram/gguf",
        "engram ../v41.gguf --layer 14 --tokens 4,5,6 --hidden ../v41_hidden.npy",
        "v41.gguf",
    ),
    Case("convert/table", "convert ../table.npy --to i4 --block 16 -o out.safetensors", TABLE),
    Case("convert/slots", "convert ../table.npy --to i8 --pack disk -o out.safetensors", TABLE),
    Case("convert/model", "convert ../model.safetensors --to q4_0 -o out.gguf", MODEL),
    Case("convert/gguf", "convert ../v41.gguf --to f16 -o out.safetensors", "v41.gguf"),
    Case("cache/trace", "cache ../lookups.trace --plot out.svg"),
    Case("cache/ids", "cache ../ids.npy --rows 8,16 --preload ../bags.txt --json", "ids.npy"),
    Case("layout/plan", f"layout plan {BODY} --count 8 --offsets --json", slow=True),
    Case("layout/gen", f"layout gen {BODY} -o out.h --depfile out.d", slow=True),
    Case("layout/draw", f"layout draw {BODY} -o out.svg", slow=True),
    Case("layout/tune", f"layout tune {BODY} {TUNING}", varies=True, slow=True),
    Case("report/text", "report ../run.trace --fast 16M"),
    Case("report/json", "report ../run.trace --json"),
    Case("report/html", "report ../run.trace --html out.html"),
    Case("report/samples", "report ../run.trace --samples"),
    Case("report/layout", "report ../layout.trace"),
    Case("report/perf", "report ../perf.data --samples", "perf.data"),
    Case("report/spe", "report ../spe.data --samples", "spe.data"),
    Case("profile", f"profile -o out.trace {WORK}", varies=True, slow=True),
    Case(
        "profile/ptrace",
        f"profile --sampler ptrace --allocations --quiet {WORK}",
        varies=True,
        slow=True,
    ),
    Case(
        "tier",
        "tier --fast 1M --dry-run --interval 0.1 --stats out.json --status status.txt -- sleep 0.3",
        varies=True,
        slow=True,
    ),
    Case("dpu/asm", "dpu asm ../sum.s --tasklets 4 -o out.dpu"),
    Case("dpu/disasm", "dpu disasm ../sum.dpu --listing -o out.s"),
    Case(
        "dpu/run", "dpu run ../sum.dpu --set count=2 --set values=1,2 --get total --profile --json"
    ),
    Case(
        "dpu/files", "dpu run ../sum.dpu --set count=4 --set values=../ids.npy --get total=out.npy"
    ),
    Case("c/mapped", maps=TABLE),
    Case("c/capped", maps=SCALED),
    Case("c/wide", slow=True),
    Case("c/copies", maps=TABLE),
    Case("c/saving", maps=TABLE),
    Case("c/requests", maps=TABLE),
    Case("c/recording"),
    Case("c/parts"),
    Case("c/engram"),
    Case("c/device", slow=True),
    Case("c/views", maps="particles.bin"),
    Case("c/counters"),
    Case("c/trace"),
    Case("c/analysis"),
    Case("c/planner"),
    Case("c/dpu"),
    Case("python/mapped", maps=TABLE),
    Case("python/capped", maps=TABLE),
    Case("python/arrays"),
    Case("python/files", maps=MODEL),
    Case("python/recording"),
    Case("python/engram"),
    Case("python/layouts", maps="particles.bin"),
]
