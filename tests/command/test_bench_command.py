"""bench passes its options on. No figure that it prints is judged here."""

import json


def test_suite_threads_and_json(membound):
    results = json.loads(membound("bench", "calls", "--json", "--threads", 1).stdout)["results"]
    assert {(result["suite"], result["threads"]) for result in results} == {("calls", 1)}


def test_a_mistyped_suite(membound):
    assert "did you mean 'engram'?" in membound.fails("bench", "engrma", status=2)
