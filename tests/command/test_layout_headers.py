"""Generated headers, compiled and run. MEMBOUND_TEST_SEED and MEMBOUND_TEST_LAYOUTS vary them."""

import json
import os
import random
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from layout_support import ROOT, SOURCES, build_and_run, compiler, generate, run

SEED = int(os.environ.get("MEMBOUND_TEST_SEED", 1))
LAYOUTS = int(os.environ.get("MEMBOUND_TEST_LAYOUTS", 0))

# Selectors, with the widest code that each can take.
INTEGERS = {"id": 16, "flags": 8, "flags[1]": 8, "alive": 8, "colour": 32, "grid": 32, "key": 64}
INTEGERS |= {"grid[1]": 32, "hits[0].time": 64}
FLOATS = {"pos": (8, 23), "pos.y": (8, 23), "mass": (11, 52), "hits[1].energy[0]": (8, 23)}
NARROW = "id soa bits=11; flags aos bits=3; key aos as=u8; * null"


def random_encoding(rng, selector):
    if selector in INTEGERS:
        overflow = rng.choice(["wrap", "saturate"])
        bits = f"bits={rng.randint(2, INTEGERS[selector])} {rng.choice([overflow, 'keep-sign'])}"
        kind = f"as={rng.choice(['i8', 'u8', 'i16', 'u32', 'i64'])} {overflow}"
        return rng.choice(["", bits, bits, kind if selector != "colour" else ""])
    exponent, mantissa = FLOATS[selector]
    packed = f"float=e{rng.randint(2, exponent)}m{rng.randint(1, mantissa)}"
    rounding = rng.choice(["", "truncate", "saturate"])
    kind = f"as={rng.choice(['f16', 'bf16', 'f32', 'f64'])}"
    return rng.choice(["", f"{packed} {rounding}", f"{kind} {rounding}", "as=i32 codec=sixteenths"])


def random_placing(rng, dynamic):
    lanes = f"aosoa={rng.choice([2, 3, 4, 8, 8, 16])}"
    kinds = ["aos", "soa", "soa single-blob", lanes, lanes, "one", "map=backwards"]
    kind = rng.choice(kinds if dynamic else kinds[:-1])
    extras = ["byteswap", "count", "heatmap=16"]
    if not kind.startswith("map"):
        extras += ["packed", "bytesplit", f"order={rng.choice(['in', 'de'])}creasing"]
    return " ".join([kind, *(word for word in extras if rng.random() < 0.15)])


def random_layout(rng, dynamic):
    rules = []
    for selector in rng.sample([*INTEGERS, *FLOATS], rng.randint(0, 6)):
        words = f"{random_placing(rng, dynamic)} {random_encoding(rng, selector)}"
        rules.append(f"{selector} {words if rng.random() < 0.9 else 'null'}")
    return "; ".join([*rules, f"* {random_placing(rng, dynamic)}"])


def random_view(membound, rng, name):
    """Generates a view, and returns the lines that check it."""
    rank = rng.choice([0, 1, 1, 1, 1, 2, 2, 3, 4])
    longest = [0, 70, 9, 4, 2][rank]
    lengths = [rng.randint(0 if rng.random() < 0.1 else 1, longest) for _ in range(rank)]
    dynamic = [rng.random() < 0.7 for _ in lengths]
    extents = ",".join("n" if free else str(n) for n, free in zip(lengths, dynamic, strict=True))
    options = ["--extents", extents or "none", "--order", rng.choice(["row", "column", "morton"])]
    options += ["--index", rng.choice(["size_t", "int", "u32", "i64", "i16"])]
    generate(membound, name, random_layout(rng, any(dynamic)), *options)
    given = ", ".join(str(n) for n, free in zip(lengths, dynamic, strict=True) if free)
    return [
        f"#define {name}_WIDTH {rng.choice([1, 2, 4, 8, 16])}",
        f'#include "{name}.h"',
        f"#define V {name}",
        "#define INDEX v" + "".join(f", c[{axis}]" for axis in range(rank)),
        f"#define LENGTHS {given}" if given else "",
        '#include "agreement.h"',
    ]


@pytest.mark.parametrize(
    ("language", "level", "views"),
    [("gcc", "-O0", 6), ("clang", "-O1", 2), ("g++", "-O0", 1), ("clang++", "-O0", 1)],
)
def test_random_layouts_agree_with_run_time_views(membound, language, level, views):
    rng = random.Random(f"{SEED} {language}")
    names = [f"view{k}" for k in range(LAYOUTS or views)]
    lines = [line for name in names for line in random_view(membound, rng, name)]
    lines += ["int main(void) {", *(f"{name}_check();" for name in names), "}\n"]
    Path("main.c").write_text("\n".join(lines))
    flags = os.environ.get("MEMBOUND_TEST_CFLAGS", level).split()
    build_and_run(membound, language, "main.c", *flags, f"-DSEED={SEED}")


