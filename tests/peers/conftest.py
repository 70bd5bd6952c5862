import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))


@pytest.fixture(scope="session")
def harness():
    """With whichever peers are installed, on the build that holds $MEMBOUND."""
    from bench.peers.harness import Harness
    from bench.peers.machine import GGML, IK

    build = Path(os.environ.get("MEMBOUND", ROOT / "build" / "membound")).resolve().parent
    return Harness(build, GGML, IK, rounds=2)
