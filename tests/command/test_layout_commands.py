"""Reading headers, and the layout commands."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from layout_support import ROOT, generate, run, sanitizer_flags

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def plan(membound):
    def planned(source, name="s", text="* aos", *options):
        Path("s.h").write_text(source)
        words = ("layout", "plan", "s.h", "--struct", name, "--layout", text, "--json", *options)
        return json.loads(membound(*words).stdout)

    return planned


def types(planned):
    return " ".join(f"{field['name']}:{field['type']}" for field in planned["fields"])


def test_a_real_header(plan):
    Path("inc dir").mkdir()
    Path("inc dir/vec.h").write_text("#pragma once\ntypedef struct { REAL v[DIMS]; } vec; // {\n")
    source = """
        #include <stdbool.h>
        #include <stdint.h>
        #include <stdio.h>
        #include "vec.h"
        #define COUNTER(name) uint32_t name##_count
        struct s;
        enum __attribute__((packed)) small { A, B };
        typedef int pair[2];
        /* struct s { int wrong; }; */
        typedef struct s {
            vec at, trail[B];
            COUNTER(hit);
            struct { enum small kind; bool alive; };
            pair cell;
        #if DIMS > 2
            size_t extra;
        #endif
            _Alignas(16) volatile enum { LOW = -1 } level;
        } particle_t;
        static inline int first(struct s *p) { return p->cell[0]; }
    """
    rest = "hit_count:u32 kind:u8 alive:bool cell[0]:i32 cell[1]:i32"
    flags = ("-I", "nowhere", "-Iinc dir", "-DREAL=float", "-D", "DIMS=1")
    for name in ("s", "struct s", "particle_t"):
        planned = plan(source, name, "* aos", *flags)
        assert types(planned) == f"at.v[0]:f32 trail[0].v[0]:f32 {rest} level:i32"
        assert planned["struct_bytes"] == 48
    wide = plan(source, "s", "* aos", "-Iinc dir", "-DREAL=double", "-DDIMS=3")
    assert "trail[0].v[2]:f64" in types(wide) and "extra:u64" in types(wide)


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ("float m[]", "s.h:3:7: member 'm' is an array without a length"),
        ("struct { char a, m[0]; } inner", "s.h:3:18: member 'm' is an array without a length"),
        ("union { }", "s.h:3:1: this member is empty"),
        ("_Atomic int m", "member 'm' is atomic"),
        ("__int128 m : 70", "member 'm' is a bit-field of another type"),
        ("long double m[1][1][1][1][1][1][1][1]", "'m' would need more than 8 subscripts"),
        ("char m[1 << 30][1 << 20]", "s.h:3:6: with m[0][65535] the record has more than 65536"),
        ("real m", "s.h:3:1: unknown type name 'real'"),
        ('#include "absent.h"\n', "s.h:3:10: 'absent.h' file not found: name its folder with -I"),
    ],
)
def test_members_that_cannot_be_laid_out(membound, member, message):
    Path("s.h").write_text(f"struct s {{\nint fine;\n{member};\n}};\n")
    text = membound.fails("layout", "plan", "s.h", "--struct", "s", "--layout", "* aos")
    assert message in text and text.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plan s.h --struct t", "declares no struct 't'; it has struct s, struct later"),
        ("plan s.h --struct later", "s.h:2:8: 'later' is declared, but its members are not"),
        ("plan s.h --struct number", "'number' is not a struct"),
        ("plan absent.h --struct s", "cannot read absent.h"),
        ("gen s.h --struct s --name 9a", "a view's name is a C identifier"),
        ("gen s.h --struct s --name later", "'later': the header declares that name"),
        ("gen s.h --struct s --name all", "'all': the header declares that name"),
        ("gen s.h --struct s --name class", "'class': it is a keyword"),
        ("gen s.h --struct s --name mbd", "'mbd': that begins membound's own names"),
        ("gen s.h --struct s --count 200 --index i8", "i8"),
        ("gen s.h --struct s -o s.h", "would overwrite the input"),
        ("gen s.h --struct s -o mine.h", "mine.h was not written by membound"),
        ("gen s.h --struct s", "s.h:1:37: a_b and a.b would both be read by s_view_get_a_b"),
        ("draw s.h --struct s --count 1000000", "give a smaller --count"),
    ],
)
def test_refusals(membound, line, message):
    source = (
        "struct s { struct { int b; } a; int a_b; };\nstruct later;\ntypedef int number;\nint all;"
    )
    Path("s.h").write_text(source)
    Path("mine.h").write_text("int mine;\n")
    assert message in membound.fails("layout", *line.split(), "--layout", "* aos")
    assert (Path("s.h").read_text(), Path("mine.h").read_text()) == (source, "int mine;\n")


def test_pointers_unions_and_bit_fields_keep_their_bits(plan, membound):
    source = """struct s {
        const int id; struct s *next; unsigned a : 3, : 2, b : 15; double d;
        unsigned char c : 1, : 0, e : 1; union { float f; char g[12]; }; long double h;
    };"""
    planned = plan(source, "s", "* soa bits=7 as=f32")
    stored = [(f["name"], f["type"], f["struct_offset"], f["stored"]) for f in planned["fields"]]
    assert stored[:9] == [
        ("id", "i32", 0, "7 bits"),
        ("next", "u64", 8, "opaque"),
        ("a_etc", "u32", 16, "opaque"),
        ("d", "f64", 24, "f32"),
        ("c_etc", "u8", 32, "opaque"),
        ("e_etc", "u8", 33, "opaque"),
        *((f"f_etc[{k}]", "u32", 36 + 4 * k, "opaque") for k in range(3)),
    ]
    for words in ("bits=48", "as=u32 wrap", "codec=mine"):
        line = ("plan", "s.h", "--struct", "s", "--layout", f"next {words}; * aos")
        assert "('next' is opaque)" in membound.fails("layout", *line)


def test_long_arrays_take_one_line(membound):
    Path("s.h").write_text("struct s { char url[96]; int n; };")
    line = ("plan", "s.h", "--struct", "s", "--layout", "url[0] aos; * soa", "--count", 2)
    lines = [" ".join(each.split()) for each in membound("layout", *line).stdout.splitlines()]
    assert lines[2:5] == ["blob bytes", "0..95 2 each", "96 8"]
    assert [each.split(" ", 2)[::2] for each in lines[7:]][2] == ["n", "96..99 i32 soa 96 0 4"]
    assert lines[8].startswith("url[1..95] ") and lines[8].endswith(" soa 1..95 0 1")


def test_limits_are_refused_quickly(membound, unsanitized):
    doubling = "".join(f"struct s{k + 1} {{ struct s{k} a, b; }};" for k in range(30))
    deep = "".join(f"struct s{k + 1} {{ struct s{k} a; }};" for k in range(40))
    for source, message in [
        (f"struct s0 {{ char a; }}; {doubling} struct s {{ int a; struct s30 b; }};", "too large"),
        (f"struct s0 {{ char a; }}; {deep} struct s {{ struct s40 a; }};", "limit is 32 structs"),
        (f"struct s {{ int {', '.join(f'a{k}' for k in range(8193))}; }};", "may have 8192"),
        (f"struct s {{ int {'a' * 256}; }};", "longer than 255 bytes"),
        ("struct s { union { char a[1L << 40]; }; };", "more than 65536 values"),
        (f"struct s {{ char a{'[1]' * 9}; }};", "at most 8 subscripts"),
    ]:
        Path("s.h").write_text(source)
        capped = 'ulimit -v 2000000 -t 20; exec "$0" layout gen s.h --struct s --layout "* soa"'
        done = subprocess.run(["sh", "-c", capped, membound.path], capture_output=True, text=True)
        assert done.returncode == 1 and message in done.stderr


def test_hostile_names_stay_text(membound):
    header, name = "a <b>&'*%s$#\u202e.h", "x\u202e$"
    Path(header).write_text(
        "#include <sys/stat.h>\n"
        f"struct s {{ int {name}, v, i, value, image, words; struct {{ long mtime; }} st; }};"
    )
    record = (header, "--struct", "s", "--layout", "x*\f\r\nsoa;\v* aos")
    assert "\u202e" not in membound("layout", "plan", *record).stdout
    assert (
        json.loads(membound("layout", "plan", *record, "--json").stdout)["fields"][0]["blob"] == 0
    )
    picture = ElementTree.fromstring(membound("layout", "draw", *record).stdout)
    assert any(title.text.startswith(name) for title in picture.iter(f"{SVG}title"))
    membound("layout", "gen", *record, "-o", "view.h")
    run("gcc", "-fsyntax-only", f"-I{ROOT / 'include'}", "view.h")
    Path('a"b.h').write_text("struct s { int a; };")
    assert "cannot #include" in membound.fails("layout", "gen", 'a"b.h', *record[1:4], "* aos")


def test_a_selector_without_its_subscripts(membound):
    Path("s.h").write_text("struct s { struct { int time; } hits[2][2]; };")
    for typed in ("hits.time", "hits[][].time"):
        text = membound.fails("layout", "plan", "s.h", "--struct", "s", "--layout", f"{typed} soa")
        assert "did you mean 'hits[*][*].time'?" in text


def test_without_libclang(membound):
    Path("s.h").write_text("struct s { int a; };")
    absent = {"MEMBOUND_LIBCLANG": "/nowhere/libclang.so"}
    words = ("layout", "plan", "s.h", "--struct", "s", "--layout", "* aos")
    assert "libclang-dev" in membound.fails(*words, env=absent)
    assert "libclang-dev" in membound("info", env=absent).stdout
    assert "clang version" in json.loads(membound("info", "--json").stdout)["libclang"]


def test_offsets_follow_the_order_and_count_bits(plan):
    source = "struct s { short a; int b; char c; };"
    options = ("--extents", "2,3", "--order", "column", "--offsets")
    planned = plan(source, "s", "a soa; b soa bits=5; c null", *options)
    a, b, c = planned["fields"]
    assert (planned["blobs"], a["offsets"]) == ([12, 4], [0, 4, 8, 2, 6, 10])
    assert (b["blob"], b["bit_offsets"]) == (1, [0, 10, 20, 5, 15, 25])
    assert (c["blob"], c["offsets"]) == (None, None)


def test_the_picture_shows_each_value_at_its_offset(membound):
    Path("s.h").write_text("struct s { char a; double b; short c; };")
    text = "c soa bytesplit; * aos"
    membound(
        "layout", "draw", "s.h", "--struct", "s", "--layout", text, "--count", 5, "-o", "s.svg"
    )
    picture = ElementTree.parse("s.svg")
    cells = {g[0].text: g[1].attrib for g in picture.iter(f"{SVG}g")}
    assert len(cells) == 5 * 4
    first, last = (
        cells["a of record 0: 8 bits at byte 0"],
        cells["b of record 4: 64 bits at byte 72"],
    )
    assert float(last["x"]) - float(first["x"]) == float(last["width"]) == 8 * float(first["width"])
    assert float(last["y"]) - float(first["y"]) == float(first["height"])
    assert "c of record 1: 8 bits at byte 6" in cells
    assert {text, "Blob 1: 80 B, 43.8% unused"} <= {t.text for t in picture.iter(f"{SVG}text")}


# It reports a cost that follows from the layout alone, so that no test depends on a clock.
BENCHMARK = """
#include "s_view.h"
#include <stdio.h>
#include <unistd.h>
int main(void) {
    s_view v;
    s_view_alloc(&v, 64);
    MBD_EACH(s_view, &v, i, s_view_set_hot(&v, i, 1, s_view_get_hot(&v, i, 0)));
    s_view_get_cold(&v, s_view_index(&v, 0));
    s_view_free(&v);
    if (strstr(s_view_TEXT, "aosoa=4"))
        return puts("wrong answer"), 3;
    if (strstr(s_view_TEXT, "byteswap"))
        fclose(fopen("started", "w")), pause();
    printf("cost: %d\\n", strcmp(s_view_TEXT, "hot soa; * aos") ? 100 : 70);
}
"""


@pytest.fixture
def tune(membound, tmp_path):
    """The start of a command line. A failing header of the user's lies beside the source."""
    Path("s.h").write_text("struct s { float hot[2]; double cold; };")
    Path("bench.c").write_text(BENCHMARK)
    Path("tmp").mkdir()
    generate(membound, "s_view", "* aosoa=4", header="s.h", struct="s")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    yield ["layout", "tune", "s.h", "--struct", "s", "--metric", "cost", "--rounds", "5"]
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before
    assert os.listdir("tmp") == []


def build_line(membound):
    return ["--", "cc", f"-I{ROOT / 'include'}", *sanitizer_flags(membound), "bench.c"]


def test_tune_finds_the_split(membound, tune, tmp_path):
    if not (membound.path.parent / "libmembound.so").exists():
        pytest.skip("the command is not in a build folder")
    done = membound(*tune, "--json", *build_line(membound), env={"TMPDIR": str(tmp_path / "tmp")})
    result = json.loads(done.stdout)
    assert (result["best"], result["baseline"]) == ("hot soa; * aos", "* aos")
    by_text = {each["layout"]: each for each in result["candidates"]}
    assert by_text["* aosoa=4"]["failure"] == "the run exited with status 3: wrong answer"
    assert [text for text, each in by_text.items() if each.get("tied")] == ["hot soa; * aos"]


def test_tune_keeps_a_tied_layout_and_ends_a_hang(membound, tune):
    lines = ("--layout", "* soa", "--layout", "* aos", "--layout", "* aos byteswap", "--only")
    text = membound(*tune, *lines, "--timeout", 1, "--run", "{} 1", *build_line(membound)).stdout
    assert text.endswith("best: * soa\n") and "the run took over 1 s" in text


def test_tune_refuses_builds_that_would_mislead(membound, tune):
    assert "does not read the header" in membound.fails(*tune, "--", "true")
    assert "-o {}" in membound.fails(*tune, "--", "cc", "bench.c", "-o", "bench.c", status=2)
    assert "the build exited with status 1" in membound.fails(*tune, "--", "cc", "absent.c")