def totals(membound):
    """The weight of each (region, address, is a store) in layout.trace, and the threads in it."""
    lines = build_and_run(membound, "gcc", SOURCES / "dump_trace.c").stdout.splitlines()
    weights = Counter()
    for _, address, store, weight, region in (line.split(" ", 4) for line in lines):
        weights[region, int(address), store == "1"] += int(weight)
    return weights, {line.split()[0] for line in lines}


def test_behaviour(membound):
    generate(membound, "blocks", "* aosoa=8")
    generate(membound, "narrow", NARROW, "--index", "int")
    generate(membound, "tile", "pos soa; * null", "--extents", "4x4", "--order", "column")
    counted = "pos soa count; id soa bits=3; mass, key soa heatmap=64; * aos"
    generate(membound, "counted", counted)
    flags = ("-O2", "-D_GNU_SOURCE", "-Dblocks_WIDTH=4", "-pthread")
    done = build_and_run(membound, "gcc", SOURCES / "behaviour.c", *flags)
    assert "membound report layout.trace" in done.stderr
    weights, threads = totals(membound)
    assert weights == {
        ("counted.pos.x", 0, False): 1003,
        ("counted.pos.x", 0, True): 2006,
        ("counted.pos.y", 0, False): 2006,
        ("counted blob 3", 768, True): 5,
    }
    assert len(threads) == 5
    report = membound("report", "layout.trace").stdout
    assert "counted.pos.x" in report and "counted blob 4: 7.8 KiB, 0 accesses" in report


def test_counts_stay_exact_in_vectorised_nests(membound, unsanitized):
    generate(membound, "view", "pos soa count; key aosoa=4; * aos")
    build_and_run(membound, "gcc", SOURCES / "nested_counts.c", "-O3")


def test_volatile_members_and_cuda_words(membound, unsanitized):
    Path("point.h").write_text(
        "struct __align__(16) point { volatile float x; volatile char y; };\n"
        "__host__ __device__ __forceinline__ float x_of(struct point *p) { return p->x; }\n"
    )
    generate(membound, "points", "* soa", header="point.h", struct="point")
    words = ("-D__host__=", "-D__device__=", "-D__forceinline__=inline", "-D__align__=alignas")
    run(*compiler("g++"), *words, "-fsyntax-only", "points.h")


@pytest.mark.parametrize(
    ("language", "level", "text"),
    [
        ("gcc", "-O1", "* soa bits=7"),
        ("clang", "-O0", "next, small_etc aosoa=4 bytesplit; * aos packed"),
        ("g++", "-O0", "children soa; * aos bits=7"),
        ("clang++", "-O0", "* aosoa=8 byteswap"),
    ],
)
def test_pointers_unions_bit_fields_and_const(membound, language, level, text):
    generate(membound, "nodes", text, header=SOURCES / "node.h", struct="node")
    build_and_run(membound, language, SOURCES / "opaque.c", level, "-Wno-pedantic")


@pytest.fixture
def kernel_views(membound):
    generate(
        membound, "watched", "mass aosoa=32 count heatmap=256; pos soa as=f16 bytesplit; * aos"
    )
    generate(membound, "narrow", NARROW, "--index", "int")
    generate(membound, "scratch", "mass soa heatmap=128; * null", "--count", "32", "--index", "int")


def test_nvcc_compiles_kernels(unsanitized, kernel_views):
    flags = ("-Werror", "all-warnings", "-Xcompiler", "-Wall,-Wextra,-Werror")
    includes = ("-I.", f"-I{SOURCES}", f"-I{ROOT / 'include'}")
    run("nvcc", "-O2", "-c", *flags, *includes, SOURCES / "kernels.cu")


def test_kernels_count_on_a_mock_of_cuda(membound, kernel_views):
    build_and_run(membound, "g++", SOURCES / "kernels.cu", "-include", "mock_cuda.h")
    weights, _ = totals(membound)
    assert (weights["watched.mass", 0, False], weights["watched.mass", 0, True]) == (200, 100)
    assert [weights["watched blob 0", at, True] for at in range(0, 1024, 256)] == [32, 32, 32, 4]
    assert [weights["scratch blob 0", at, False] for at in (0, 128)] == [52, 48]


def test_a_changed_struct_stops_the_build(membound, unsanitized):
    Path("point.h").write_text("struct point { REAL x; int y; };")
    generate(membound, "points", "* soa", "-DREAL=float", header="point.h", struct="point")
    for real, compiles in [("float", True), ("int", False), ("double", False)]:
        words = [*compiler("gcc"), f"-DREAL={real}", "-fsyntax-only", "-xc", "points.h"]
        done = subprocess.run(words, capture_output=True, text=True)
        assert (done.returncode == 0, "generate points again" in done.stderr) == (
            compiles,
            not compiles,
        )


