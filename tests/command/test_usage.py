"""Help, wrong usage, the man page and shell completion."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import engram_models
import numpy as np
import pytest
from safetensors.numpy import save_file

COMMANDS = [
    "info",
    "gather",
    "bag",
    "engram",
    "gemv",
    "convert",
    "cache",
    "profile",
    "report",
    "tier",
    "layout plan",
    "layout gen",
    "layout draw",
    "layout tune",
    "dpu asm",
    "dpu disasm",
    "dpu run",
    "bench",
    "help",
]


def options_of(membound, command):
    text = membound("help", *command.split()).stdout
    return set(re.findall(r"^  (?:-\w, )?(--[-\w]+)", text, re.MULTILINE))


def test_version(membound):
    assert re.fullmatch(r"membound \d+\.\d+\.\d+\n", membound("--version").stdout)


def test_overview_lists_every_command(membound):
    text = membound("--help").stdout
    assert re.findall(r"^  (\w+(?: \w+)?)  ", text, re.MULTILINE) == COMMANDS
    assert membound("help").stdout == membound("-h").stdout == text
    bare = membound(check=False)
    assert (bare.returncode, bare.stdout, bare.stderr) == (2, "", text)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_comes_before_other_faults(membound, command):
    text = membound("help", *command.split()).stdout
    assert text.startswith(f"Usage: membound {command} ")
    assert membound(*command.split(), "--nonsense", "--help").stdout == text


@pytest.mark.parametrize(
    "command",
    [name for name in COMMANDS if name not in ("bench", "layout tune", "profile", "tier")],
)
def test_examples_run(membound, npy, command):
    table = np.ones((4, 32), np.float32)
    save_file({"embed.weight": table, "norm": table[0]}, "model.safetensors")
    for name, array in {"table": table, "h": table[:2], "g": table[0], "x": table[0]}.items():
        npy(name, array)
    engram_models.qwen(streams=2, width=16).save("model")
    npy("int8", table, np.int8)
    npy("ids", [[0, 1], [2, 3]])
    Path("body.h").write_text("struct body { float pos[3], mass; };")
    Path("bags.txt").write_text("0 1\n2\n")
    Path("x.txt").write_text("1 " * 32)
    membound("gather", "table.npy", "--ids", "ids.npy", "--trace", "run.trace")
    if command.startswith("dpu"):
        shutil.copy(Path(__file__).parents[2] / "examples" / "sum.s", ".")
        membound("dpu", "asm", "sum.s", "-o", "sum.dpu")
    examples = re.findall(
        r"^  membound (.*)", membound("help", *command.split()).stdout, re.MULTILINE
    )
    assert examples
    for line in examples:
        assert membound(*shlex.split(line)).stderr == ""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gahter t", "no command 'gahter'; did you mean 'gather'?"),
        ("conv t", "did you mean 'convert'?"),
        ("layout", "layout is followed by one of plan, gen, draw, tune\n"),
        ("layout pln h", "not 'pln'; did you mean 'plan'?"),
        ("layout gen h --layout aos", "layout gen needs --struct NAME"),
        ("layout tune h --struct s", "layout tune needs -- CMD..."),
        ("version", "did you mean '--version'?"),
        ("frobnicate", "no command 'frobnicate'\n"),
        ("help bga", "did you mean 'bag'?"),
        ("bench nonsense", "not 'nonsense'"),
        ("gather t --id 0", "no option '--id'; did you mean '--ids'?"),
        ("gather t -ids 0", "did you mean '--ids'?"),
        ("gather t --ids 0 --mode sum", "gather has no option '--mode'\n"),
        ("bag t --ids 0 --padding_id=1", "'--padding_id'; did you mean '--padding-id'?"),
        ("gather --ids 0", "gather needs FILE"),
        ("gather t", "gather needs --ids IDS"),
        ("gather t --ids", "--ids needs a value"),
        ("gather t --ids -o out.npy", "--ids needs a value"),
        ("gather t --ids 0 1", "unexpected argument '1'"),
        ("gather t --ids 0 --ids 1", "--ids is given twice"),
        ("gather t --ids 0 --tensor=", "--tensor is empty"),
        ("gather t --ids 0 --threads 0", "from 1 to 1024, not '0'"),
        ("gather t --ids 0 --threads 4294967297", "not '4294967297'"),
        ("gather t --ids 0 --width 2.5", "of 1 or more, not '2.5'"),
        ("gather t --ids 0 --dtype q4_0", "--dtype is one of f64, f32,"),
        ("gather t --ids 0 --format q40", "did you mean 'q4_0'?"),
        ("gather t --ids 0 --scale-block 128", "rows x columns"),
        ("gather t --ids 0 --scale-block 0x32", "rows x columns"),
        ("bag t --ids 0 --mode maen", "sum, mean, max, not 'maen'; did you mean 'mean'?"),
        ("bag t --ids 0 --include-last-offset", "--include-last-offset needs --offsets"),
        ("bag t --ids - --weights -", "cannot both read standard input"),
        ("engram t --ids 0 --hidden 1 --gate 1 --bias 0,5", "not '0,5'"),
        ("engram t --ids 0 --hidden 1 --gate 1 --bias nan", "finite"),
        ("gemv t --x 1 --exact=no", "--exact takes no value"),
        ("convert t --to f16", "convert needs -o OUT"),
        ("convert t --to q6_k -o u.gguf", "not 'q6_k'"),
        ("convert t --to i8 -o u.gguf --scaling row --block 8", "does not go with --scaling row"),
        ("engram t --ids 0 --exact", "--exact does not go with --ids"),
        ("engram t --layer 0 --scale-block 1x1", "--scale-block does not go with --layer"),
        ("report --html r.html --json", "--json does not go with --html"),
        ("layout plan h --struct s --layout l --count 1 --extents 1", "--count does not go with"),
        ("tier --fast 1G --fast-ns -1 true", "--fast-ns is a finite number that is more than 0"),
        ("info --tensor w", "need a FILE"),
    ],
)
def test_wrong_usage(membound, line, message):
    text = membound.fails(*line.split(), status=2)
    assert message in text
    assert text.endswith("--help'.\n")


def test_ways_to_write_options(membound, small):
    Path(small).rename("-t.npy")
    membound("gather", "--ids=1", "-oout.npy", "--dtype", "Float64", "--", "-t.npy")
    result = np.load("out.npy")
    assert (result.tolist(), result.dtype) == ([[3, 4]], np.float64)


def generated(membound, path):
    page = membound.path.parent / "share" / path
    if not page.is_file():
        pytest.skip("the command is not in a build folder")
    return page


def run_tool(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    done = subprocess.run([program, *arguments], capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return done.stdout


def test_man_page_and_manual_name_every_option(membound):
    page = generated(membound, "man/man1/membound.1").read_text().replace("\\-", "-")
    manual = (Path(__file__).parents[2] / "docs" / "command.md").read_text()
    for command in COMMANDS:
        for option in options_of(membound, command) - {"--help"}:
            assert option in page
            assert option in manual


def test_man_page_formats_without_warnings(membound):
    page = generated(membound, "man/man1/membound.1")
    text = run_tool("groff", "-man", "-ww", "-Tascii", "-P-cbou", page)
    assert "membound bag table.npy --ids '[[0, 1], [], [3]]'" in text


def bash_completions(membound, line):
    script = generated(membound, "bash-completion/completions/membound")
    words = line.split(" ")
    code = (
        'source "$0"; compopt() { echo small.npy; }; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1));'
        '_membound membound "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
    )
    return set(run_tool("bash", "-c", code, script, *words).split())


def fish_completions(membound, line):
    script = generated(membound, "fish/vendor_completions.d/membound.fish")
    text = run_tool("fish", "-N", "-c", "source $argv[1]; complete -C $argv[2]", script, line)
    return {row.split("\t")[0] for row in text.splitlines()}


@pytest.mark.parametrize("completions", [bash_completions, fish_completions])
def test_completion(membound, small, completions):
    assert completions(membound, "membound ge") >= {"gemv"}
    assert completions(membound, "membound bag --") == options_of(membound, "bag")
    assert completions(membound, "membound bag --mode m") == {"mean", "max"}
    assert completions(membound, "membound bag --threads ") == set()
    assert completions(membound, "membound bag sm") == {small}
    assert completions(membound, "membound bag t --ids sm") == {small}
    assert completions(membound, "membound help ") == {name.split()[0] for name in COMMANDS}
    assert completions(membound, "membound layout ") == {"plan", "gen", "draw", "tune"}
    assert completions(membound, "membound layout gen --") == options_of(membound, "layout gen")
    assert completions(membound, "membound layout plan --order m") == {"morton"}


def test_zsh_completion_offers_each_option(membound):
    script = generated(membound, "zsh/site-functions/_membound")
    code = '_arguments() { print -rl -- "$@" }; words=(membound bag ""); CURRENT=3; source $0'
    specs = run_tool("zsh", "-f", "-c", code, script)
    assert set(re.findall(r"^--[-\w]+", specs, re.MULTILINE)) == options_of(membound, "bag")
    assert ":MODE:(sum mean max)" in specs
    code = code.replace('bag ""); CURRENT=3', 'layout draw ""); CURRENT=4')
    offered = re.findall(r"^\*?(--[-\w]+)", run_tool("zsh", "-f", "-c", code, script), re.MULTILINE)
    assert set(offered) == options_of(membound, "layout draw")
