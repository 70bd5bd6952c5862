"""The manual's fragments of C compile against the headers, once what they assume is declared."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# A fragment may declare any of these again.
CONTEXT = """
#include <membound/membound.h>
#include <membound/mpi.h>
#include <stdio.h>
#include <stdlib.h>

struct body { int32_t id; struct { float x; } pos; } *bodies;
mbd_error error;
mbd_table *table;
mbd_layout *layout;
mbd_view *view;
mbd_engram *layer;
mbd_planner *planner;
mbd_profile *profile;
const mbd_decision *decision;
mbd_residence *blocks;
mbd_vectors x;
void *stream, *out, *gpu_out;
float *hidden, *past, *next_past;
int64_t *ids, *rows, *gpu_ids, *history, *next_history, n, count, order;
int32_t token;
int my_pool, thread_index, thread_count;
uint64_t now;
bool more;
int report(const mbd_error *);
void run_earlier_layers(void), run_first_layers(float *);
void run_on_my_pool(void *, int, void (*)(void *, int), void *);
"""

# Those of generated headers and of MPI need more than the headers, and their examples are built.
APART = ("layout-headers.md", "tutorial.md", "mpi.md")
FRAGMENTS = {
    f"{page.stem}-{number}": code
    for page in sorted((ROOT / "docs").glob("*.md"))
    if page.name not in APART
    for number, code in enumerate(re.findall(r"^```c\n(.*?)^```", page.read_text(), re.S | re.M))
}


@pytest.mark.parametrize("name", FRAGMENTS)
def test_a_fragment_compiles(name):
    source = f"{CONTEXT}\nint main(void) {{\n{FRAGMENTS[name]}}}\n"
    options = ["-fsyntax-only", "-Werror", "-Wno-unused-result", f"-I{ROOT}/include", "-xc", "-"]
    done = subprocess.run(
        [os.environ.get("CC") or "cc", *options], input=source, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr
