"""What a run must leave behind, whatever went wrong in it."""

import json
import re
import signal
import struct
from collections import Counter

from .runs import function_at

CAUSES = {
    "memory": "out of memory|no memory|Cannot allocate memory|MemoryError",
    "threads": "Resource temporarily unavailable",
    "descriptors": "Too many open files",
    "input": "Input/output error",
    "output": "No space left on device",
}
ONE_OFF = ("fail", "shorten", "interrupt")
# Python keeps the names that it imports by, for a time of its own choosing. What libclang's own
# libraries allocate as they load stays with them, and differs from run to run.
KEEPERS = ("import_from", "load_once")
STUCK = 3  # as in scenarios.h
TRACE_MAGIC, END_CHUNK = b"\x89MBTRACE", struct.pack("<HH", 3, 0)
VARYING_KEYS = re.compile("seconds?$|^disk$")


def aged(files):
    """Outputs of an earlier run, which this one may replace."""
    return {name: contents + b"\nold\n" for name, contents in files.items()}


def steady(text):
    """Leaves measurements out of a text that is JSON."""

    def without_times(pairs):
        return [(key, None if VARYING_KEYS.search(key) else value) for key, value in pairs]

    try:
        return json.loads(text, object_pairs_hook=without_times)
    except ValueError:
        return text


def is_finished(case, name, contents, clean):
    if name.endswith(".trace"):
        return contents.endswith(END_CHUNK)
    if case.varies:
        return not name.endswith(".json") or steady(contents) != contents
    return contents == clean.files[name] or steady(contents) == steady(clean.files[name])


def judge_files(case, run, clean, old_files):
    # A file can only be renamed over another from a name of its own.
    between_names = run.status == -signal.SIGKILL and run.calls[0].name == "renameat"
    for name in () if between_names else run.files.keys() - clean.files.keys():
        yield f"it left the file {re.sub('[0-9]+', 'N', name)}"
    for name in clean.files:
        contents = run.files.get(name)
        if contents is not None and is_finished(case, name, contents, clean):
            continue
        if run.status == 0:
            yield f"it succeeded with a wrong or missing {name}"
        # A trace is written as it goes, so that a program that dies leaves its samples.
        elif contents != old_files.get(name) and not (contents or b"").startswith(TRACE_MAGIC):
            yield f"it damaged {name}"


def judge_messages(case, action, run, clean):
    if action in ("empty", "trim"):
        cause = re.escape(case.maps.split("/")[-1])
    else:
        cause = CAUSES["output" if action == "fill" else run.calls[0].needs]
    if case.refused and run.status == 0:
        yield "it was not refused"
    elif case.refused and run.stderr.startswith(clean.stderr):
        return
    elif run.status and action in ("shorten", "interrupt"):
        yield "it did not go on"
    elif run.status == STUCK and action in ONE_OFF:
        yield "a second try failed too"
    elif (run.status or (not case.line and run.stderr)) and not re.search(cause, run.stderr):
        yield "the message does not name the cause"
    if run.status == 0 and not case.varies and steady(run.stdout) != steady(clean.stdout):
        yield "it succeeded with a wrong answer"


def judge(case, action, run, clean, old_files):
    """Yields what is wrong with a run in which a call was spoilt."""
    if action == "kill":
        yield from judge_files(case, run, clean, old_files)
    elif run.status < 0:
        yield f"it died of {signal.Signals(-run.status).name}"
    elif run.status not in (0, 1, STUCK):
        yield f"it ended with status {run.status}"
    else:
        yield from judge_messages(case, action, run, clean)
        yield from judge_files(case, run, clean, old_files)
        for what, *site in Counter(run.left) - Counter(clean.left):
            if not any(function_at(place).startswith(KEEPERS) for place in site):
                yield " from ".join([f"it leaked {what}", *map(function_at, site)])