def test_tune_cleans_up_when_interrupted(membound, tune, tmp_path):
    words = [membound.path, *tune, "--layout", "* aos byteswap", *build_line(membound)]
    with subprocess.Popen(words, env={**membound.env, "TMPDIR": str(tmp_path / "tmp")}) as process:
        while not Path("started").exists() and process.poll() is None:
            time.sleep(0.01)
        process.terminate()
    assert process.returncode == -signal.SIGTERM


def test_the_cmake_function_follows_includes_and_the_layout(membound, unsanitized):
    Path("inc dir").mkdir()
    Path("inc dir/real.h").write_text("typedef float real;")
    Path("s.h").write_text('#include "real.h"\nstruct s { real a[N], b; };')
    Path("main.c").write_text(
        '#include "v.h"\n#include <stdio.h>\n'
        'int main(void) { printf("%zu %s", sizeof(v), v_TEXT); }'
    )
    Path("CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.21)
        project(user C)
        add_executable(membound::command IMPORTED)
        set_target_properties(membound::command PROPERTIES IMPORTED_LOCATION "{membound.path}")
        add_library(membound::membound INTERFACE IMPORTED)
        target_include_directories(membound::membound INTERFACE "{ROOT / "include"}")
        include("{ROOT / "cmake" / "membound-layout.cmake"}")
        add_executable(main main.c)
        membound_layout(main NAME v HEADER s.h STRUCT s LAYOUT "${{TEXT}}" EXTENTS 2 5 INDEX int)
        target_include_directories(main PRIVATE "inc dir")
        target_compile_definitions(main PRIVATE N=2 UNUSED)
    """)

    def built(*options):
        if options:
            run("cmake", "-S.", "-Bbuild", "-GNinja", "-DCMAKE_C_COMPILER_FORCED=ON", *options)
        run("cmake", "--build", "build")
        return run("build/main").stdout

    assert built("-DTEXT=a[1] null; * soa") == "80 a[1] null; * soa"
    Path("inc dir/real.h").write_text("typedef double real;")
    assert built() == "160 a[1] null; * soa"
    assert built("-DTEXT=* aos") == "240 * aos"