def test_debugging_checks_indices(membound, unsanitized):
    generate(membound, "view", "* soa")
    Path("main.c").write_text(
        '#include "view.h"\n'
        "int main(void) { view v; view_alloc(&v, 3); return view_get_id(&v, view_index(&v, 3)); }\n"
    )
    with pytest.raises(AssertionError, match=r"view_index: Assertion"):
        build_and_run(membound, "gcc", "main.c", "-DMBD_LAYOUT_DEBUG", library=False)


C_TYPES = {"f32": "float", "f64": "double"} | {
    f"{sign[0]}{bits}": f"{sign}{bits}_t" for sign in ("int", "uint") for bits in (8, 16, 32, 64)
}
REFERENCE = (
    "#include <stdint.h>\n#pragma once\nstruct record { uint16_t id; struct { float x, y; } pos; "
    "double mass; uint8_t flags[3]; int32_t q; };\n"
)
TEXTS = json.loads((ROOT / "tests" / "data" / "layout-texts.json").read_text())


@pytest.fixture
def llama(shared_data):
    Path("record.h").write_text(REFERENCE)
    return json.loads((shared_data / "generated" / "layouts.json").read_text())


def test_plans_match_llama(membound, llama):
    for case in llama["offsets"]:
        options = ("--layout", TEXTS[case["mapping"]], "--count", llama["n"], "--offsets", "--json")
        plan = json.loads(
            membound("layout", "plan", "record.h", "--struct", "record", *options).stdout
        )
        assert plan["blobs"] == case["blob_sizes"]
        assert [field["name"] for field in plan["fields"]] == [name for name, _ in llama["record"]]
        places = [{key: field[key] for key in ("blob", "offsets")} for field in plan["fields"]]
        assert places == case["fields"]


def constant(kind, bits):
    """A C expression of a type, from its bits."""
    casts = {"f32": "mbd_bits_float", "f64": "mbd_bits_double"}
    return f"{casts.get(kind, f'({C_TYPES[kind]})')}({bits % 2**64:#x}U)"


def test_generated_stores_match_llama(membound, unsanitized, llama):
    """Each case stores its values and prints its blobs, without the library."""
    lines, expected, names = [], [], []

    def case(name, count, stores, blobs, first_blob=0):
        lines.extend([f"{{ {name} v; {name}_alloc(&v, {count});", *stores])
        for blob in range(first_blob, first_blob + len(blobs)):
            lines.append(f"show({name}_blob(&v, {blob}), {name}_blob_bytes(&v, {blob}));")
        lines.append(f"{name}_free(&v); }}")
        expected.extend(blobs)

    for image in llama["images"]:
        names.append(name := f"image{len(names)}")
        generate(membound, name, TEXTS[image["mapping"]], header="record.h", struct="record")
        stores = ["struct record r;"]
        for k in range(llama["n"]):
            for (path, kind), values in zip(llama["record"], llama["values"], strict=True):
                stores.append(f"r.{path} = {constant(kind, int(values[k], 16))};")
            stores.append(f"{name}_set(&v, {name}_index(&v, {k}), r);")
        case(name, llama["n"], stores, image["blobs"])

    members, rules = [], []
    for n, packing in enumerate(llama["bitpacked_int_soa"] + llama["bitpacked_float_soa"]):
        kind = packing["type"]
        if "exp" in packing:
            words = f"float=e{packing['exp']}m{packing['man']} truncate"
        else:
            signs = packing["sign"] == "keep" and kind.startswith("i")
            words = f"bits={packing['bits']} {'keep-sign' if signs else 'wrap'}"
        members.append(f"{C_TYPES[kind]} f{n};")
        rules.append(f"f{n} soa {words}")
        values = [
            constant(kind, int(value, 16 if "exp" in packing else 10)) for value in packing["in"]
        ]
        stores = [f"packed_set_f{n}(&v, packed_index(&v, {k}), {v});" for k, v in enumerate(values)]
        case("packed", len(values), stores, packing["blobs"], n)
    Path("columns.h").write_text(f"#include <stdint.h>\nstruct columns {{ {' '.join(members)} }};")
    generate(membound, "packed", "; ".join(rules), header="columns.h", struct="columns")

    Path("main.c").write_text(
        "".join(f'#include "{name}.h"\n' for name in [*names, "packed"])
        + "#include <stdio.h>\nstatic void show(const unsigned char *blob, size_t bytes) {\n"
        + 'while (bytes--) { printf("%02x", *blob++); } puts(""); }\n'
        + "\n".join(["int main(void) {", *lines, "}\n"])
    )
    assert build_and_run(membound, "gcc", "main.c", library=False).stdout.split() == expected
