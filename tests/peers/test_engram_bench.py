"""The contenders of the Engram benchmark give the right answers."""

import pytest

import membound as mb
from bench.peers import engram
from bench.peers.race import Skipped, fault_of


def faults_in(heats):
    return [fault_of(each, *answer) for _, contenders, *answer in heats for each in contenders]


def test_hashers_agree():
    assert faults_in(engram.hashing(mb, [1, 100])) == [None] * 12


def test_layers_agree(tmp_path):
    try:
        assert faults_in(engram.decoding(mb, 32, 20, tmp_path)) == [None] * 10
    except Skipped as reason:
        pytest.skip(str(reason))
